"""What a cell can hold of a value, how it is shown and how wide that is."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from math import ceil
from typing import Any
from unicodedata import east_asian_width

from jobs.workbook.content import Currency, Kind, Report, Value

Stored = str | int | float | datetime | None

# Excel holds 32,767 UTF-16 units. An emoji takes two, and escaping can double a text.
LONGEST_TEXT = 16_000
# Excel keeps 15 digits, and its calendar is wrong before March 1900.
_TOO_LARGE = 10**15
_FIRST_TIME = datetime(1900, 3, 1)
_MOST_DECIMALS = 6

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Spreadsheets read _x0041_ as "A" unless its first underscore is itself spelt that way.
_LOOKS_ESCAPED = re.compile("_(?=x[0-9A-Fa-f]{4}_)")
_ACCOUNTING = re.compile(r"\* #,##0(?:\.(0+))?")
_FORMATS = {
    "text": "General",
    "time": "yyyy-mm-dd hh:mm",
    "date": "yyyy-mm-dd",
    "number": "0",
    "percent": "0.0%",
    "change": "+0.0%;-0.0%;0.0%",
}


def clean(text: str, longest: int = LONGEST_TEXT) -> str:
    text = _NOT_XML.sub("\ufffd", text[: longest + 1])
    return text if len(text) <= longest else text[: longest - 1] + "…"


def one_line(text: str, longest: int) -> str:
    return clean(" ".join(text.split()), longest)


def escape(text: str) -> str:
    return _LOOKS_ESCAPED.sub("_x005F_", text) if "_x" in text else text


def unescape(text: str) -> str:
    return text.replace("_x005F_", "_")


def stored(value: Value, kind: Kind, report: Report) -> Stored:
    """The value as a cell keeps it. What a number or date cell would falsify is kept as text."""
    if value is None:
        return None
    if isinstance(value, datetime):
        wall = value.astimezone(report.zone) if value.tzinfo else value
        wall = datetime(wall.year, wall.month, wall.day, wall.hour, wall.minute, wall.second)
        return wall if wall >= _FIRST_TIME else wall.isoformat(" ")
    if isinstance(value, date):
        return stored(datetime(value.year, value.month, value.day), kind, report)
    if isinstance(value, str) or kind == "text":
        return clean(str(value)) or None
    number = value if isinstance(value, int) else plain_number(value)
    if abs(number) < _TOO_LARGE:
        return number
    if kind == "money":
        return clean(f"{report.currency.symbol} {Decimal(f'{value}e-{report.currency.decimals}'):,f}")
    return str(value) if kind == "number" else f"{value:,}"


def stored_column(column: Sequence[Value], kind: Kind, report: Report) -> Sequence[Stored]:
    """`stored` for many values. One look at a whole column shows that most need no change."""
    cells: Sequence[Any] = column
    types = set(map(type, cells))
    if types == {str} and all(cells) and max(map(len, cells)) <= LONGEST_TEXT:
        if not _NOT_XML.search("".join(cells)):
            return cells
    elif types == {int} and kind != "text" and max(map(abs, cells)) < _TOO_LARGE:
        return cells
    return [stored(value, kind, report) for value in column]


def plain_number(value: float | Decimal) -> int | float:
    number = float(f"{value:.15g}")
    return int(number) if number.is_integer() else number


def as_stored(report: Report) -> Iterator[tuple[Stored, ...]]:
    kinds = [column.kind for column in report.columns]
    for row in report.rows:
        yield tuple([stored(value, kind, report) for value, kind in zip(row, kinds, strict=True)])


def in_major_units(value: Stored, kind: Kind, currency: Currency) -> Stored:
    if kind == "money" and isinstance(value, int | float):
        return value / 10.0**currency.decimals
    return value


def decimals_needed(values: Iterable[Stored]) -> int:
    most = 0
    for value in values:
        while type(value) is float and most < _MOST_DECIMALS and round(value, most) != value:
            most += 1
    return most


def number_format(kind: Kind, currency: Currency, decimals: int = 0, *, padded: bool = True) -> str:
    """`decimals` is for counts and quantities. Money that is not `padded` keeps its symbol beside it."""
    if kind in _FORMATS:
        return _FORMATS[kind]
    digits = f"#,##0.{'0' * (currency.decimals if kind == 'money' else decimals)}".rstrip(".")
    if kind != "money":
        return digits
    symbol = re.sub(r'["\\;*]', "", one_line(currency.symbol, 20))
    if not padded:
        return f'"{symbol}{" " * symbol[-1:].isalpha()}"{digits}'
    return f'_("{symbol}"* {digits}_);_("{symbol}"* \\({digits}\\);_("{symbol}"* {digits}_);_(@_)'


def money_decimals(cell_format: str) -> int | None:
    """The decimals of an accounting format, or None for any other format."""
    found = _ACCOUNTING.search(cell_format)
    return len(found[1] or "") if found else None


def text_width(text: str) -> float:
    """In widths of a digit, erring on the wide side, since the reader's font is not known."""
    if text.isascii():
        return len(text) * (1.35 if text.isupper() else 1.1)
    return sum(2.2 if east_asian_width(letter) in "WF" else 1.1 + letter.isupper() / 4 for letter in text)


def lines(text: str, room: float) -> int:
    """How many lines the text takes when it is wrapped."""
    return sum(max(1, ceil(text_width(line) / room)) for line in text.split("\n"))


def width(values: Iterable[Stored], kind: Kind, currency: Currency, decimals: int = 0) -> float:
    """The room that the widest of these values needs. Money is in major units."""
    distinct = set(values)
    texts = [value for value in distinct if isinstance(value, str)]
    if any(isinstance(value, datetime) for value in distinct):
        texts.append("2000-01-01" if kind == "date" else "2000-01-01 00:00")
    if sizes := [abs(value) for value in distinct if isinstance(value, int | float)]:
        if kind == "money":
            texts.append(f"{currency.symbol.lower()} ({max(sizes):,.{currency.decimals}f})")
        else:
            texts.append(
                f"-{max(sizes):.1%} " if "%" in _FORMATS.get(kind, "") else f"-{max(sizes):,.{decimals}f}"
            )
    return max(map(text_width, texts), default=0)
