"""Building a site's timetables, and refusing those that cannot work."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from minutely.config.addresses import storable
from minutely.config.base import blame
from minutely.errors import ConfigError, MinutelyError
from minutely.firing import definitions
from minutely.firing.definitions import Definition
from minutely.queue import arguments
from minutely.schedule import build
from minutely.schedule.timetable import Era, Timetable
from minutely.schedule.wrappers import Between
from minutely.site.context import Context
from minutely.store.triggers import Rule


class BrokenTrigger(MinutelyError):
    """A trigger's rule cannot be built, or its own code has failed."""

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
    return storable(str(error) if isinstance(error, MinutelyError) else f"{type(error).__name__}: {error}")


def timetable(site: Context, what: Definition, earlier: Iterable[Rule] = ()) -> Timetable:
    """By the trigger's present rule, once the `earlier` ones have ended."""
    name = what.name
    eras = [build.stored_era(name, rule.timing)._replace(until=rule.until_at) for rule in earlier]
    if settings := what.settings:
        eras.append(build.stored_era(name, stored_timing(site, what)))
        return Timetable(name, eras, settings.delay, settings.jitter)
    if cause := site.plan.broken.get(site.plan.jobs[name].module or ""):
        raise MinutelyError(cause)
    from minutely.firing.asking import Remote

    remote = Remote(site, name)
    _, delay, jitter, between = remote.open()
    eras.append(Era(Between(remote, *between) if between else remote, site.zone))
    return Timetable(name, eras, delay, jitter)


def stored_timing(site: Context, what: Definition) -> str:
    """The rule as it is kept in the database; nothing for a Python trigger."""
    return build.timing(site.config, what.settings) if what.settings else ""


def check_config(site: Context) -> None:
    """Raise a ConfigError that names the first calendar or trigger of tick.toml that cannot work."""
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
        try:
            table = timetable(site, definitions.find(site, name))
        except ConfigError as error:  # It begins with one of the trigger's keys.
            raise ConfigError(f"triggers.{name}.{error}") from None
        with blame(f"triggers.{name}"):
            build.require_firing(table.eras[-1], site.time())
