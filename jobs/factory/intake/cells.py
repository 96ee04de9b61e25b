"""Cells as a file holds them, and the faults that are found in them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

LONGEST_TEXT = 200
DAY_ZERO = date(1899, 12, 30)  # of a spreadsheet's serial dates


class Fault(NamedTuple):
    """Stands for a value that could not be read. `cause` goes on from the value: "is not a date"."""

    cause: str


# An empty cell is "". A CSV file holds only text.
Cell = str | int | float | date | datetime | time | timedelta | Fault
Progress = Callable[[float], None]


class Merge(NamedTuple):
    """A merged cell, by its first column and its first and last lines."""

    column: int
    top: int
    bottom: int


class Sheet(NamedTuple):
    name: str
    rows: Callable[[], Iterator[tuple[int, list[Cell]]]]  # from the top on each call, with line numbers
    separator: str = ""  # of a CSV file
    hidden: bool = False
    day_zero: date = DAY_ZERO
    merges: Callable[[], list[Merge]] = list
    signs: Mapping[int, set[str]] = {}  # the currencies and units in each column's formats


_UNCALCULATED = Fault("is a formula with no stored result. Open the workbook in a spreadsheet and save it")
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_BLANK = re.compile("[\\s\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]+")
_ERROR_VALUE = re.compile(r"#(N/A|NV|[A-Z/0]+[!?]|#+)")
_DITTOS = {'"', "''", '-"-', "\u201d", "\u3003", "ditto", "Ditto", "dto."}
_CUT_NUMBER = re.compile(r"\d[.,]\d+E\+\d\d")


def shown(cell: Cell) -> str:
    """The cell as one line of text, with single spaces."""
    if isinstance(cell, str):
        if not (cell.isascii() and cell.isprintable()):
            cell = _BLANK.sub(" ", unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)))
        return " ".join(cell.split())
    if isinstance(cell, float):
        return f"{cell:.15g}".upper()
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(cell) if isinstance(cell, int | date | time | timedelta) else ""


def is_empty(cell: Cell) -> bool:
    return isinstance(cell, str) and not shown(cell)


def checked_cell(value: object) -> Cell:
    """A value from a file as a cell. Anything else is python-calamine's form of an error value."""
    if isinstance(value, Cell):
        return value
    error = getattr(value, "value", value)
    return _UNCALCULATED if error in ("#GETTING_DATA", "#DATA!") else Fault(f"holds the error {error}")


def label(cell: Cell) -> str | Fault:
    """A name or an id."""
    if isinstance(cell, Fault):
        return cell
    text = shown(cell)
    if len(text) > LONGEST_TEXT:
        return Fault(f"is longer than {LONGEST_TEXT} characters")
    if text.startswith("#") and _ERROR_VALUE.fullmatch(text):
        return Fault("is a spreadsheet's error value")
    if text in _DITTOS:
        return Fault("is a ditto mark. Write the value out")
    if "E+" in text and _CUT_NUMBER.fullmatch(text):
        return Fault("has lost digits in a spreadsheet. Widen the column, or format it as text")
    return text


class Settled(NamedTuple):
    way: str
    rivals: list[str]  # other ways that read as much of the column, but differently


def settle(readings: Mapping[str, Iterable[object]]) -> Settled:
    """Of several ways to read one column's distinct values, the one that leaves the fewest faults."""
    values = {way: [None if isinstance(v, Fault) else v for v in found] for way, found in readings.items()}
    faults = {way: found.count(None) for way, found in values.items()}
    best = min(faults, key=faults.__getitem__)

    def differs(way: str) -> bool:
        pairs = zip(values[best], values[way], strict=True)
        return any(one != other for one, other in pairs if one is not None and other is not None)

    return Settled(best, [way for way in values if faults[way] == faults[best] and differs(way)])
