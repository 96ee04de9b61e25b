"""Triggers that wrap another and leave out some of its instants, and `Delayed`."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from minutely import times
from minutely.errors import UsageError
from minutely.schedule import protocol, wall
from minutely.schedule.calendars import LONGEST_CLOSURE, Calendar
from minutely.schedule.protocol import HORIZON, Trigger

When = str | datetime

_MOST_TRIES = 100_000


class _Filter:
    """Subclasses say which instants are left out, and from where it is worth asking again."""

    def __init__(self, trigger: Trigger) -> None:
        if not hasattr(trigger, "next_after"):
            raise UsageError(f"{type(self).__name__} needs a trigger to wrap, not {type(trigger).__name__}")
        self.trigger = trigger

    def next_after(self, instant: datetime) -> datetime | None:
        zone, after = wall.zone_of(instant), instant.timestamp()
        horizon = after + HORIZON
        for tries in range(_MOST_TRIES):
            if (found := protocol.following(self.trigger, after, zone)) is None or found > horizon:
                return None
            candidate = datetime.fromtimestamp(found, zone)
            if (resume := self._allowed_from(candidate)) is None or resume > horizon:
                return None
            if resume <= found:
                return candidate
            if tries > LONGEST_CLOSURE and found - instant.timestamp() > LONGEST_CLOSURE * times.DAY:
                return None
            after = max(found, resume - 0.001)
        raise UsageError(f"it left out {_MOST_TRIES:,} instants in a row after {instant.isoformat()}")

    def label(self, instant: datetime) -> str:
        return protocol.label(self.trigger, instant)

    def unfiltered(self) -> Trigger:
        return protocol.unfiltered(self.trigger)

    def excuse(self, instant: datetime) -> str | None:
        resume = self._allowed_from(instant)
        if resume is None or resume > instant.timestamp():
            return self._reason(instant)
        return protocol.excuse(self.trigger, instant)

    def _allowed_from(self, instant: datetime) -> float | None:
        """`instant` itself if it is allowed, else a time before which none is, or None for never again."""
        raise NotImplementedError

    def _reason(self, instant: datetime) -> str:
        raise NotImplementedError


class During(_Filter):
    """Only during the calendar's shifts, so never in a break; or on its open days, if it has no shifts."""

    def __init__(self, trigger: Trigger, calendar: Calendar) -> None:
        super().__init__(trigger)
        self._calendar = calendar

    def describe(self) -> str:
        within = "during the shifts" if self._calendar.has_shifts else "on the open days"
        return f"{self.trigger.describe()}, {within} of {self._calendar.name}"

    def _allowed_from(self, instant: datetime) -> float | None:
        working = self._calendar.working_from(instant)
        return None if working is None else working.timestamp()

    def _reason(self, instant: datetime) -> str:
        calendar = self._calendar
        # A night shift that did not run is explained by the day on which it would have started.
        shift = calendar.never_closed().shift_at(instant)
        closure = calendar.closure(shift.day if shift else instant.astimezone(calendar.zone).date())
        return f"{calendar.name} is {closure or 'between shifts'}"


class Between(_Filter):
    """Only from `start` until `end`, both included. Either may be None."""

    def __init__(self, trigger: Trigger, start: When | None = None, end: When | None = None) -> None:
        super().__init__(trigger)
        self.start, self.end = start, end

    def describe(self) -> str:
        bounds = (f"{word} {_shown(at)}" for word, at in (("from", self.start), ("until", self.end)) if at)
        return ", ".join([self.trigger.describe(), *bounds])

    def _allowed_from(self, instant: datetime) -> float | None:
        if self.end and instant.timestamp() > _seconds(self.end, instant):
            return None
        return _seconds(self.start or instant, instant)

    def _reason(self, instant: datetime) -> str:
        if self._allowed_from(instant) is None:
            return f"the trigger runs only until {_shown(self.end)}"
        return f"the trigger runs only from {_shown(self.start)}"


class Except(_Filter):
    """Not `when`: a half-open span `(start, end)`, or a function that is true of what to leave out."""

    def __init__(
        self,
        trigger: Trigger,
        when: tuple[When, When] | Callable[[datetime], bool],
        reason: str = "down time",
    ) -> None:
        super().__init__(trigger)
        self._when, self._words = when, reason

    def describe(self) -> str:
        span = "" if callable(self._when) else " from {} to {}".format(*map(_shown, self._when))
        return f"{self.trigger.describe()}, except {self._words}{span}"

    def _allowed_from(self, instant: datetime) -> float:
        moment = instant.timestamp()
        if callable(self._when):
            return moment + 0.001 if self._when(instant) else moment
        start, end = (_seconds(bound, instant) for bound in self._when)
        return end if start <= moment < end else moment

    def _reason(self, instant: datetime) -> str:
        return f"it excepts {self._words}"


class Delayed(NamedTuple):
    """The settings `delay` and `jitter` for a Python trigger. It goes outside all other wrappers."""

    trigger: Trigger
    delay: str | float | timedelta = 0
    jitter: str | float | timedelta = 0


def _seconds(when: When, asked: datetime) -> float:
    return times.instant(when, wall.zone_of(asked)).timestamp()


def _shown(when: When | None) -> str:
    return when.isoformat() if isinstance(when, datetime) else str(when)
