"""Reading a cron expression. croniter expands each term; its departures from Debian cron are mended here."""

import re
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from minutely.errors import UsageError, suggestion
from minutely.schedule.hashing import pick
from minutely.schedule.wall import last_of_month
from minutely.times import refuse_months

MINUTE, HOUR, DAY, MONTH, WEEKDAY = range(5)
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")

_TITLES = ("minute", "hour", "day of the month", "month", "day of the week")
_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))
_HASHED_RANGES = ((0, 59), (0, 23), (1, 28), (1, 12), (0, 6))
_NAMES = {
    MONTH: {name[:3].lower(): number for number, name in enumerate(MONTHS, 1)},
    WEEKDAY: {name[:3].lower(): number for number, name in enumerate(WEEKDAYS)},
}
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "#hourly": "# * * * *",
    "#daily": "# # * * *",
    "#midnight": "# #(0-2) * * *",
    "#weekly": "# # * * #",
    "#weekly@midnight": "# #(0-2) * * #",
    "#monthly": "# # # * *",
    "#monthly@midnight": "# #(0-2) # * *",
    "#yearly": "# # # # *",
    "#yearly@midnight": "# #(0-2) # # *",
    "#annually": "# # # # *",
    "#annually@midnight": "# #(0-2) # # *",
}
_SPECIAL = {
    DAY: r"l|lw|(0?[1-9]|[12][0-9]|3[01])w",
    WEEKDAY: r"[0-7]l|(?:[0-7]|sun|mon|tue|wed|thu|fri|sat)#[1-5]",
}
_TERM = r"(?:\*|(?P<low>[0-9]+|[a-z]{3})(?:-(?P<high>[0-9]+|[a-z]{3}))?)(?P<step>/0*[1-9][0-9]*)?"
_LONGEST = 1000


class Field(NamedTuple):
    values: tuple[int, ...]
    specials: tuple[str, ...]  # terms whose day depends on the month: l, lw, 15w, 5l, 5#2
    starred: bool  # Debian cron decides two things by a field's first character


def parse(expression: str, name: str | None) -> list[Field]:
    """The five fields, with hashed ones chosen by `name`."""
    if len(expression) > _LONGEST:
        raise UsageError(f"a cron expression may have at most {_LONGEST} characters")
    text = expression.strip().lower()
    words = _ALIASES.get(text, text).split()
    if text[:1] not in "@#":
        refuse_months(expression)
    try:
        if text == "@reboot":
            raise UsageError("it names no time, and works only as a trigger's cron in tick.toml")
        if len(words) == 1 and text[0] in "@#":
            raise UsageError(f"there is no such alias.{suggestion(text, _ALIASES)}")
        if len(words) != len(_TITLES):
            raise UsageError(f"it needs five fields ({', '.join(_TITLES)}) and has {len(words)}")
        return [_field(index, _unhashed(index, word, name)) for index, word in enumerate(words)]
    except UsageError as error:
        raise UsageError(f"{expression!r} is not a cron expression: {error}") from None


@lru_cache(maxsize=1024)
def days_of(day: Field, weekday: Field, first: date) -> tuple[int, ...]:
    """The matching days of the month that starts on `first`."""
    days = range(1, last_of_month(first).day + 1)
    by_date = {*day.values, *(_special_day(DAY, term, first) for term in day.specials)}
    by_weekday = {number for number in days if (first.weekday() + number) % 7 in weekday.values}
    by_weekday.update(_special_day(WEEKDAY, term, first) for term in weekday.specials)
    matching = by_date & by_weekday if day.starred or weekday.starred else by_date | by_weekday
    return tuple(number for number in days if number in matching)


def _unhashed(index: int, word: str, name: str | None) -> str:
    if not (match := re.fullmatch(r"#(?:\(([0-9]+)-([0-9]+)\))?", word)):
        return word
    if name is None:
        raise UsageError("a hashed field needs a name to hash, as in Cron('#daily', name='backup')")
    low, high = (_number(index, match[1]), _number(index, match[2])) if match[1] else _HASHED_RANGES[index]
    if low > high:
        raise UsageError(f"the range of {word!r} runs backwards")
    return str(low + pick(high - low + 1, name, index))


@lru_cache(maxsize=1024)
def _field(index: int, word: str) -> Field:
    if word == "?" and index in (DAY, WEEKDAY):
        word = "*"
    values: set[int] = set()
    specials = []
    for term in word.split(","):
        if index in _SPECIAL and re.fullmatch(_SPECIAL[index], term):
            specials.append(re.sub("^[a-z]{3}", lambda name: str(_number(index, name[0])), term))
        else:
            values.update(_expand(index, term))
    return Field(tuple(sorted(values)), tuple(specials), word.startswith("*"))


def _expand(index: int, term: str) -> list[int]:
    from croniter import croniter

    if not (match := re.fullmatch(_TERM, term)):
        raise UsageError(f"{term!r} cannot be read as the {_TITLES[index]}")
    ends = [_number(index, end) for end in match.group("low", "high") if end]
    # croniter takes a range with equal ends, such as 5-5, for the whole field.
    if len(ends) == 2 and (ends[0] == ends[1] or (index == WEEKDAY and ends == [7, 0])):
        term = str(ends[0])
    expanded = croniter.expand(_alone(index, term, "* * * * *"))[0][index]
    low, high = (0, 6) if index == WEEKDAY else _RANGES[index]
    return list(range(low, high + 1)) if "*" in expanded else [int(value) for value in expanded]


def _number(index: int, word: str) -> int:
    low, high = _RANGES[index]
    number = int(word) if word.isdigit() else _NAMES.get(index, {}).get(word, -1)
    if not low <= number <= high:
        raise UsageError(f"the {_TITLES[index]} must be from {low} to {high}, not {word!r}")
    return number


def _special_day(index: int, term: str, first: date) -> int:
    """The day that a special term picks in one month, or 0."""
    from croniter import croniter

    # croniter moves a W beyond the month's end back to its last day, which is right only for LW.
    if term == "lw":
        term = "31w"
    elif term.endswith("w") and int(term[:-1]) > last_of_month(first).day:
        return 0
    elif index == WEEKDAY and term.endswith("l"):
        term = f"l{term[0]}"
    eve = datetime(first.year, first.month, 1) - timedelta(minutes=1)
    found: datetime = croniter(_alone(index, term, "0 0 * * *"), eve).get_next(datetime)
    return found.day if found.month == first.month else 0


def _alone(index: int, term: str, others: str) -> str:
    """The expression `others`, with `term` as its field `index`."""
    return " ".join(term if place == index else other for place, other in enumerate(others.split()))
