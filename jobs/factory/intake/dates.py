"""A column of dates or times, as people and spreadsheets spell them."""

import re
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache
from typing import Any, NamedTuple

from jobs.factory.intake.cells import DAY_ZERO, Cell, Fault, settle, shown
from jobs.factory.intake.questions import answer, question

ORDERS = {"dmy": "day-first", "mdy": "month-first", "ymd": "year-first"}
LANGUAGES = ("en", "de", "es", "fr", "it", "nl", "pt")


class Clock(NamedTuple):
    seconds: int  # since midnight, and up to two days: 25:05 is five past one on the next day
    offset: int | None = None  # seconds east of UTC, where the cell says


Stamp = tuple[date | None, Clock | None]

_NOT_A_DATE = Fault("is not a date or a time. Write it like 2027-01-31 18:00")
_NOT_A_TIME = Fault("is not a time of day. Write it like 18:00")
_RANGE_OR_OFFSET = Fault(
    "can end in a range of hours or an offset. Give a range its own column, or put a T before the time"
)
_DAY_AND_CLOCK = re.compile(
    r"(?:(.*?)(?:(?<=\d)T|,? (?:at |- )?))??"
    r"(\d\d?(?:[:h]\d.*|h| ?[ap]\.? ?m\.?)|(?<=\d{4} )\d\d?(?:\.\d\d){1,2})",
    re.IGNORECASE,
)
_CLOCK = re.compile(
    r"(\d\d?)(?:[:h.]?(\d\d)(?:[:.](\d\d)(?:[.,]\d+)?)?)? ?(?:h|hrs|uhr|([ap])\.? ?m\.?)? ?"
    r"(z|utc|gmt)? ?(?:([+-])(\d\d?):?([0-5]\d)?)?",
    re.IGNORECASE,
)
_DURATION = re.compile(r"PT(\d{1,7})H(\d\d)M(\d\d)(\.\d+)?S")  # as an ods file keeps 25:05
_HOURS = re.compile(r"(\d\d?[:.]\d\d) ?[-\u2013] ?\d\d?[:.]\d\d")  # 06:00-07:00 has no offset
_SERIAL = re.compile(r"(\d{5}|0)([.,]\d+)?")
_WEEKDAY = re.compile(r"\b(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\b")


class Dates(NamedTuple):
    """What the dates of a column can be."""

    today: date
    last_year: int  # the latest that a year of two digits can mean
    order: str | None = None
    day_zero: date = DAY_ZERO


class Stamps(NamedTuple):
    values: dict[Cell, Stamp | Fault]  # by distinct cell
    question: str = ""  # the values are provisional until it is answered


def is_date(cell: Cell) -> bool:
    """Whether a cell is evidently a date, in any order. A bare number is not."""
    if not isinstance(cell, str) or _SERIAL.fullmatch(cell.strip()):
        return isinstance(cell, date)
    day = _split(cell, DAY_ZERO)[0]
    if not isinstance(day, str) or not re.search(r"\d", day):
        return False
    days = (_day(day, order, 2069) for order in ORDERS)
    return any(isinstance(each, date) and 1970 <= each.year <= 2069 for each in days)


def read_stamps(cells: Iterable[Cell], dates: Dates) -> Stamps:
    """The day and the time of day in each distinct cell, by the one order that suits the whole column."""
    stamps: dict[Cell, Any] = dict.fromkeys(cells)
    # A long file has as many cells as rows, but few days. So each day is kept, and read, once.
    spelt: dict[str, str] = {}
    for cell in stamps:
        written, clock = _split(cell, dates.day_zero)
        stamps[cell] = spelt.setdefault(written, written) if isinstance(written, str) else written, clock
    found, asked = _read_days(list(spelt), dates)
    days = dict(zip(spelt, found, strict=True))
    for cell, (written, clock) in stamps.items():
        day = days.get(written, written)
        stamps[cell] = day if isinstance(day, Fault) else clock if isinstance(clock, Fault) else (day, clock)
    return Stamps(stamps, asked)


def _split(cell: Cell, day_zero: date) -> tuple[str | date | Fault | None, Clock | Fault | None]:
    """A cell's day and time of day. A day that is text stays so, as its order is not settled yet."""
    if isinstance(cell, str):
        text = shown(cell)
        if not text or (text.isalpha() and _WEEKDAY.fullmatch(text.casefold())):
            return None, None
        if len(text) > 60:
            return _NOT_A_DATE, None
        if parts := _DURATION.fullmatch(text):
            return _split(timedelta(0, int(parts[1]) * 3600 + int(parts[2]) * 60 + int(parts[3])), day_zero)
        if parts := _HOURS.fullmatch(text):
            return None, _clock(parts[1])
        if parts := _DAY_AND_CLOCK.fullmatch(text):
            hours = re.search(r" (\d\d?):\d\d-(\d\d?):\d\d$", text)
            if hours and int(hours[1]) <= int(hours[2]):
                return parts[1], _RANGE_OR_OFFSET
            return parts[1], _clock(parts[2])
        if re.fullmatch(r"0[.,]\d\d", text):
            return Fault("can be a time or a fraction of a day. Write it like 18:00"), None
        if re.fullmatch(r"\d\d?\.\d\d( ?[a-zA-Z.]+)?|\d{4}", text):
            return None, _clock(text)
        if not _SERIAL.fullmatch(text):
            return text, None
        cell = float(text.replace(",", "."))
    if isinstance(cell, timedelta):
        if timedelta(0) <= cell < timedelta(2):
            return None, Clock(round(cell.total_seconds()))
        cell = cell / timedelta(1)
    if isinstance(cell, int | float) and type(cell) is not bool and (0 <= cell < 1 or 10**4 <= cell < 10**5):
        days, seconds = divmod(round(cell * 86400), 86400)
        if cell < 1:
            return None, Clock(days * 86400 + seconds)
        return day_zero + timedelta(days), Clock(seconds) if cell % 1 else None
    if isinstance(cell, datetime | time):
        offset = cell.utcoffset()
        seconds = cell.hour * 3600 + cell.minute * 60 + cell.second + (cell.microsecond > 990_000)
        clock = Clock(seconds, None if offset is None else int(offset.total_seconds()))
        return cell.date() if isinstance(cell, datetime) else None, clock
    return cell if isinstance(cell, date | Fault) else _NOT_A_DATE, None


@lru_cache(2**17)
def _clock(text: str) -> Clock | Fault:
    if not (parts := _CLOCK.fullmatch(text)):
        return _NOT_A_TIME
    hour, minute, second, east_hours, east_minutes = (int(parts[n] or 0) for n in (1, 2, 3, 7, 8))
    if half := parts[4]:
        if hour > 12:
            return _NOT_A_TIME
        hour = hour % 12 + 12 * (half in "pP")
    seconds = hour * 3600 + minute * 60 + second
    if minute > 59 or second > 59 or hour >= 48 or east_hours > 14:
        return _NOT_A_TIME
    offset = (east_hours * 3600 + east_minutes * 60) * (-1 if parts[6] == "-" else 1)
    return Clock(seconds, offset if parts[5] or parts[6] else None)


def _read_days(texts: list[str], dates: Dates) -> tuple[list[date | Fault], str]:
    """The day that each text is, and a question if the column does not settle their order."""
    orders = [dates.order] if dates.order else list(ORDERS)
    readings = {order: [_day(text, order, dates.last_year) for text in texts] for order in orders}
    if dates.order:
        return readings[dates.order], ""
    # Most dates with a short year could be year-first, but few are. It is a rival only where it gives dates
    # that are all past, and yet more recent than the others give.
    year_first = readings.pop("ymd")
    order, rivals = settle(readings)
    days = readings[order]
    real = [day for day in year_first if isinstance(day, date) and day <= dates.today]
    past = [day for day in days if isinstance(day, date) and day <= dates.today]
    readable = sum(not isinstance(day, Fault) for day in days)  # The rest may be a footer.
    if len(real) == len(past) == readable > 0 and min(real) > min(past):
        readings["ymd"] = year_first
        rivals.append("ymd")
    asked = ""
    for index, day in enumerate(days):
        others = {way: found[index] for way, found in readings.items() if isinstance(found[index], date)}
        if isinstance(day, Fault) and others:
            days[index] = Fault(
                f"is {ORDERS[min(others)]}, but other dates in the column are {ORDERS[order]}"
            )
        elif not asked and len({others.get(way, day) for way in [order, *rivals]}) > 1:
            ways = [way for way in [order, *rivals] if way in others]
            answers = (answer(f"{others[way]:%d %B %Y}", date_order=way) for way in ways)
            asked = question(f"No date shows which comes first. What day is {texts[index]}?", *answers)
    return days, asked


def _day(text: str, order: str, last_year: int) -> date | Fault:
    plain = re.sub(r"(?<=\d)(st|nd|rd|th|er)\b|\b(of|de)\b", " ", _WEEKDAY.sub("", text.casefold()))
    words = re.findall(r"\d+|[^\W\d_年月日]+", plain)
    if len(words) == 1 and len(words[0]) == 8 and words[0].isdecimal():
        words = [words[0][:4], words[0][4:6], words[0][6:]]
    named = [index for index, word in enumerate(words) if not word.isdecimal()]
    if len(words) != 3 or named not in ([], [0], [1]):
        return _NOT_A_DATE
    if named == [0]:
        order = "mdy"
    elif len(words[0]) == 4:
        order = "ymd"
    elif (named and order == "mdy") or (order == "ymd" and len(words[2]) == 4):
        order = "dmy"
    day, month, year = (words[order.index(letter)] for letter in "dmy")
    if len(year) not in (2, 4) or len(day) > 2 or (named and month not in _months()):
        return _NOT_A_DATE
    full_year = int(year) if len(year) == 4 else last_year - (last_year - int(year)) % 100
    try:
        return date(full_year, _months()[month] if named else int(month), int(day))
    except (ValueError, OverflowError):
        return Fault("is not a day of the calendar" + ("" if named else f", read {ORDERS[order]}"))


@cache
def _months() -> dict[str, int]:
    from babel.dates import get_month_names

    months = {"sept": 9, "mrz": 3}
    for language in LANGUAGES:
        for width in ("wide", "abbreviated"):
            names = get_month_names(width, locale=language)
            months |= {name.casefold().rstrip("."): number for number, name in names.items()}
    return months | {name[:3]: number for name, number in months.items() if not name.startswith("jui")}
