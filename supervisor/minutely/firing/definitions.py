"""The one source of a site's triggers, from tick.toml and from Python: what each does when it fires."""

from datetime import datetime
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from minutely.config.base import plain
from minutely.config.schedule import TriggerSettings
from minutely.errors import UsageError, suggestion
from minutely.queue.enqueueing import Fired
from minutely.schedule import build
from minutely.site.context import Context
from minutely.site.plan import Plan
from minutely.times import instant


class Definition(NamedTuple):
    name: str
    job: str
    args: dict[str, Any]
    catch_up: str
    settings: TriggerSettings | None = None
    """None for a trigger in Python."""

    def fired(self, due: float | None, start: float, end: float, label: str) -> Fired:
        key = None if self.settings and self.settings.overlap else f"trigger:{self.name}"
        return Fired(self.job, self.args, key, self.name, due, start, end, label)


def every(site: Context) -> dict[str, Definition]:
    """By name, in the order of their definition, which is the order of firings that are due together."""
    return site.plan.derive("triggers", lambda: of_plan(site.plan))


def of_plan(plan: Plan) -> dict[str, Definition]:
    found = {
        name: Definition(
            name, each.job or name, each.args, each.catch_up or ("all" if each.at else "latest"), each
        )
        for name, each in plan.config.triggers.items()
    }
    for name, job in plan.jobs.items():
        if job.scheduled:
            found.setdefault(name, Definition(name, name, {}, job.catch_up or "latest"))
    return found


def find(site: Context, name: str) -> Definition:
    if name in every(site):
        return every(site)[name]
    hint = (
        f" It is a job: see `tick enqueue {name}`."
        if name in site.plan.jobs
        else suggestion(name, every(site))
    )
    raise UsageError(f"There is no trigger {name!r}.{hint}")


def moment(site: Context, when: str | datetime | None) -> float:
    """A time that someone asks about, by default now, well inside the years that dates and jobs can have."""
    if when is None:
        return site.time()
    found = instant(when, site.zone)
    if not 1971 <= found.year <= 2999:
        raise UsageError(f"{when} is not in the years 1971 to 2999.")
    return found.timestamp()


def any_in_python(site: Context) -> bool:
    return site.plan.derive("in Python", lambda: any(job.scheduled for job in site.plan.jobs.values()))


def digest(site: Context) -> str:
    """Changes when any trigger may have. It is the same on hosts that share a database and a release."""

    def make() -> str:
        plan, config = site.plan, site.config
        build.forget_zones()  # They may be older than this plan.
        code = (plan.contents if site.shared else plan.stamp) if any_in_python(site) else ""
        text = msgspec.json.encode(
            plain([config.timezone, config.calendars, config.triggers, plan.zones, code])
        )
        # Two checksums, since hashlib would add OpenSSL to the supervisor's memory.
        return f"{crc32(text):08x}{crc32(text[::-1]):08x}"

    return site.plan.derive("triggers digest", make)
