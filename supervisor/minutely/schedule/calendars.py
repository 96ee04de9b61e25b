"""Working days and shifts."""

from collections.abc import Iterator
from datetime import date, datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple

from minutely.config.base import blame
from minutely.config.schedule import CalendarSettings
from minutely.schedule import wall
from minutely.schedule.closures import check_region, public_holidays, read_dates
from minutely.schedule.shifts import DAY_NAMES, read_week, read_weekdays
from minutely.times import DAY

# A calendar that stays closed for this many days is taken to be closed for good.
LONGEST_CLOSURE = 12 * 366


class Shift(NamedTuple):
    """One shift on one day, [start, end). It belongs to the day on which it starts."""

    name: str
    day: date
    start: datetime
    end: datetime


class Calendar:
    """Which days are open, and their shifts. Get one from `site.calendar(name)`."""

    def __init__(self, name: str, settings: CalendarSettings, zone: tzinfo) -> None:
        self.name, self.zone, self._settings = name, zone, settings
        self.has_shifts = bool(settings.shifts)
        with blame(f"calendars.{name}.days"):
            self._weekdays = read_weekdays(settings.days)
        with blame(f"calendars.{name}.closed"):
            named = settings.closed if isinstance(settings.closed, dict) else {"": settings.closed}
            self._closed = [
                read_dates(text, reason)
                for reason, texts in named.items()
                for text in (texts if isinstance(texts, list) else [texts])
            ]
        with blame(f"calendars.{name}.open"):
            self._open = [read_dates(text) for text in settings.open]
        with blame(f"calendars.{name}.shifts"):
            self._week = read_week(settings.shifts, self._weekdays | self._extra_weekdays())
        if settings.holidays is not None:
            with blame(f"calendars.{name}.holidays"):
                check_region(settings.holidays)
        # Catching up asks about the same few days again and again.
        self._shifts = lru_cache(maxsize=64)(self._lay_out)

    def closure(self, day: date) -> str | None:
        """Why `day` is closed, such as `closed for Christmas Day`, or None if it is open."""
        text = date.isoformat(day)
        if any(dates.covers(text) for dates in self._open):
            return None
        region = self._settings.holidays
        if region and (holiday := public_holidays(region, day.year).get(date.fromisoformat(text))):
            return f"closed for {holiday}"
        for dates in self._closed:
            if dates.covers(text):
                return f"closed {dates.reason()}"
        return None if day.weekday() in self._weekdays else f"closed on {DAY_NAMES[day.weekday()]}s"

    def is_open(self, day: date) -> bool:
        return self.closure(day) is None

    def shifts(self, day: date) -> list[Shift]:
        """The shifts that start on `day`, in order; none if it is closed."""
        return list(self._shifts(day))

    def shift_at(self, instant: datetime) -> Shift | None:
        """The shift in progress at the aware `instant`, if any."""
        wall.zone_of(instant)  # It refuses a naive time.
        day, moment = instant.astimezone(self.zone).date(), instant.timestamp()
        for shift in self._shifts(day - wall.ONE_DAY) + self._shifts(day):
            if shift.start.timestamp() <= moment < shift.end.timestamp():
                return shift
        return None

    def day_start(self, day: date) -> datetime:
        """The start of the day's first shift, or midnight if it has none."""
        shifts = self._shifts(day)
        return shifts[0].start if shifts else self._at(day, 0)

    def day_end(self, day: date) -> datetime:
        """The midnight that ends the day, or its last shift's end if that is later."""
        ends = [self._at(day, DAY), *(shift.end for shift in self._shifts(day)[-1:])]
        return max(ends, key=datetime.timestamp)

    def days_around(self, instant: datetime) -> Iterator[date]:
        """The days to search from `instant` on. Yesterday is first, as its last shift may not have ended."""
        today = instant.astimezone(self.zone).toordinal()
        return map(date.fromordinal, range(today - 1, today + LONGEST_CLOSURE))

    def working_from(self, instant: datetime) -> datetime | None:
        """The first working moment at or after `instant`: in a shift, or on an open day if there are none."""
        moment = instant.timestamp()
        for day in self.days_around(instant):
            if self.has_shifts:
                spans = [(shift.start, shift.end) for shift in self._shifts(day)]
            else:
                spans = [(self._at(day, 0), self._at(day, DAY))] if self.is_open(day) else []
            for start, end in spans:
                if moment < end.timestamp():
                    return instant if start.timestamp() <= moment else start
        return None

    def never_closed(self) -> "Calendar":
        """The same hours with every day open, to tell what a closure has left out."""
        twin = Calendar(self.name, CalendarSettings(), self.zone)
        twin._week, twin.has_shifts = self._week, self.has_shifts
        return twin

    def _extra_weekdays(self) -> set[int]:
        """The weekdays on which a date of `open` may fall."""
        if any(dates.yearly for dates in self._open):
            return set(range(7))
        found = set()
        for dates in self._open:
            first, last = date.fromisoformat(dates.first), date.fromisoformat(dates.last)
            found |= {(first.weekday() + step) % 7 for step in range(min(7, (last - first).days + 1))}
        return found

    def _lay_out(self, day: date) -> tuple[Shift, ...]:
        week = self._week[day.weekday()] if self.is_open(day) else []
        shifts = (Shift(name, day, self._at(day, start), self._at(day, end)) for start, end, name in week)
        # A shift that lies wholly in a skipped hour does not happen.
        return tuple(shift for shift in shifts if shift.start.timestamp() < shift.end.timestamp())

    def _at(self, day: date, second: int) -> datetime:
        return datetime.fromtimestamp(wall.reached(day, second, self.zone), self.zone)
