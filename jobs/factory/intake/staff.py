"""Reading a list of employees, and storing it."""

import re
from datetime import date

from jobs.factory.batch import Batch
from jobs.factory.intake.cells import Cell, Fault, shown
from jobs.factory.intake.dates import Dates, Stamp, read_stamps
from jobs.factory.intake.grid import Grid
from jobs.factory.intake.outcome import Imported
from jobs.factory.intake.settings import Reading
from jobs.factory.intake.totals import total_words
from jobs.factory.records import Employee, RecordError
from jobs.factory.roster import id_key
from jobs.factory.settings import folded

YOUNGEST, OLDEST = 10, 110


def read_employees(grid: Grid, reading: Reading, today: date) -> dict[int, Employee]:
    """The good rows, by index. The others are left as faults in the grid."""
    stamps, asked = read_stamps(
        grid.column("birth_date"), Dates(today, today.year, reading.date_order, grid.day_zero)
    )
    grid.ask(asked)
    if "first_name" in grid.columns or "last_name" in grid.columns:
        columns = (map(shown, grid.column(field)) for field in ("first_name", "name", "last_name"))
        grid.columns["name"] = [_whole_name(*names) for names in zip(*columns, strict=True)]
    rows = zip(map(shown, grid.column("id")), map(shown, grid.column("name")), strict=True)
    for row, (first, second) in enumerate(() if grid.by_hand else rows):
        is_total = total_words([first or second]) and not (first and second[:1].isalpha())
        if is_total or (" " in first and not second):
            grid.left_out[row] = "notes"
            grid.notes.append(f"Left out as a total or a note: {grid.place(row)}.")
    values = (
        grid.labels("id", required=True),
        grid.labels("name", required=True),
        grid.checked("birth_date", {cell: _birth_date(stamp, today) for cell, stamp in stamps.items()}),
        grid.checked("age", {cell: _age(cell) for cell in set(grid.column("age"))}),
    )
    return {
        row: Employee(own_id, name, born) if born or age is None else Employee(own_id, name, None, age, today)
        for row, (own_id, name, born, age) in enumerate(zip(*values, strict=True))
        if own_id and name and row not in grid.faults and row not in grid.left_out
    }


def _whole_name(first: str, name: str, last: str) -> str:
    """Beside only one of a first and a last name, Name is the other, unless it is the whole."""
    if name and set((first or last).split()) <= set(name.replace(",", " ").split()):
        return name
    return " ".join(filter(None, [first, "" if first and last else name, last]))


def _birth_date(stamp: Stamp | Fault, today: date) -> date | Fault | None:
    if isinstance(stamp, Fault):
        return stamp
    if (day := stamp[0]) is None:
        return Fault("is not a whole date. Write it like 1985-03-14") if stamp[1] else None
    is_likely = YOUNGEST <= today.year - day.year <= OLDEST
    return day if is_likely else Fault(f"gives no age from {YOUNGEST} to {OLDEST}")


def _age(cell: Cell) -> int | Fault | None:
    if isinstance(cell, Fault) or not shown(cell):
        return cell if isinstance(cell, Fault) else None
    years = re.fullmatch(r"(\d{1,3})([.,]0*)?( ?years?)?", shown(cell))
    if years and YOUNGEST <= int(years[1]) <= OLDEST:
        return int(years[1])
    return Fault(f"is not a whole number from {YOUNGEST} to {OLDEST}")


def store_employees(batch: Batch, grid: Grid, employees: dict[int, Employee], outcome: Imported) -> None:
    roster = batch.roster
    first_rows: dict[str, int] = {}
    for row, employee in employees.items():
        first = first_rows.setdefault(id_key(folded(employee.id)), row)
        if employee[1:] != employees[first][1:]:
            grid.fault(row, f"is also on {grid.place(first)}, with other details", "id")
        elif row == first:
            old = batch.employees.get(roster.with_id(employee.id) or "")
            try:
                added, changed = batch.save_employees([_merged(employee, old)])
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
