"""The one way to add, correct and void records, and to keep the list of employees.

    with site.transaction() as tx, changing(site, tx, "import of march.csv") as batch:
        batch.add_all([Production(occurred_at, "Food", 1200)])
        batch.correct(17, Incident(occurred_at, "Burn", "E042", cost=4_500_000))
        batch.void("incidents", 18, "entered twice")
    batch.revised, batch.history, batch.new_names("production")

Leaving the block queues one revision for each report that the batch touched. Settled money needs
nothing: the next month end pays the difference. For a dry run, roll the transaction back.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from functools import cached_property
from itertools import chain, islice
from math import inf
from typing import Any

from jobs.factory import unpaid
from jobs.factory.details import picker
from jobs.factory.kinds import KINDS, Table
from jobs.factory.money import MOST_DIGITS, TOO_LARGE
from jobs.factory.plant import lock_plant, since
from jobs.factory.records import (
    Employee,
    Incident,
    Production,
    Record,
    RecordError,
    check_time,
    checked_name,
    load_employees,
    standing,
    stored_quantity,
)
from jobs.factory.roster import Roster
from jobs.factory.seals import seal, seals
from jobs.factory.shapes import named_details
from jobs.factory.spellings import Spellings
from jobs.factory.tables import COLUMNS, EXTRAS, FIELDS, insertion
from minutely import Site, Transaction, UsageError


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
        self.revised: list[str] = []  # on leaving the block: the paths of the reports to be revised
        self._written = {"production": 0, "incidents": 0, "employees": 0}
        self._touched: dict[Table, list[float]] = {"production": [], "incidents": []}
        self._repriced = self._staff_changed = False
        self._spellings: dict[Table, Spellings] = {}

    @cached_property
    def id(self) -> int:
        return self.tx.insert(
            "INSERT INTO batches (made_at, origin) VALUES (?, ?)", (self.site.time(), self._origin)
        )

    @cached_property
    def employees(self) -> dict[str, Employee]:
        return load_employees(self.tx)

    @cached_property
    def roster(self) -> Roster:
        return Roster({employee.id: employee.name for employee in self.employees.values()})

    @property
    def is_empty(self) -> bool:
        return "id" not in vars(self)

    def unit(self, product: str) -> str | None:
        """The product's one unit, if any of its records has given it."""
        row = self.tx.query_one(
            "SELECT unit FROM production WHERE product = ? AND unit IS NOT NULL LIMIT 1",
            (self.spelling("production", product),),
        )
        return None if row is None else str(row[0])

    def check_nature(self) -> None:
        """Refuse real records on a simulated site and the reverse. Every write but a void calls it."""
        if self._simulated != self.settings.simulate:
            nature, other = ("simulated", "") if self.settings.simulate else ("real", " --simulate")
            raise UsageError(
                f"This site's records are {nature}, and simulated and real records never share a site. "
                f"Make another with `tick --site DIR factory init{other}`."
            )

    def spelling(self, table: Table, name: str) -> str:
        """A product or incident type as this site spells it."""
        if table not in self._spellings:
            self._spellings[table] = Spellings(self.tx, self.settings, table)
        return self._spellings[table].of(name)

    def new_names(self, table: Table) -> list[str]:
        """The products or incident types that the site had not seen before."""
        return self._spellings[table].new if table in self._spellings else []

    def values(self, record: Record) -> tuple[Any, ...]:
        """The record as it would be stored, in the order of tables.VALUES. Call it to check one row."""
        check_time(record.occurred_at)
        if isinstance(record, Production):
            quantity = stored_quantity(record.quantity)
            return record.occurred_at, self.spelling("production", record.product), quantity
        kind, cost = self.spelling("incidents", record.type), record.cost
        if cost is not None and not (type(cost) is int and 0 <= cost < TOO_LARGE):
            raise RecordError(f"The cost must be 0 or more, with at most {MOST_DIGITS} digits.")
        named = record.employee_name
        if (employee_id := record.employee_id or (named and self.roster.find(named))) is None:
            return record.occurred_at, kind, None, cost, named, None
        if (employee := self.employees.get(employee_id)) is None:
            raise RecordError(f"There is no employee {employee_id!r}. Import the employees first.")
        cost = self.settings.tariff(kind) if cost is None else cost
        age = employee.age_at(datetime.fromtimestamp(record.occurred_at, self.site.zone).date())
        if age is not None and age < 0:
            raise RecordError(f"The incident is from before {employee.name} was born.")
        return record.occurred_at, kind, employee.id, cost, employee.name, age

    def add_all(self, records: Iterable[Record]) -> int:
        """Add any number of records of one kind, in bounded memory. Returns how many."""
        rest, count = iter(records), 0
        while some := list(islice(rest, 2000)):
            table = _table_of(some[0])
            _insert(self.tx, table, self._new_columns(table, some))
            count += len(some)
        return count

    def add(self, record: Record) -> int:
        """Add one record. Returns its id."""
        table = _table_of(record)
        row = [cell for (cell,) in self._new_columns(table, [record])]
        return self.tx.insert(insertion(table, FIELDS[table]), row)

    def correct(self, record_id: int, record: Record, reason: str = "", *, revise: bool = True) -> None:
        """Replace every field of a record, its source and fingerprint too. It keeps its id.

        `revise` is False for a change that no report shows, unless one names a detail that changes.
        """
        table = _table_of(record)
        row = [cell for (cell,) in self._columns(table, [record])]
        if not revise and (names := named_details(self.site, table)):
            pick = picker(names)
            old = self.tx.query(f"SELECT details FROM {table} WHERE id = ?", (record_id,))
            revise = any(pick(details) != pick(record.details) for (details,) in old)
        was_at = self._retire(table, record_id, "corrected", reason)
        assignments = ", ".join(f"{column} = ?" for column in FIELDS[table])
        self.tx.execute(f"UPDATE {table} SET {assignments} WHERE id = ?", (*row, record_id))
        self._touched[table] += [was_at, record.occurred_at] if revise else []

    def void(self, table: Table, record_id: int, reason: str = "") -> None:
        self._touched[table].append(self._retire(table, record_id, "voided", reason))
        self.tx.execute(f"DELETE FROM {table} WHERE id = ?", (record_id,))

    def restore(self, record_id: int, record: Record) -> None:
        """Bring a voided record back under its id, so that what was paid for it still counts."""
        table = _table_of(record)
        row = [cell for (cell,) in self._new_columns(table, [record])]
        self.tx.execute(insertion(table, [*FIELDS[table], "id"]), (*row, record_id))
        if table == "incidents":
            self.tx.execute(
                "UPDATE incidents SET compensation_id = ? WHERE id = ?", (self._paid_by(record_id), record_id)
            )

    def price_unpaid(self) -> None:
        """Give incidents the employees and tariffs that have become known since they were stored."""
        for record_id, _, incident in list(standing(self.tx, "incidents", unpaid.PENDING)):
            assert isinstance(incident, Incident)
            with suppress(RecordError):  # It is from before this employee's birth, so it stays a problem.
                if self.values(incident)[2:4] != (incident.employee_id, incident.cost):
                    self.correct(record_id, incident, "its employee or tariff became known")
        self._repriced = True

    def save_employees(self, employees: Iterable[Employee]) -> tuple[int, int]:
        """Add employees, or update those whose id is known. Returns how many were added and changed."""
        self.check_nature()
        added = changed = 0
        for employee in employees:
            old = self.employees.get(employee.id)
            if employee == old:
                continue
            checked_name("id", employee.id)
            checked_name("name", employee.name)
            # The audit counts an employee with the batch that added them.
            row = self.tx.query_one("SELECT batch FROM employees WHERE id = ? AND batch > 0", (employee.id,))
            batch = row[0] if row else self.id
            values = [value.isoformat() if isinstance(value, date) else value for value in employee]
            self.tx.execute(
                """INSERT INTO employees (id, name, birth_date, age, age_on, batch, seal)
                VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET name = excluded.name,
                birth_date = excluded.birth_date, age = excluded.age, age_on = excluded.age_on,
                batch = excluded.batch, seal = excluded.seal""",
                (*values, batch, seal(values, batch)),
            )
            self._written["employees"] += row is None
            self.employees[employee.id] = employee
            self._staff_changed = True
            vars(self).pop("roster", None)
            if old:
                self._follow(employee)
            added, changed = added + (old is None), changed + (old is not None)
        return added, changed

    def finish(self) -> None:
        """Note what the batch wrote, bring the unpaid incidents up to date, and queue the revisions."""
        if not self._simulated:
            if self._staff_changed:
                self.price_unpaid()
            if self._repriced or self._touched["incidents"]:
                unpaid.report_unpaid(self.site, self.tx)
        if self.is_empty:
            return
        self.tx.execute(
            "UPDATE batches SET production = ?, incidents = ?, employees = ? WHERE id = ?",
            (*self._written.values(), self.id),
        )
        new = [(table, name) for table, each in self._spellings.items() for name in each.new]
        self.tx.execute_many(insertion("spellings", ["subject", "name"]), new)
        if self._written["incidents"]:
            self.tx.execute(
                """UPDATE plant SET decimals = ?
                WHERE decimals IS NULL AND EXISTS (SELECT 1 FROM incidents WHERE cost IS NOT NULL)""",
                (self.settings.money.decimals,),
            )
        for name, kind in KINDS.items():
            if self._touched[kind.table] and not kind.settles:
                self._queue_revisions(name, sorted(self._touched[kind.table]))

    def _columns(self, table: Table, records: Sequence[Record]) -> list[Sequence[Any]]:
        """What records store, for each of tables.FIELDS. Column by column is twice as fast as row by row."""
        self.check_nature()
        given = dict(zip(records[0]._fields, zip(*records, strict=True), strict=True))
        if table == "incidents":
            values: list[Sequence[Any]] = list(zip(*map(self.values, records), strict=True))
        else:
            check_time(min(given["occurred_at"]))
            check_time(max(given["occurred_at"]))
            names = {product: self.spelling(table, product) for product in dict.fromkeys(given["product"])}
            quantities = list(map(stored_quantity, given["quantity"]))
            values = [given["occurred_at"], list(map(names.get, given["product"])), quantities]
        self._written[table] += len(records)
        extras = [given[name] for name in EXTRAS[table]]
        origin = [given["source"], given["external_id"], given["fingerprint"], [self.id] * len(records)]
        return [*values, *extras, *origin, seals(values, self.id, extras)]

    def _new_columns(self, table: Table, records: Sequence[Record]) -> list[Sequence[Any]]:
        """The same for records that are added, whose instants are noted for the revisions."""
        instants = [record.occurred_at for record in records]
        self.history += sum(instant < self.since for instant in instants) if table == "incidents" else 0
        self._touched[table] += instants
        return self._columns(table, records)

    def _paid_by(self, incident_id: int) -> int | None:
        """The compensation that last began to pay an incident, unless that payment was taken back."""
        row = self.tx.query_one(
            """SELECT compensation_id, reason FROM compensation_items
            WHERE incident_id = ? AND reason <> 'corrected'
            ORDER BY (SELECT report_id FROM compensations WHERE id = compensation_id) DESC,
            reason = 'withdrawn' LIMIT 1""",
            (incident_id,),
        )
        return row[0] if row and row[1] != "withdrawn" else None

    def _retire(self, table: Table, record_id: int, ending: str, reason: str) -> float:
        """Copy a record to its table's history. Returns its instant."""
        known = 0 < record_id < 2**63
        row = known and self.tx.query_one(f"SELECT occurred_at FROM {table} WHERE id = ?", (record_id,))
        if not row:
            voided = known and self.tx.query_one(f"SELECT 1 FROM {table}_history WHERE id = ?", (record_id,))
            state = "has been voided" if voided else "does not exist"
            raise RecordError(f"Record {record_id} of {table} {state}.")
        self.tx.execute(
            f"""INSERT INTO {table}_history (id, {COLUMNS[table]}, ended_batch, ending, reason)
            SELECT id, {COLUMNS[table]}, ?, ?, ? FROM {table} WHERE id = ?""",
            (self.id, ending, reason, record_id),
        )
        return float(row[0])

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


def _table_of(record: Record) -> Table:
    return "production" if isinstance(record, Production) else "incidents"


def _insert(tx: Transaction, table: Table, columns: list[Sequence[Any]]) -> None:
    """Insert many rows to a statement, and without the empty columns, which takes a third of the time."""
    used = {
        name: cells
        for name, cells in zip(FIELDS[table], columns, strict=True)
        if cells.count(None) < len(cells)
    }
    cells = list(chain.from_iterable(zip(*used.values(), strict=True)))
    size = 50 * len(used)  # SQLite 3.26 takes 999 parameters.
    for start in range(0, len(cells), size):
        some = cells[start : start + size]
        tx.execute(insertion(table, list(used), len(some) // len(used)), some)
