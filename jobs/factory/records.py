"""The one way to add, correct and void records, and to keep the list of employees.

    with site.transaction() as tx, changing(site, tx, "import of march.csv") as batch:
        batch.add_production([Production(occurred_at, "Food", 1200)])
        batch.correct(17, Incident(occurred_at, "Burn", "E042", cost=4_500_000))
        batch.void("incidents", 18, "entered twice")
    batch.revised, batch.history, batch.new_names

Leaving the block queues one revision for each report that the batch touched. Settled money needs
nothing: the next month end pays the difference. For a dry run, roll the transaction back.

To learn what is already known, voided and corrected rows too, query the views `production_versions`
and `incidents_versions` by `fingerprint`, by `source` and `external_id`, by `id` or by `occurred_at`.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from functools import cached_property
from itertools import islice
from math import inf
from typing import Any, Literal, NamedTuple
from zlib import crc32

from jobs.factory.money import MOST_DIGITS, Quantity, checked_quantity
from jobs.factory.plant import Reader, lock_plant, since
from jobs.factory.settings import folded
from jobs.factory.tables import COLUMNS, ORIGIN, VALUES
from minutely import Site, Transaction, UsageError

Table = Literal["production", "incidents"]
REPORT_KINDS: dict[Table, str] = {"production": "production", "incidents": "incident"}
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
    fingerprint: str | None = None  # the importer's to choose; indexed, and need not be unique


class Incident(NamedTuple):
    occurred_at: float
    type: str
    employee_id: str | None = None
    cost: int | None = None  # minor units; None takes the type's tariff if there is an employee
    source: str = ""
    external_id: str | None = None
    fingerprint: str | None = None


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


def seal(values: Iterable[Any], batch: int) -> int:
    """A checksum that shows a row changed by hand. It stops slips, and is no defence against forgery."""
    plain = [value if value is None or isinstance(value, str | bytes) else float(value) for value in values]
    return crc32(ascii((batch, plain)).encode())


@contextmanager
def changing(site: Site, tx: Transaction, origin: str, *, simulated: bool = False) -> Iterator["Batch"]:
    """A batch of changes inside `tx`. `origin` says where they came from, for the audit."""
    batch = Batch(site, tx, origin, simulated)
    yield batch
    batch.finish()


class Batch:
    """Changes that are made together. Every method raises RecordError for a record that cannot be stored."""

    def __init__(self, site: Site, tx: Transaction, origin: str, simulated: bool) -> None:
        self.site, self.tx, self._origin, self._simulated = site, tx, origin, simulated
        self.settings = lock_plant(site, tx)
        self.since = since(site, tx)
        self.history = 0  # incidents added from before `since`
        self.new_names: dict[Table, list[str]] = {"production": [], "incidents": []}
        self.revised: list[str] = []  # on leaving the block: the paths of the reports to be revised
        self._written = {"production": 0, "incidents": 0, "employees": 0}
        self._touched: dict[Table, set[float]] = {"production": set(), "incidents": set()}
        self._spellings: dict[Table, dict[str, str]] = {}
        self._unsaved: set[tuple[Table, str]] = set()

    @cached_property
    def id(self) -> int:
        return self.tx.insert(
            "INSERT INTO batches (made_at, origin) VALUES (?, ?)", (self.site.time(), self._origin)
        )

    @cached_property
    def employees(self) -> dict[str, Employee]:
        return load_employees(self.tx)

    def check_nature(self) -> None:
        """Refuse real records on a simulated site and the reverse. Every write but a void calls it."""
        if self._simulated != self.settings.simulate:
            nature, other = ("simulated", "") if self.settings.simulate else ("real", " --simulate")
            raise UsageError(
                f"This site's records are {nature}, and simulated and real records never share a site. "
                f"Make another with `tick --site DIR factory init{other}`."
            )

    def spelling(self, table: Table, name: str) -> str:
        """A product or incident type as this site spells it. One not seen before joins `new_names`."""
        if table not in self._spellings:
            listed = self.settings.products if table == "production" else self.settings.tariffs
            stored = [
                row[0] for row in self.tx.query("SELECT name FROM spellings WHERE subject = ?", (table,))
            ]
            self._spellings[table] = {folded(known): known.strip() for known in (*listed, *stored)}
        if (spelled := self._spellings[table].get(folded(name))) is None:
            spelled = _checked_name("product" if table == "production" else "type", name)
            self._spellings[table][folded(name)] = spelled
            self._unsaved.add((table, spelled))
            self.new_names[table].append(spelled)
        return spelled

    def values(self, record: Production | Incident) -> tuple[Any, ...]:
        """The record as it would be stored, in the order of tables.VALUES. Call it to check one row."""
        if not EARLIEST <= record.occurred_at < LATEST:
            raise RecordError("The time is not between the years 1901 and 2199.")
        if isinstance(record, Production):
            try:
                quantity = checked_quantity(record.quantity)
            except UsageError as error:
                raise RecordError(str(error)) from None
            number = quantity if isinstance(quantity, int) else float(quantity)
            return record.occurred_at, self.spelling("production", record.product), number
        kind, cost = self.spelling("incidents", record.type), record.cost
        if cost is not None and not (type(cost) is int and 0 <= cost < 10**MOST_DIGITS):
            raise RecordError(f"The cost must be 0 or more, with at most {MOST_DIGITS} digits.")
        if record.employee_id is None:
            return record.occurred_at, kind, None, cost, None, None
        if (employee := self.employees.get(record.employee_id)) is None:
            raise RecordError(f"There is no employee {record.employee_id!r}. Import the employees first.")
        if cost is None and (cost := self.settings.tariff(kind)) is None:
            raise RecordError(f"{kind!r} has no tariff. Give a cost, or add it to [factory.tariffs].")
        age = employee.age_at(datetime.fromtimestamp(record.occurred_at, self.site.zone).date())
        if age is not None and age < 0:
            raise RecordError(f"The incident is from before {employee.name} was born.")
        return record.occurred_at, kind, employee.id, cost, employee.name, age

    def add_production(self, records: Iterable[Production]) -> int:
        """Add any number of records, in bounded memory. Returns how many."""
        return self._add("production", records)

    def add_incidents(self, records: Iterable[Incident]) -> int:
        return self._add("incidents", records)

    def add(self, record: Production | Incident) -> int:
        """Add one record. Returns its id."""
        table = _table_of(record)
        return self.tx.insert(_insertion(table), self._new_row(table, record))

    def correct(self, record_id: int, record: Production | Incident, reason: str = "") -> None:
        """Replace every field of a record, its source and fingerprint too. It keeps its id."""
        table = _table_of(record)
        row = self._row(table, record)
        self._retire(table, record_id, "corrected", reason)
        assignments = ", ".join(f"{column} = ?" for column in (*VALUES[table], *ORIGIN))
        self.tx.execute(f"UPDATE {table} SET {assignments} WHERE id = ?", (*row, record_id))

    def void(self, table: Table, record_id: int, reason: str = "") -> None:
        self._retire(table, record_id, "voided", reason)
        self.tx.execute(f"DELETE FROM {table} WHERE id = ?", (record_id,))

    def save_employees(self, employees: Iterable[Employee]) -> tuple[int, int]:
        """Add employees, or update those whose id is known. Returns how many were added and changed."""
        self.check_nature()
        added = changed = 0
        for employee in employees:
            old = self.employees.get(employee.id)
            if employee == old:
                continue
            _checked_name("id", employee.id)
            _checked_name("name", employee.name)
            row = (
                self.tx.query_one("SELECT batch FROM employees WHERE id = ?", (employee.id,)) if old else None
            )
            batch = row[0] if row and row[0] else self.id
            values = [value.isoformat() if isinstance(value, date) else value for value in employee]
            self.tx.execute(
                """INSERT INTO employees (id, name, birth_date, age, age_on, batch, seal)
                VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET name = excluded.name,
                birth_date = excluded.birth_date, age = excluded.age, age_on = excluded.age_on,
                batch = excluded.batch, seal = excluded.seal""",
                (*values, batch, seal(values, batch)),
            )
            self._written["employees"] += not (row and row[0])
            self.employees[employee.id] = employee
            if old:
                self._follow(employee)
            added, changed = added + (old is None), changed + (old is not None)
        return added, changed

    def finish(self) -> None:
        if "id" not in vars(self):
            return
        self.tx.execute(
            "UPDATE batches SET production = ?, incidents = ?, employees = ? WHERE id = ?",
            (*self._written.values(), self.id),
        )
        self.tx.execute_many("INSERT INTO spellings (subject, name) VALUES (?, ?)", sorted(self._unsaved))
        if self._written["incidents"]:
            self.tx.execute(
                """UPDATE plant SET decimals = ?
                WHERE decimals IS NULL AND EXISTS (SELECT 1 FROM incidents WHERE cost IS NOT NULL)""",
                (self.settings.money.decimals,),
            )
        for table, touched in self._touched.items():
            if touched:
                self._queue_revisions(REPORT_KINDS[table], sorted(touched))

    def _row(self, table: Table, record: Production | Incident) -> tuple[Any, ...]:
        self.check_nature()
        values = self.values(record)
        self._written[table] += 1
        self._touched[table].add(record.occurred_at)
        return *values, record.source, record.external_id, record.fingerprint, self.id, seal(values, self.id)

    def _new_row(self, table: Table, record: Production | Incident) -> tuple[Any, ...]:
        self.history += table == "incidents" and record.occurred_at < self.since
        return self._row(table, record)

    def _add(self, table: Table, records: Iterable[Production | Incident]) -> int:
        rest, count = iter(records), 0
        while rows := [self._new_row(table, record) for record in islice(rest, 5000)]:
            self.tx.execute_many(_insertion(table), rows)
            count += len(rows)
        return count

    def _retire(self, table: Table, record_id: int, ending: str, reason: str) -> None:
        known = 0 < record_id < 2**63
        row = known and self.tx.query_one(f"SELECT occurred_at FROM {table} WHERE id = ?", (record_id,))
        if not row:
            voided = known and self.tx.query_one(f"SELECT 1 FROM {table}_history WHERE id = ?", (record_id,))
            state = "has been voided" if voided else "does not exist"
            raise RecordError(f"Record {record_id} of {table} {state}.")
        self._touched[table].add(row[0])
        self.tx.execute(
            f"""INSERT INTO {table}_history (id, {COLUMNS[table]}, ended_batch, ending, reason)
            SELECT id, {COLUMNS[table]}, ?, ?, ? FROM {table} WHERE id = ?""",
            (self.id, ending, reason, record_id),
        )

    def _follow(self, employee: Employee) -> None:
        """Carry an employee's new details into their incidents.

        What was reported under an old name stays so, as after a marriage. A wrong age is corrected
        there only on the evidence of a birth date.
        """
        last = self.tx.query_one("SELECT max(period_end) FROM reports WHERE kind = 'incident'")
        reported_until = last[0] if last and last[0] is not None else -inf
        fields = ", ".join(Incident._fields)
        for record_id, name, age, *rest in self.tx.query(
            f"SELECT id, employee_name, age, {fields} FROM incidents WHERE employee_id = ?", (employee.id,)
        ):
            incident = Incident(*rest)
            *_, new_name, new_age = self.values(incident)
            if incident.occurred_at >= reported_until:
                stale = (name, age) != (new_name, new_age)
            else:
                stale = employee.birth_date is not None and age != new_age
            if stale:
                self.correct(record_id, incident, "the employee's details changed")

    def _queue_revisions(self, kind: str, instants: Sequence[float]) -> None:
        for report_id, start, end, path in self.tx.query(
            """SELECT id, period_start, period_end, path FROM reports
            WHERE kind = ? AND period_end > ? AND period_start <= ? AND revision = 1 ORDER BY period_end""",
            (kind, instants[0], instants[-1]),
        ):
            if bisect_left(instants, start) < bisect_left(instants, end):
                self.tx.enqueue("revise_report", {"report_id": report_id})
                self.revised.append(path)


def _table_of(record: Production | Incident) -> Table:
    return "production" if isinstance(record, Production) else "incidents"


def _insertion(table: Table) -> str:
    marks = ", ".join("?" * (len(VALUES[table]) + len(ORIGIN)))
    return f"INSERT INTO {table} ({COLUMNS[table]}) VALUES ({marks})"


def _checked_name(field: str, name: str) -> str:
    name = name.strip()
    if not name:
        raise RecordError(f"The {field} is empty.")
    if len(name) > LONGEST_NAME:
        raise RecordError(f"The {field} is longer than {LONGEST_NAME} characters.")
    # Neither database can store half a surrogate pair, and PostgreSQL cannot store a NUL.
    if any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in name):
        raise RecordError(f"The {field} {name!r} has a character that is not text.")
    return name
