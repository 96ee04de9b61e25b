"""Which column holds which field."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from jobs.factory.intake.cells import Cell, shown
from jobs.factory.intake.numbers import is_sign
from jobs.factory.intake.settings import FIELDS, Kind
from jobs.factory.money import Currency

_WHEN = {
    "date": "date, day, production date, incident date, date of incident",
    "time": "time, date time, date and time, timestamp, occurred at, incident time, time of incident",
}
_STAFF_NUMBER = "employee id, employee no, employee number, staff id, staff no, staff number, worker id"
# Where a file has several headers of one field, the earliest in its list is taken.
HEADERS: dict[Kind, dict[str, str]] = {
    "employees": {
        "id": f"{_STAFF_NUMBER}, id",
        "name": "name, full name, employee name, employee, worker",
        "birth_date": "birth date, date of birth, dob, born, birthday",
        "age": "age",
    },
    "production": {
        "id": "id, record id",
        **_WHEN,
        "product": "product, product name, item",
        "quantity": "quantity, qty, quantity produced, units",
    },
    "incidents": {
        "id": "id, incident id, incident no, incident number, record id",
        **_WHEN,
        "type": "type, incident type, type of incident, incident",
        "employee": "employee, affected worker, employee name, worker",
        "employee_id": _STAFF_NUMBER,
        "cost": "cost, cost to company, costs",
    },
}
# One field of each group must have a column.
REQUIRED: dict[Kind, list[tuple[str, ...]]] = {
    "employees": [("id",), ("name",), ("birth_date", "age")],
    "production": [("time", "date"), ("product",), ("quantity",)],
    "incidents": [("time", "date"), ("type",)],
}


class Header:
    """A row, read as the header of a table. It is one if nothing is `missing`."""

    def __init__(
        self, row: Sequence[Cell], kind: Kind, chosen: Mapping[str, str], currency: Currency
    ) -> None:
        self.names = [shown(cell) for cell in row]
        self.positions: dict[str, int] = {}
        self.missing: list[str] = []
        self.doubts: list[str] = []
        exact = [_key(name) for name in self.names]
        for field, name in chosen.items():
            # An empty name says that the field has no column.
            if name and not self._take(field, exact, [name]):
                self.missing.append(f"has no column {name!r}, which was given for {field}.")
        for field, names in HEADERS[kind].items():
            if field.removesuffix("_id") not in chosen:
                plain = [_key(_without_unit(name, field, currency)) for name in self.names]
                free = ["" if at in self.positions.values() else key for at, key in enumerate(plain)]
                self._take(field, free, names.split(", "))
        if kind != "employees" and "record" in exact and "source" in exact:
            # One of our own reports. In any other file, a column named Source may mean anything.
            self.positions["source"] = exact.index("source")
        for group in REQUIRED[kind]:
            if not any(field in self.positions or chosen.get(field) for field in group):
                cure = f"Name it with --column {group[0]}=HEADER."
                self.missing.append(f"has no column for {' or '.join(group)}. {cure}")
        self.unused = [
            name for at, name in enumerate(self.names) if name and at not in self.positions.values()
        ]
        if "cost" in FIELDS[kind] and "cost" not in (*self.positions, *chosen):
            # To pass over the costs would pay the tariffs instead.
            self.doubts += [
                f'has {name!r}. If that is the cost in {currency.code}, say --column "cost={name}", '
                "and if not, --column cost= with nothing after it."
                for name in self.unused
                if re.search(r"\b(costs?|amount|compensation)\b", name.casefold().replace("_", " "))
            ][:1]

    def in_utc(self) -> bool:
        names = (self.names[at] for field, at in self.positions.items() if field in _WHEN)
        return any(re.search(r"(?<![a-z])(utc|gmt)(?! ?[+-]|[a-z])", name.casefold()) for name in names)

    def _take(self, field: str, keys: list[str], names: list[str]) -> bool:
        for name in names:
            found = [at for at, key in enumerate(keys) if key and key == _key(name)]
            if len(found) > 1:
                both = " and ".join(repr(self.names[at]) for at in found)
                self.doubts.append(f"has several columns for {field}: {both}. Rename all but one.")
            if found:
                self.positions[field] = found[0]
                return True
        return False


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def _without_unit(name: str, field: str, currency: Currency) -> str:
    """`Quantity (kg)` as `Quantity`. A cost may name no currency but the plant's."""
    if field == "cost":
        words = [word for word in re.findall(r"[^\s()\[\]_]+", name) if not is_sign(word, currency)]
        foreign = any(unicodedata.category(letter) == "Sc" for letter in "".join(words))
        return "" if foreign else " ".join(words)
    return re.sub(r"[(\[].*", "", name)
