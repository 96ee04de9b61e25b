"""One record at a time. Each function joins the caller's transaction, if there is one."""

import re
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from jobs.factory import unpaid
from jobs.factory.batch import changing
from jobs.factory.intake.cells import Cell, Fault, shown
from jobs.factory.intake.entries import Entry, read_entries
from jobs.factory.intake.grid import Grid
from jobs.factory.intake.importing import request_for
from jobs.factory.intake.outcome import Imported
from jobs.factory.intake.settings import Reading, source_key
from jobs.factory.intake.staff import read_employees, store_employees
from jobs.factory.intake.valuing import Valuer
from jobs.factory.kinds import Table
from jobs.factory.records import RecordError, standing, with_ids
from jobs.factory.roster import id_key
from minutely import Site, UsageError

When = datetime | date | str | None
Number = int | float | Decimal | str


class Recorded(NamedTuple):
    id: int | str  # the record's number in its table, or the employee's id
    change: Literal["added", "corrected", "already known", "voided"]
    notes: list[str]


def record_production(
    site: Site,
    product: str,
    quantity: Number,
    *,
    unit: str | None = None,
    at: When = None,
    id: str | None = None,
    source: str | None = None,
) -> Recorded:
    """Add production, by default as of now, or correct the record that has this `id`."""
    cells = {"id": id, "time": site.now() if at is None else at, "product": product, "quantity": quantity}
    return _record(site, "production", _grid(cells | {"unit": unit}), source)


def record_incident(
    site: Site,
    type: str,
    *,
    employee: str | None = None,
    cost: Number | None = None,
    at: When = None,
    id: str | None = None,
    source: str | None = None,
) -> Recorded:
    """Add an incident, or correct the one that has this `id`. The cost is like 1250.50."""
    cells = {"id": id, "time": site.now() if at is None else at, "type": type, "employee": employee}
    return _record(site, "incidents", _grid(cells | {"cost": cost}), source)


def record_employee(
    site: Site, id: str, name: str, *, birth_date: date | str | None = None, age: int | str | None = None
) -> Recorded:
    """Add an employee, or change the details of the one who has this `id`."""
    grid = _grid({"id": id, "name": name, "birth_date": birth_date, "age": age})
    employees, outcome = read_employees(grid, Reading(), site.now().date()), Imported("employees", "", 1)
    with site.transaction() as tx, changing(site, tx, "record by hand") as batch:
        store_employees(batch, grid, employees, outcome)
        grid.refuse_if_open()
        own_id = batch.roster.with_id(employees[0].id) or ""
    outcome.revised = batch.revised
    if outcome.known:
        return Recorded(own_id, "already known", [])
    return Recorded(own_id, "added" if outcome.added else "corrected", outcome.consequences())


def void(
    site: Site,
    table: Table,
    *numbers: int,
    id: str | None = None,
    source: str | None = None,
    reason: str = "",
) -> list[Recorded]:
    """Withdraw records, by their numbers in the table or by one's own `id`. No import brings them back."""
    if table not in ("production", "incidents"):
        raise UsageError(f"{table!r} cannot be voided. Choose from: incidents, production.")
    if bool(numbers) == (id is not None) or (numbers and source):
        raise UsageError("Give either the record's number, or its own id and any source.")
    with site.transaction() as tx, changing(site, tx, "void by hand") as batch:
        if id is not None:
            found = with_ids(tx, table, source_key(source), [id_key(shown(str(id)))])
            numbers = tuple(each.id for each in found)
            if not numbers:
                where = f"from source {source!r}" if source else "without a source"
                raise RecordError(f"No record of {table} {where} has the id {id!r}.")
        for number in dict.fromkeys(numbers):
            batch.void(table, number, shown(reason))
    notes = Imported(table, "", 1, revised=batch.revised).consequences()
    return [Recorded(number, "voided", notes) for number in dict.fromkeys(numbers)]


def _grid(values: Mapping[str, object]) -> Grid:
    """One row, to be read as a file's rows are."""
    grid = Grid("Not recorded")
    grid.by_hand = True
    grid.extend([0], {field: [_cell(field, value)] for field, value in values.items()}, [""])
    return grid


def _cell(field: str, value: object) -> Cell:
    is_date = field in ("time", "birth_date")
    if is_date and isinstance(value, str) and re.match(r"\s*\d\d?[-/.]\d\d?[-/.]\d", value):
        return Fault(f"{shown(value)!r} must start with its year. Write it like 2027-01-31")
    if isinstance(value, str | date | float):
        return value
    return "" if value is None else str(value)


def _record(site: Site, table: Table, grid: Grid, source: str | None) -> Recorded:
    entries = read_entries(site, grid, request_for(site, table, Reading(decimal="point"))).good
    grid.refuse_if_open()
    entry, source = entries[0], source_key(source)
    with site.transaction() as tx, changing(site, tx, "record by hand") as batch:
        batch.check_nature()
        valuer = Valuer(batch, table, source, grid)
        found = with_ids(tx, table, source, [entry.id] if entry.id else [])
        known = next((each for each in found if each.ended_by is None), None)
        if valuer.sound(entries) and table == "incidents" and not known:
            _refuse_double(valuer, entry)
        grid.questions.clear()  # Their answers are options of an import.
        grid.refuse_if_open()
        if known is None:
            number = batch.add(valuer.record(entry))
        elif valuer.row_values(entry) == valuer.values(known.record):
            return Recorded(known.id, "already known", [])
        else:
            # It keeps what the last file said of it, so that an export that still says so changes nothing.
            number, old = known.id, known.record
            record = valuer.record(entry)._replace(fingerprint=old.fingerprint, details=old.details)
            batch.correct(number, record, "by hand")
    outcome = Imported(
        table, "", 1, new_names=batch.new_names(table), revised=batch.revised, notes=grid.notes
    )
    if table == "incidents":
        outcome.unpaid = [each.told() for each in unpaid.find_unpaid(site, site) if each.id == number]
    history = ["It is from before factory.since, so it is history and is never paid."] * batch.history
    return Recorded(number, "corrected" if known else "added", history + outcome.consequences())


def _refuse_double(valuer: Valuer, entry: Entry) -> None:
    """An incident that differs only in cost from one that stands is the same, unless ids tell them apart."""
    same_time = "source = ? AND occurred_at = ?"
    for twin in standing(valuer.batch.tx, "incidents", same_time, valuer.source, entry.occurred_at):
        own_id = twin.record.external_id
        if valuer.values(twin.record)[:3] == valuer.row_values(entry)[:3] and not (entry.id and own_id):
            void = f"void the stored one first: tick factory void incidents {twin.id}"
            cure = f"give its id, {own_id}" if own_id else void
            valuer.grid.fault(
                entry.row,
                f"Incident {twin.id} has the same time, type and employee; it would be paid twice. "
                f"If this is a second incident, give it another time. To change the cost, {cure}",
            )
            return
