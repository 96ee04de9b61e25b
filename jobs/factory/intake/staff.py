"""Employees: reading a list of them, and finding the one that an incident names."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date

from jobs.factory.intake.cells import Cell, Fault, Refused, shown
from jobs.factory.intake.dates import Dates, Stamp, read_stamps
from jobs.factory.intake.entries import checked, id_key, labels
from jobs.factory.intake.grid import Grid
from jobs.factory.intake.outcome import Imported
from jobs.factory.intake.settings import Reading
from jobs.factory.plant import Reader
from jobs.factory.records import Batch, Employee, RecordError, load_employees

YOUNGEST, OLDEST = 10, 110


def _key(text: str) -> str:
    return id_key(unicodedata.normalize("NFKC", shown(text)).casefold())


class Roster:
    def __init__(self, employees: Iterable[Employee]) -> None:
        self._by_id: dict[str, Employee] = {}
        self._by_name: dict[str, list[Employee]] = {}
        for employee in employees:
            self._by_id[_key(employee.id)] = employee
            self._by_name.setdefault(_key(employee.name), []).append(employee)

    def with_id(self, text: str) -> Employee | None:
        return self._by_id.get(_key(text))

    def find(self, text: str, also_named: Cell = "") -> str:
        """The id of the one employee with this id or name. A name beside an id must not be another's."""
        found = [employee] if (employee := self.with_id(text)) else self._by_name.get(_key(text), [])
        if not found:
            raise RecordError(
                f"No employee has the id or name {text!r}. Correct it, or import the employees first."
            )
        if len(found) > 1:
            ids = ", ".join(sorted(employee.id for employee in found))
            raise RecordError(f"{len(found)} employees are named {text!r}. Give the id of one: {ids}.")
        if found[0] not in self._by_name.get(_key(shown(also_named)), found):
            raise RecordError(f"Employee {found[0].id} is {found[0].name}, not {shown(also_named)}.")
        return found[0].id


def check_none_passed_over(grid: Grid, reading: Reading, db: Reader) -> None:
    """Incidents whose employees stand under an unknown header would be imported and never paid."""
    if {"employee", "employee_id"} & {*grid.columns, *reading.columns}:
        return
    staff = {_key(text) for each in load_employees(db).values() for text in (each.id, each.name)}
    for name, values in grid.passed_over.items():
        if any(_key(value) in staff for value in values if not value.isdecimal()):
            cure = f'say --column "employee={name}", and if not, --column employee= with nothing after it'
            raise Refused(
                grid.name, f"the column {name!r} names employees. If they are the affected ones, {cure}."
            )


def read_employees(grid: Grid, reading: Reading, today: date) -> dict[int, Employee]:
    """The good rows, by index. The others are left as faults in the grid."""
    dates = Dates(today, today.year, reading.date_order, grid.sheet.day_zero)
    stamps = read_stamps(grid.column("birth_date"), dates)
    columns = (
        labels(grid, "id", required=True),
        labels(grid, "name", required=True),
        checked(grid, "birth_date", {cell: _birth_date(stamp, today) for cell, stamp in stamps.items()}),
        checked(grid, "age", {cell: _age(cell) for cell in set(grid.column("age"))}),
    )
    grid.notes += [f"Left out as totals: line {line}." for line, _ in grid.totals[:10]]
    return {
        row: Employee(own_id, name, born) if born or age is None else Employee(own_id, name, None, age, today)
        for row, (own_id, name, born, age) in enumerate(zip(*columns, strict=True))
        if own_id and name and row not in grid.faults
    }


def _birth_date(stamp: Stamp | Fault, today: date) -> date | Fault | None:
    if isinstance(stamp, Fault):
        return stamp
    if (day := stamp[0]) is None:
        return Fault("is not a whole date. Write it like 1985-03-14") if stamp[1] else None
    return (
        day
        if YOUNGEST <= today.year - day.year <= OLDEST
        else Fault(f"gives no age from {YOUNGEST} to {OLDEST}")
    )


def _age(cell: Cell) -> int | Fault | None:
    if isinstance(cell, Fault) or not shown(cell):
        return cell if isinstance(cell, Fault) else None
    years = re.fullmatch(r"(\d{1,3})([.,]0*)?( ?years?)?", shown(cell))
    if years and YOUNGEST <= int(years[1]) <= OLDEST:
        return int(years[1])
    return Fault(f"is not a whole number from {YOUNGEST} to {OLDEST}")


def store_employees(batch: Batch, grid: Grid, employees: dict[int, Employee], outcome: Imported) -> None:
    roster = Roster(batch.employees.values())
    first_rows: dict[str, int] = {}
    for row, employee in employees.items():
        first = first_rows.setdefault(_key(employee.id), row)
        if employee[1:] != employees[first][1:]:
            grid.fault(row, f"is also on {grid.place(first)}, with other details", "id")
        elif row == first:
            try:
                added, changed = batch.save_employees([_merged(employee, roster.with_id(employee.id))])
            except RecordError as error:
                grid.fault(row, str(error))
                continue
            outcome.added += added
            outcome.corrected += changed


def _merged(new: Employee, old: Employee | None) -> Employee:
    """An empty cell erases nothing, an age replaces no birth date, and an old list makes nobody younger."""
    if old is None:
        return new
    if new.birth_date or not (old.birth_date or new.age in (None, old.age)):
        return new._replace(id=old.id)
    return old._replace(name=new.name)
