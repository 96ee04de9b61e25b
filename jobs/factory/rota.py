"""The days, shifts and targets that a period's records are held against."""

from bisect import bisect_right
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from jobs.factory.plant import Reader, settings_of
from minutely import Calendar, Period, Site

_DAY = timedelta(days=1)


class Day(NamedTuple):
    """A production day, which ends with its last shift if that runs past midnight."""

    end: float
    date: date
    is_open: bool

    @property
    def name(self) -> str:
        return f"{self.date:%a} {self.date.day} {self.date:%b}"


class Month(Struct):
    """The month to date, which starts later in the month of the first record."""

    start: float
    first: date
    targets: dict[str, Decimal]


class Rota(Struct, dict=True):
    """Stored when the period closes, so that no later edit of tick.toml reaches a revision."""

    shifts: list[tuple[float, float, str]] = []  # start, end and name, in order
    targets: dict[str, Decimal] = {}  # for the whole period
    days: list[Day] = []
    month: Month | None = None

    @cached_property
    def _ends(self) -> list[float]:
        return [day.end for day in self.days]

    @cached_property
    def _starts(self) -> list[float]:
        return [shift[0] for shift in self.shifts]

    def day_at(self, instant: float) -> Day | None:
        return self.days[bisect_right(self._ends, instant)] if self.days else None

    def shift_at(self, instant: float) -> str | None:
        index = bisect_right(self._starts, instant) - 1
        return self.shifts[index][2] if index >= 0 and instant < self.shifts[index][1] else None

    @property
    def has_trend(self) -> bool:
        """A day's report may take in closed days, and a shift's the end of the day before."""
        return sum(day.is_open for day in self.days) > 2


def rota_of(site: Site, db: Reader, period: Period, with_targets: bool, *, preview: bool) -> Rota:
    calendar = site.calendar(settings_of(site).calendar)
    start, end = period.start.timestamp(), period.end.timestamp()
    days = _days(calendar, period.start.date(), start, end)
    if not with_targets or not days:
        return Rota(days=days)
    shifts = sorted(
        (shift.start.timestamp(), shift.end.timestamp(), shift.name)
        for day in [days[0].date - _DAY, *(day.date for day in days), days[-1].date + _DAY]
        for shift in calendar.shifts(day)
        if shift.start.timestamp() < end and shift.end.timestamp() > start
    )
    # Targets are for one open day. A preview, which has no whole day, is held against one.
    open_days = sum(day.is_open and day.end <= end for day in days) or int(preview)
    return Rota(shifts, _targets(site, open_days), days, _month(site, db, calendar, days, end))


def _days(calendar: Calendar, near: date, start: float, end: float) -> list[Day]:
    """Those that have a part in the span, whatever the calendar's zone."""
    days: list[Day] = []
    day = near - 2 * _DAY
    while not days or days[-1].end < end:
        if (day_end := calendar.day_end(day).timestamp()) > start:
            days.append(Day(day_end, day, calendar.is_open(day)))
        day += _DAY
    return days


def _month(site: Site, db: Reader, calendar: Calendar, days: list[Day], end: float) -> Month | None:
    first = days[-1].date.replace(day=1)
    earliest = db.query("SELECT min(occurred_at) FROM production")[0][0]
    is_whole_month = len(days) > 20 and days[0].date <= first
    if is_whole_month or earliest is None or earliest >= end:
        return None
    so_far = _days(calendar, first, max(calendar.day_end(first - _DAY).timestamp(), earliest), end)
    open_days = sum(day.is_open and day.end <= end for day in so_far)
    first = so_far[0].date
    return Month(calendar.day_end(first - _DAY).timestamp(), first, _targets(site, open_days))


def _targets(site: Site, open_days: int) -> dict[str, Decimal]:
    return {name: each * open_days for name, each in settings_of(site).targets.items() if open_days}
