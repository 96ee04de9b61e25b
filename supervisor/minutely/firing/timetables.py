"""Building a site's timetables, and refusing those that cannot work."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec

from minutely.errors import ConfigError, MinutelyError
from minutely.firing import definitions
from minutely.firing.definitions import Definition
from minutely.queue import arguments
from minutely.schedule import build
from minutely.schedule.calendars import blame
from minutely.schedule.timetable import Era, Timetable
from minutely.schedule.wrappers import Between
from minutely.site.context import Context


class BrokenTrigger(MinutelyError):
    """A trigger's own code has failed."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"Trigger {name} cannot tell when it is due: {cause}.")
        self.fault = cause


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Around any question to a timetable, as the answer may come from a user's code."""
    try:
        yield
    except BrokenTrigger:
        raise
    except Exception as error:
        raise BrokenTrigger(name, describe_fault(error)[:500].rstrip(". ")) from error


def describe_fault(error: BaseException) -> str:
    text = str(error) if isinstance(error, MinutelyError) else f"{type(error).__name__}: {error}"
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def timetable(site: Context, what: Definition) -> Timetable:
    """By the trigger's present rule alone."""
    name = what.name
    if settings := what.settings:
        rule = build.era(name, build.timing(site.config, name, settings))
        return Timetable(name, [rule], settings.delay, settings.jitter)
    if cause := site.plan.broken.get(site.plan.jobs[name].module or ""):
        raise MinutelyError(cause)
    from minutely.firing.asking import Remote

    remote = Remote(site, name)
    _, delay, jitter, between = remote.open()
    return Timetable(name, [Era(Between(remote, *between) if between else remote, site.zone)], delay, jitter)


def stored_timing(site: Context, what: Definition) -> str:
    """The rule as it is kept in the database; nothing for a Python trigger."""
    name, settings = what.name, what.settings
    return msgspec.json.encode(build.timing(site.config, name, settings)).decode() if settings else ""


def owing(site: Context, instant: float | None) -> str:
    """The stored form of a rule that gives only `instant`."""
    return msgspec.json.encode(build.Timing(site.config.timezone, owed=instant)).decode()


def with_history(present: Timetable, earlier: Iterable[tuple[float, str]]) -> Timetable:
    eras = [
        build.era(present.name, msgspec.json.decode(text, type=build.Timing), until)
        for until, text in earlier
    ]
    return present.after_eras(eras)


def check_config(site: Context) -> None:
    for name in site.config.calendars:
        build.calendar(site.config, name)
    for name, settings in site.config.triggers.items():
        if name in site.plan.jobs and site.plan.jobs[name].scheduled:
            raise ConfigError(f"triggers.{name}: the job of that name has a trigger in its code. Rename one.")
        job = settings.job or name
        if spec := site.plan.jobs.get(job):
            with blame(f"triggers.{name}.args"):
                arguments.encode_args(job, spec, settings.args)
                arguments.concurrency_key(job, spec, settings.args)
        elif not site.plan.broken:  # else it may be in the module that fails, which must stop no other
            raise ConfigError(f"triggers.{name}.job: there is no job {job!r}.{site.plan.hint(job)}")
        with blame(f"triggers.{name}"):
            build.require_firing(timetable(site, definitions.find(site, name)).eras[-1], site.time())
