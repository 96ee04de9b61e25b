"""The one source of a site's triggers, from tick.toml, Python and run time: what each does when it fires."""

import re
import sys
from binascii import crc32
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from minutely.config.base import convert, plain
from minutely.config.schedule import TriggerSettings
from minutely.config.sections import NAME
from minutely.errors import UsageError, suggestion
from minutely.queue.enqueueing import Fired
from minutely.site.context import Context
from minutely.site.plan import Plan
from minutely.store import schedules
from minutely.times import instant


class Definition(NamedTuple):
    name: str
    job: str
    args: dict[str, Any]
    catch_up: str
    settings: TriggerSettings | None = None
    """None for a trigger in Python."""

    def fired(self, due: float | None, start: float, end: float, label: str) -> Fired:
        """The job for one period."""
        key = None if self.settings and self.settings.overlap else f"trigger:{self.name}"
        return Fired(self.job, self.args, key, self.name, due, start, end, label)


def declared(site: Context) -> dict[str, Definition]:
    """Those of tick.toml and the code, by name, in the order that firings which are due together keep."""
    return site.plan.derive("triggers", lambda: of_plan(site.plan))


def of_plan(plan: Plan) -> dict[str, Definition]:
    found = {name: of_settings(name, each) for name, each in plan.config.triggers.items()}
    for name, job in plan.jobs.items():
        if job.scheduled:
            found.setdefault(name, Definition(name, name, {}, job.catch_up or "latest"))
    return found


def of_settings(name: str, each: TriggerSettings) -> Definition:
    return Definition(
        name, each.job or name, each.args, each.catch_up or ("all" if each.at else "latest"), each
    )


def of_schedule(name: str, stored: str) -> Definition:
    """Read a schedule that was made at run time. Whatever was stored, it runs only a declared job."""
    settings = convert(msgspec.json.decode(stored), TriggerSettings)
    if settings.job is None:
        raise UsageError(f"The schedule {name} names no job.")
    return of_settings(name, settings)


def find(site: Context, name: str) -> Definition:
    """A declared trigger, or else a schedule that was made at run time."""
    if name in declared(site):
        return declared(site)[name]
    if re.fullmatch(NAME, name) and (stored := schedules.definition(site.db, name)):
        return of_schedule(name, stored)
    hint = (
        f" It is a job: see `tick enqueue {name}`."
        if name in site.plan.jobs
        else suggestion(name, declared(site))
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
        if "zoneinfo" in sys.modules:  # Otherwise no zone has been read, and a supervisor is the smaller.
            from minutely.schedule.build import forget_zones

            forget_zones()  # They may be older than this plan.
        code = (plan.contents if site.shared else plan.stamp) if any_in_python(site) else ""
        of_declared, of_all = [config.triggers, plan.zones, code], [config.timezone, config.calendars]
        texts = (msgspec.json.encode(plain(part)) for part in (of_declared, of_all))
        # Two checksums, since hashlib would add OpenSSL to the supervisor's memory.
        return "-".join(f"{crc32(text):08x}{crc32(text[::-1]):08x}" for text in texts)

    return site.plan.derive("triggers digest", make)


def schedules_differ(one: str, other: str) -> bool:
    """Whether what has changed between two digests bears on the schedules that were made at run time."""
    return one.partition("-")[2] != other.partition("-")[2]
