"""The site's triggers, from tick.toml and from Python: what each does when it fires."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

import msgspec

from minutely.errors import UsageError, suggestion
from minutely.settings import plain
from minutely.times import MINUTE, instant

if TYPE_CHECKING:
    from minutely.site import Site

_digested: tuple[object, str] = (None, "")


class Definition(NamedTuple):
    name: str
    job: str
    args: dict[str, Any]
    catch_up: str
    overlap: bool

    @property
    def concurrency_key(self) -> str | None:
        return None if self.overlap else f"trigger:{self.name}"


def in_python(site: "Site") -> list[str]:
    return [name for name, job in site.plan.jobs.items() if job.scheduled]


def names(site: "Site") -> list[str]:
    """In the order of their definition, which is the order of firings that are due together."""
    return list(dict.fromkeys([*site.config.triggers, *in_python(site)]))


def find(site: "Site", name: str) -> Definition:
    if settings := site.config.triggers.get(name):
        catch_up = settings.catch_up or ("all" if settings.at else "latest")
        return Definition(name, settings.job or name, settings.args, catch_up, settings.overlap)
    if (job := site.plan.jobs.get(name)) and job.scheduled:
        return Definition(name, name, {}, job.catch_up or "latest", overlap=False)
    hint = f" It is a job: see `tick enqueue {name}`." if job else suggestion(name, names(site))
    raise UsageError(f"There is no trigger {name!r}.{hint}")


def moment(site: "Site", when: str | datetime | None) -> float:
    """A time that someone asks about, by default now, well inside the years that dates and jobs can have."""
    if when is None:
        return site.time()
    found = instant(when, site.zone)
    if not 1971 <= found.year <= 2999:
        raise UsageError(f"{when} is not in the years 1971 to 2999.")
    return found.timestamp()


def patience(tick_gap: float | None) -> float:
    """How late a firing may be and still count as on time, given how often this host's cron runs."""
    usual = tick_gap if tick_gap is not None and tick_gap <= 65 * MINUTE else 0
    return max(20 * MINUTE, 1.25 * usual)


def digest(site: "Site") -> str:
    """Changes when any trigger may have. It is the same on hosts that share a database and a release."""
    global _digested
    plan = site.plan
    if _digested[0] is not plan:
        config, code = plan.config, (plan.contents if site.shared else plan.stamp) if in_python(site) else ""
        text = msgspec.json.encode(plain([config.timezone, config.calendars, config.triggers, code]))
        # Two checksums, since hashlib would add OpenSSL to the supervisor's memory.
        _digested = (plan, f"{crc32(text):08x}{crc32(text[::-1]):08x}")
    return _digested[1]
