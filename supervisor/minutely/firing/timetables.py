"""Building a site's timetables, and naming the trigger whose timetable fails."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from minutely.config.addresses import storable
from minutely.errors import MinutelyError
from minutely.firing.definitions import Definition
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
