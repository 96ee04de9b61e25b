"""The triggers `Every` and `At`."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from minutely import times
from minutely.config.schedule import CalendarSettings, Moment
from minutely.errors import UsageError, suggestion
from minutely.schedule import wall
from minutely.schedule.calendars import Calendar

_A_MONDAY = date(2024, 1, 1)
_WORDS = {
    "shift start": "at the start of each shift",
    "shift end": "at the end of each shift",
    "day end": "at the end of each open day",
    "week end": "at the end of each week",
    "month end": "at the end of each month",
    "first working day": "at the start of each month's first open day",
    "last working day": "at the end of each month's last open day",
}


class _Mark(NamedTuple):
    """A firing of `At`, and the day that it belongs to."""

    at: datetime
    label: str
    day: date


class Every:
    """Multiples of `interval` in elapsed time, either side of `anchor` (by default a local midnight)."""

    def __init__(self, interval: str | float | timedelta, *, anchor: str | datetime | None = None) -> None:
        self._interval, self._anchor = times.interval(interval), anchor
        if self._interval < 1 or self._interval % 1:
            raise UsageError(
                f"the interval must be a whole number of seconds, at least 1s, not {self._interval:g}s"
            )

    def next_after(self, instant: datetime) -> datetime:
        zone = wall.zone_of(instant)
        if self._anchor is None:
            anchor = wall.steady_midnight(_A_MONDAY, zone) or wall.reached(_A_MONDAY, 0, zone)
        else:
            anchor = times.instant(self._anchor, zone).timestamp() // 1
        steps = (instant.timestamp() - anchor) // self._interval + 1
        return datetime.fromtimestamp(anchor + steps * self._interval, zone)

    def describe(self) -> str:
        words = times.format_duration(self._interval)
        return f"every {words if times.seconds(words) == self._interval else f'{self._interval:.0f}s'}"


class At:
    """A moment of a calendar, such as `shift end`. Without a calendar every day is open."""

    def __init__(self, moment: Moment, calendar: Calendar | None = None) -> None:
        if moment not in _WORDS:
            raise UsageError(f"{moment!r} is not a moment of a calendar.{suggestion(moment, _WORDS)}")
        if moment.startswith("shift") and not (calendar and calendar.has_shifts):
            raise UsageError(f"{moment!r} needs a calendar that has shifts")
        self._moment, self._calendar = moment, calendar

    def next_after(self, instant: datetime) -> datetime | None:
        after = instant.timestamp()
        return next((mark.at for mark in self._marks_from(instant) if mark.at.timestamp() > after), None)

    def describe(self) -> str:
        return _WORDS[self._moment] + (f", by calendar {self._calendar.name}" if self._calendar else "")

    def label(self, instant: datetime) -> str:
        return self._mark_at(instant).label

    def unfiltered(self) -> "At":
        if self._calendar and self._moment in ("shift start", "shift end", "day end"):
            return At(self._moment, self._calendar.never_closed())
        return self

    def excuse(self, instant: datetime) -> str | None:
        if not self._calendar or (twin := self.unfiltered()) is self:
            return None
        closure = self._calendar.closure(twin._mark_at(instant).day)
        return closure and f"{self._calendar.name} is {closure}"

    def _mark_at(self, instant: datetime) -> _Mark:
        # From a second earlier, since a midnight ends the day before.
        marks = self._marks_from((instant.astimezone(UTC) - timedelta(seconds=1)).astimezone(instant.tzinfo))
        return next(
            (mark for mark in marks if mark.at.timestamp() >= instant.timestamp()),
            _Mark(instant, "", instant.date()),
        )

    def _marks_from(self, instant: datetime) -> Iterator[_Mark]:
        """Each firing from about `instant` on."""
        calendar = self._calendar or Calendar("", CalendarSettings(), wall.zone_of(instant))
        for day in calendar.days_around(instant):
            for at, label in self._marks(calendar, day):
                yield _Mark(at, label, day)

    def _marks(self, calendar: Calendar, day: date) -> list[tuple[datetime, str]]:
        match self._moment:
            case "shift start" | "shift end":
                return [
                    (shift.end if self._moment == "shift end" else shift.start, shift.start.isoformat()[:16])
                    for shift in calendar.shifts(day)
                ]
            case "day end" if calendar.is_open(day):
                return [(calendar.day_end(day), day.isoformat())]
            case "week end" if day.isoweekday() == 7:
                return [(calendar.day_end(day), "{}-W{:02}".format(*day.isocalendar()))]
            case "month end" if (day + wall.ONE_DAY).day == 1:
                return [(calendar.day_end(day), day.isoformat()[:7])]
            case "first working day" if _outermost(calendar, day, range(day.day - 1, 0, -1)):
                return [(calendar.day_start(day), day.isoformat()[:7])]
            case "last working day" if _outermost(
                calendar, day, range(day.day + 1, wall.last_of_month(day).day + 1)
            ):
                return [(calendar.day_end(day), day.isoformat()[:7])]
        return []


def _outermost(calendar: Calendar, day: date, beyond: range) -> bool:
    """Whether `day` is open and the days `beyond` it in its month are all closed."""
    return calendar.is_open(day) and not any(calendar.is_open(day.replace(day=other)) for other in beyond)
