"""What a trigger is, and the searches that need nothing more of it."""

from datetime import datetime, tzinfo
from typing import Protocol

from minutely.config.addresses import storable
from minutely.errors import UsageError
from minutely.times import DAY

# No search looks further than this. The rarest cron date, 29 February on one weekday, can take 40 years.
HORIZON = 50 * 365 * DAY


class Trigger(Protocol):
    """A rule for when a job is due. The same question must always get the same answer.

    Three more methods are used if they exist: `label(instant)` names the period that ends at a firing,
    `unfiltered()` is the trigger without its exceptions, and `excuse(instant)` says why one of that
    trigger's instants is left out.
    """

    def next_after(self, instant: datetime) -> datetime | None:
        """The first firing strictly after the aware `instant`, or None if there is no more."""

    def describe(self) -> str:
        """The rule in words."""


def following(trigger: Trigger, after: float, zone: tzinfo) -> float | None:
    """`next_after` in Unix seconds, refusing any answer that would make a search loop."""
    asked = datetime.fromtimestamp(after, zone)
    answer = trigger.next_after(asked)
    if answer is None:
        return None
    if not isinstance(answer, datetime) or answer.utcoffset() is None:
        raise UsageError(f"next_after returned {answer!r}, which is not a datetime with a time zone")
    if (found := answer.timestamp()) <= asked.timestamp():
        raise UsageError(f"next_after({asked.isoformat()}) returned {answer.isoformat()}, which is not later")
    return found


def latest(trigger: Trigger, until: float, zone: tzinfo) -> float | None:
    """The last instant at or before `until`: look back ever further, then halve the span."""
    reach = 64.0
    while (found := following(trigger, until - reach, zone)) is None or found > until:
        if reach >= min(HORIZON, until):
            return None
        reach = min(reach * 8, HORIZON, until)  # Windows has no times before 1970
    bound = until
    while (later := following(trigger, found, zone)) is not None and later <= until:
        middle = (later + max(later, bound)) / 2
        beyond = following(trigger, middle, zone)
        if beyond is not None and beyond <= until:
            found = beyond
        else:
            found, bound = later, middle
    return found


def preceding(trigger: Trigger, instant: float, zone: tzinfo) -> float | None:
    """The last instant strictly before `instant`."""
    return latest(trigger, instant - 0.001, zone)


def label(trigger: Trigger, instant: datetime) -> str:
    return storable(str(trigger.label(instant))) if hasattr(trigger, "label") else ""


def unfiltered(trigger: Trigger) -> Trigger:
    return trigger.unfiltered() if hasattr(trigger, "unfiltered") else trigger


def excuse(trigger: Trigger, instant: datetime) -> str | None:
    return trigger.excuse(instant) if hasattr(trigger, "excuse") else None
