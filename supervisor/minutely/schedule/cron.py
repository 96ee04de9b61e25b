"""The cron trigger, by Debian cron's rules for clock changes."""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import date, datetime, tzinfo
from functools import lru_cache

from minutely.schedule import cron_fields, cron_words, wall
from minutely.schedule.protocol import HORIZON
from minutely.times import DAY, HOUR, MINUTE, find_zone

Numbers = tuple[int, ...]


class Cron:
    """Five cron fields or an alias, on the wall clock of `timezone` (by default that of the instant asked).

    Hashed fields, as in `#daily`, are chosen by `name`.
    """

    def __init__(self, expression: str, *, name: str | None = None, timezone: str | None = None) -> None:
        self._fields = cron_fields.parse(expression, name)
        self._zone = find_zone(timezone) if timezone else None

    def next_after(self, instant: datetime) -> datetime | None:
        minute, hour = self._fields[:2]
        zone, after = self._zone or wall.zone_of(instant), instant.timestamp()
        for day in self._days_from(instant.astimezone(zone).date()):
            times: tuple[float, ...]
            if (origin := wall.steady_midnight(day, zone)) is not None:
                times = _seconds(hour.values, minute.values)
            else:
                wildcard = minute.starred or hour.starred
                origin, times = 0, _across_a_change(hour.values, minute.values, wildcard, day, zone)
            if (index := bisect_right(times, after - origin)) < len(times):
                return datetime.fromtimestamp(origin + times[index], zone)
        return None

    def describe(self) -> str:
        return cron_words.describe(self._fields) + (f" ({self._zone})" if self._zone else "")

    def _days_from(self, start: date) -> Iterator[date]:
        day, month, weekday = self._fields[2:]
        for year in range(start.year, start.year + HORIZON // (365 * DAY)):
            for number in month.values:
                if (year, number) < (start.year, start.month):
                    continue
                first = date(year, number, 1)
                days = cron_fields.days_of(day, weekday, first)
                for found in days[bisect_right(days, (start - first).days) :]:
                    yield date(year, number, found)


@lru_cache(maxsize=1024)
def _seconds(hours: Numbers, minutes: Numbers) -> Numbers:
    return tuple(hour * HOUR + minute * MINUTE for hour in hours for minute in minutes)


@lru_cache(maxsize=64)
def _across_a_change(
    hours: Numbers, minutes: Numbers, wildcard: bool, day: date, zone: tzinfo
) -> tuple[float, ...]:
    """A wildcard follows the clock. A fixed time fires once: right after a gap, or first time round."""
    seconds = _seconds(hours, minutes)
    if wildcard:
        return tuple(sorted(found for second in seconds for found in wall.occurrences(day, second, zone)))
    return tuple(wall.reached(day, second, zone) for second in seconds)
