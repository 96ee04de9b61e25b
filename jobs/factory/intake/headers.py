"""Which column holds which field, by the headers alone. `doubts` asks about what they leave open."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from jobs.factory.intake.cells import Cell, shown
from jobs.factory.intake.dates import is_date
from jobs.factory.intake.numbers import is_sign
from jobs.factory.intake.settings import Kind, Reading
from jobs.factory.intake.shifts import Shifts
from jobs.factory.money import Currency
from jobs.factory.roster import Roster
from jobs.factory.units import known_unit

_WHEN = {
    "date": "date, production date, production day, shift date, incident date, date of incident, day",
    "time": "time, date time, date and time, timestamp, occurred at, incident time, time of incident",
    "shift": "shift, shift name, shift no, shift number",
}
_STATUS = "status, state, booking status, cancelled, canceled, void, voided, deleted"
_NAMES = {"first_name": "first name, given name, forename", "last_name": "last name, surname, family name"}
_STAFF_NUMBER = "employee id, employee no, employee number, staff id, staff no, staff number, worker id"
# Where a file has several headers of one field, the earliest in its list is taken.
HEADERS: dict[Kind, dict[str, str]] = {
    "employees": {
        "id": f"{_STAFF_NUMBER}, id",
        "name": "full name, name, employee name, employee, worker",
        **_NAMES,
        "birth_date": "birth date, date of birth, dob, born, birthday",
        "age": "age",
    },
    "production": {
        "id": "id, record id",
        **_WHEN,
        "product": "product, product name, item",
        "quantity": "quantity, qty, quantity produced, qty produced, units",
        "unit": "unit, uom, unit of measure, units",
        "status": _STATUS,
    },
    "incidents": {
        "id": "id, incident id, incident no, incident number, record id",
        **_WHEN,
        "type": "type, incident type, type of incident, incident",
        "employee": "employee, affected worker, employee name, worker",
        "employee_id": _STAFF_NUMBER,
        **_NAMES,
        "cost": "cost, cost to company, costs",
        "status": _STATUS,
    },
}
# One field of each group must be given.
REQUIRED: dict[Kind, list[tuple[str, ...]]] = {
    "employees": [("id",), ("name", "last_name")],
    "production": [("date", "time"), ("product",), ("quantity",)],
    "incidents": [("date", "time"), ("type",)],
}
_BRACKETS = re.compile(r"[(\[].*")
_SIZE = re.compile(r"\d [^(\[ ]+$|(?<!\bin) [A-Z]$")
# Beside a date or a time, these change nothing or are understood.
_SPELLING = re.compile(r"[(\[](utc|gmt|local( time)?|24 ?h|[dmyhs]{1,4}([ ./:-][dmyhs]{1,4})+)[)\]]", re.I)


class Request(NamedTuple):
    """What is to be read, and what the plant knows that bears on it."""

    kind: Kind
    reading: Reading
    currency: Currency
    shifts: Shifts
    roster: Roster


class Header:
    """A row, read as the header of a table. It is one if it `is_whole`."""

    def __init__(self, line: int, row: Sequence[Cell], request: Request) -> None:
        kind, reading = request.kind, request.reading
        self.line, self.cells, self.names = line, row, [shown(cell) for cell in row]
        self.positions: dict[str, int] = {}
        self.rivals: dict[str, list[int]] = {}  # of fields that several columns claim
        self.absent: list[str] = []  # fields whose chosen column is not here
        exact = [key(name) for name in self.names]
        # An empty name says that the field has no column.
        for field, name in reading.columns.items():
            if name and not self._take(field, exact, [name]):
                self.absent.append(field)
        # A column that is named for several sheets may be under its usual header in some of them.
        self.chosen = reading.columns.keys() - (self.absent if reading.all_sheets else ())
        for field, names in HEADERS[kind].items():
            if field.removesuffix("_id") not in self.chosen:
                plain = [key(_plain(name, field, request)) for name in self.names]
                free = ["" if at in self.positions.values() else text for at, text in enumerate(plain)]
                self._take(field, free, names.split(", "))
        self.absent = [field for field in self.absent if field not in self.positions]
        # In one of our own reports, Source is the source. In any other file it may mean anything.
        self.is_report = kind != "employees" and "record" in exact and exact[:1] == ["time"]
        if self.is_report and "source" in exact:
            self.positions["source"] = exact.index("source")
        self.wide = reading.wide or self._wide_by_shift(request)
        given = {*self.positions, *reading.set, *self.absent, *([self.wide, "quantity"] if self.wide else [])}
        self.missing = [group[0] for group in REQUIRED[kind] if given.isdisjoint(group)]
        dates = sum(map(is_date, row))
        self.is_data = dates > 0 and self.wide != "date" and not (self.positions and dates > 1)

    @property
    def is_whole(self) -> bool:
        return bool(self.positions) and not (self.missing or self.absent or self.is_data)

    @property
    def likeness(self) -> tuple[bool, int, int, int]:
        """A rank: of several rows, the greatest is the most like a header."""
        known, named = len(self.positions), sum(map(bool, self.names))
        return not self.is_data, known if known > 1 else 0, min(3, named), known

    def unused(self) -> list[int]:
        return [at for at, name in enumerate(self.names) if name and at not in self.positions.values()]

    def in_utc(self) -> bool:
        names = (self.names[at] for field, at in self.positions.items() if field in ("date", "time"))
        return any(re.search(r"(?<![a-z])(utc|gmt)(?! ?[+-]|[a-z])", name.casefold()) for name in names)

    def split(self, at: int) -> tuple[str, str]:
        """A column's name and its unit. The size in a product's name, such as `Jam 500 g`, is no unit."""
        name = self.names[at]
        return (name, "") if self.wide == "product" and _SIZE.search(name) else split_unit(name)

    def shift_columns(self, shifts: Shifts) -> list[int]:
        names = {at: split_unit(self.names[at])[0] for at in self.unused()}
        return [at for at, name in names.items() if not name.isdecimal() and shifts.find(name) is not None]

    def _wide_by_shift(self, request: Request) -> str | None:
        if request.kind != "production" or "shift" in self.positions or "quantity" in self.chosen:
            return None
        return "shift" if len(self.shift_columns(request.shifts)) > ("quantity" in self.positions) else None

    def _take(self, field: str, keys: list[str], names: list[str]) -> bool:
        """Give a field the column whose key is the earliest of `names`. Returns whether there is one."""
        claims = [[at for at, text in enumerate(keys) if text and text == key(name)] for name in names]
        if not (found := next(filter(None, claims), None)):
            return False
        self.positions[field] = found[0]
        # Of two quantities neither is the evident one. Units, beside a quantity, is its unit.
        if field == "quantity":
            found = [at for claim in claims[:-1] for at in claim] or found
        if len(found) > 1:
            self.rivals[field] = found
        return True


def key(name: str) -> str:
    """A header without its case and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def without_brackets(name: str) -> str:
    return _BRACKETS.sub("", name)


def split_unit(name: str) -> tuple[str, str]:
    """`Quantity (kg)` or `Quantity in kg` as `Quantity` and `kg`. Other text in brackets stays."""
    parts = re.fullmatch(r"(.+?) ?([(\[][^(\[]*[)\]])", name) or re.fullmatch(
        r"(.+?)[ _/,]+(?:in )?(\w+\.?)", name
    )
    return (parts[1], unit) if parts and (unit := known_unit(parts[2])) else (name, "")


def _plain(name: str, field: str, request: Request) -> str:
    """A header without what leaves its meaning as it is. A cost may name no currency but the plant's."""
    if field == "cost":
        words = [word for word in re.findall(r"[^\s()\[\]_]+", name) if not is_sign(word, request.currency)]
        foreign = any(unicodedata.category(letter) == "Sc" for letter in "".join(words))
        return "" if foreign else " ".join(words)
    if field == "quantity":
        return split_unit(name)[0]
    return without_brackets(name) if request.kind == "employees" else _SPELLING.sub("", name)
