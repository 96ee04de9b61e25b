"""Wall time as Unix seconds. Python compares datetimes of one zone by their faces, so we never do."""

from bisect import bisect_left
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache

from minutely.errors import UsageError
from minutely.times import DAY

ONE_DAY = timedelta(days=1)


def zone_of(instant: datetime) -> tzinfo:
    if instant.tzinfo is None:
        raise UsageError(f"{instant.isoformat()} has no time zone. Give an aware datetime.")
    return instant.tzinfo


def occurrences(day: date, second: int, zone: tzinfo) -> tuple[float, ...]:
    """When the clock shows `second` past the start of `day`: never in a gap, twice in a repeated hour."""
    early, late = _readings(day, second, zone)
    return (early,) if early == late else (early, late) if early < late else ()


def reached(day: date, second: int, zone: tzinfo) -> float:
    """When the clock first shows or passes `second` past the start of `day`: in a gap, the gap's end."""
    early, late = _readings(day, second, zone)
    if early <= late:
        return early
    offset = datetime.fromtimestamp(early, zone).utcoffset()
    span = range(int(late), int(early) + 1)
    return float(
        span[bisect_left(span, True, key=lambda t: datetime.fromtimestamp(t, zone).utcoffset() == offset)]
    )


@lru_cache(maxsize=1024)
def steady_midnight(day: date, zone: tzinfo) -> float | None:
    """The start of `day`, or None if the clocks change on it."""
    start, end = occurrences(day, 0, zone), occurrences(day, DAY - 1, zone)
    return start[0] if len(start) == len(end) == 1 and end[0] - start[0] == DAY - 1 else None


def last_of_month(day: date) -> date:
    return (day.replace(day=28) + 4 * ONE_DAY).replace(day=1) - ONE_DAY


def _readings(day: date, second: int, zone: tzinfo) -> tuple[float, float]:
    face = datetime.combine(day, time(), zone) + timedelta(seconds=second)
    return face.timestamp(), face.replace(fold=1).timestamp()
