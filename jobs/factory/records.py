"""A plant's records as values: what each may hold, and reading it back. `batch` writes them."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from jobs.factory.kinds import Table
from jobs.factory.money import Quantity, checked_quantity
from jobs.factory.plant import Reader
from minutely import UsageError

LONGEST_NAME = 200
# 1901 to 2199: a spreadsheet has no date cell for what is much earlier.
EARLIEST, LATEST = -2_177_452_800, 7_258_118_400


class RecordError(UsageError):
    """One record cannot be stored. The message gives the cause, and the caller adds the place."""


class Production(NamedTuple):
    occurred_at: float  # Unix seconds
    product: str
    quantity: Quantity
    source: str = ""
    external_id: str | None = None  # the row's own id, unique within its source
    fingerprint: str | None = None  # the importer's to choose, and need not be unique
    details: str | None = None  # the row's other cells, as a JSON object of texts by header
    unit: str | None = None


class Incident(NamedTuple):
    occurred_at: float
    type: str
    employee_id: str | None = None
    cost: int | None = None  # minor units; None takes the type's tariff if there is an employee
    source: str = ""
    external_id: str | None = None
    fingerprint: str | None = None
    details: str | None = None
    employee_name: str | None = None  # in place of an id: whom the row names, if that is no known employee


Record = Production | Incident


class Stored(NamedTuple):
    """One version of a record."""

    id: int
    ended_by: int | None  # the batch that voided or corrected it; None while it stands
    record: Record


class Employee(NamedTuple):
    id: str  # the plant's own
    name: str
    birth_date: date | None = None
    age: int | None = None  # in place of a birth date: the age on the day `age_on`
    age_on: date | None = None

    def age_at(self, day: date) -> int | None:
        if born := self.birth_date:
            return day.year - born.year - ((day.month, day.day) < (born.month, born.day))
        if self.age is None or self.age_on is None:
            return self.age
        # The birthday is unknown, so the nearest whole year is the best estimate.
        return self.age + round((day - self.age_on) / timedelta(days=365.25))


def load_employees(db: Reader) -> dict[str, Employee]:
    def day(text: str | None) -> date | None:
        return date.fromisoformat(text) if text else None

    rows = db.query("SELECT id, name, birth_date, age, age_on FROM employees")
    return {row[0]: Employee(row[0], row[1], day(row[2]), row[3], day(row[4])) for row in rows}


def standing(db: Reader, table: Table, condition: str, *params: object) -> Iterator[Stored]:
    """The records that stand and meet a condition, in the order of time."""
    return _stored(db, table, "NULL", f"{table} WHERE {condition} ORDER BY occurred_at, id", params)


def ended(db: Reader, table: Table, condition: str, *params: object) -> Iterator[Stored]:
    """The voided and corrected versions that meet a condition, in the order of their ids."""
    history = f"{table}_history AS version WHERE {condition} ORDER BY id"
    return _stored(db, table, "ended_batch", history, params)


def voided(db: Reader, table: Table, condition: str, *params: object) -> Iterator[Stored]:
    """The records that are voided now and meet a condition, each in its last version."""
    last = f"""ending = 'voided' AND NOT EXISTS (SELECT 1 FROM {table} WHERE id = version.id)
        AND ended_batch = (SELECT max(ended_batch) FROM {table}_history WHERE id = version.id)"""
    return ended(db, table, f"{condition} AND {last}", *params)


def with_ids(db: Reader, table: Table, source: str, ids: list[str]) -> Iterator[Stored]:
    """For each of a source's own ids, the record that stands, or else the last one that was voided."""
    for start in range(0, len(ids), 900):  # SQLite 3.26 takes 999 parameters.
        some = ids[start : start + 900]
        condition = f"source = ? AND external_id IN ({', '.join('?' * len(some))})"
        found = (each for find in (voided, standing) for each in find(db, table, condition, source, *some))
        yield from {each.record.external_id: each for each in found}.values()


def _stored(db: Reader, table: Table, end: str, rest: str, params: Sequence[object]) -> Iterator[Stored]:
    kind = Production if table == "production" else Incident
    rows = db.stream(f"SELECT id, {end}, {', '.join(kind._fields)} FROM {rest}", params)
    return (Stored(record_id, ended_by, kind(*fields)) for record_id, ended_by, *fields in rows)


def check_time(instant: float) -> None:
    if not EARLIEST <= instant < LATEST:
        raise RecordError("The time is not between the years 1901 and 2199.")


@lru_cache(2**14, typed=True)
def stored_quantity(number: Quantity) -> float:
    try:
        quantity = checked_quantity(number)
    except UsageError as error:
        raise RecordError(str(error)) from None
    return quantity if isinstance(quantity, int) else float(quantity)


def checked_name(field: str, name: str) -> str:
    name = name.strip()
    if not name:
        raise RecordError(f"The {field} is empty.")
    if len(name) > LONGEST_NAME:
        raise RecordError(f"The {field} is longer than {LONGEST_NAME} characters.")
    # Neither database can store half a surrogate pair, and PostgreSQL cannot store a NUL.
    if any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in name):
        raise RecordError(f"The {field} {name!r} has a character that is not text.")
    return name
