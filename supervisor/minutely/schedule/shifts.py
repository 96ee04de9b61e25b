"""Reading a calendar's weekdays and the hours of its shifts."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from minutely.config.schedule import WEEKDAYS
from minutely.errors import UsageError, suggestion
from minutely.times import DAY, HOUR, MINUTE

DAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_NUMBERS = {name.lower(): number for names in (WEEKDAYS, DAY_NAMES) for number, name in enumerate(names)}
_TIME = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"


class Hours(NamedTuple):
    """A shift in wall seconds from the start of its day. One that crosses midnight ends beyond DAY."""

    start: int
    end: int
    name: str


def read_weekdays(texts: Iterable[str]) -> set[int]:
    """Monday is 0. Each text is like `mon`, `mon-fri` or `sat,sun`."""
    found: set[int] = set()
    for part in (part for text in texts for part in text.split(",")):
        ends = [_weekday(end) for end in part.split("-", 1)]
        found.update((ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1))
    return found


def read_week(shifts: Mapping[str, str | dict[str, str]], may_open: Collection[int]) -> list[list[Hours]]:
    """Each weekday's shifts in order. Those of the weekdays in `may_open` must not overlap."""
    week: list[list[Hours]] = [[] for _ in WEEKDAYS]
    for name, hours in shifts.items():
        for days, text in ({"mon-sun": hours} if isinstance(hours, str) else hours).items():
            for weekday in read_weekdays([days]):
                week[weekday].append(_hours(name, text))
    for today in week:
        today.sort()
    for weekday in sorted(may_open):
        tomorrow = week[(weekday + 1) % 7] if (weekday + 1) % 7 in may_open else []
        after_midnight = [hours._replace(start=hours.start + DAY) for hours in tomorrow[:1]]
        for one, other in pairwise(week[weekday] + after_midnight):
            if other.start < one.end:
                raise UsageError(f"{one.name!r} and {other.name!r} overlap on {DAY_NAMES[weekday]}s")
    return week


def _weekday(text: str) -> int:
    if (number := _NUMBERS.get(text.strip().lower())) is None:
        raise UsageError(f"{text!r} is not a day of the week.{suggestion(text, WEEKDAYS)}")
    return number


def _hours(name: str, text: str) -> Hours:
    match = re.fullmatch(rf"\s*(?!24){_TIME}\s*[-\N{{EN DASH}}]\s*{_TIME}\s*", text)
    if not match:
        raise UsageError(
            f"{text!r} is not the hours of a shift. Write {name!r} like 06:00-14:00 or 22:00-06:00."
        )
    start, end = (int(match[group]) * HOUR + int(match[group + 1]) * MINUTE for group in (1, 3))
    return Hours(start, end if end > start else end + DAY, name)
