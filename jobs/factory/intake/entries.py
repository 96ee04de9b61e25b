"""The rows of a grid as values: when, what, who and how much. Nothing here reads the database."""

import re
from array import array
from collections import Counter
from datetime import datetime, timedelta
from itertools import compress
from math import inf
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from jobs.factory.intake.cells import Fault, is_empty, label, shown
from jobs.factory.intake.grid import Grid
from jobs.factory.intake.headers import Request
from jobs.factory.intake.moments import Moments
from jobs.factory.intake.numbers import read_numbers
from jobs.factory.intake.selection import FILTERED, NOT_DONE
from jobs.factory.intake.time_doubts import time_doubts
from jobs.factory.intake.totals import Rows, Totals
from jobs.factory.money import Quantity
from jobs.factory.roster import id_key
from jobs.factory.settings import folded
from jobs.factory.units import unit_named
from jobs.factory.wording import counted, listed
from minutely import Site

BLANK, NOTE = "blanks of the form", "notes"


class Entry(Struct, frozen=True, gc=False):  # smaller than a tuple
    """One row of production or one incident."""

    row: int
    id: str
    occurred_at: float
    name: str  # the product or the type
    employee: str  # as written
    number: Quantity | None  # the quantity as written, or the cost in minor units
    unit: str
    fingerprint: str  # what the row says, free of its spelling and of the calendar and tariffs of the day

    @property
    def old_fingerprint(self) -> str:
        """As the first release made it, which knew neither shifts nor units."""
        return self.fingerprint.rsplit("|", 2)[0]


class Days(NamedTuple):
    """The days from a file's first row to its last, as instants.

    `start` and `end` are certain. The others reach further, to the days that it may speak for: timestamps do
    not show whether days begin at midnight or after the night shift, and a blank may have been cleared.
    """

    start: float
    end: float
    earliest: float
    latest: float


class Entries(NamedTuple):
    good: list[Entry]
    days: Days | None
    unreadable: set[float]  # the instants of the faulty rows
    filtered: set[float]  # and of those that --where leaves out


def read_entries(site: Site, grid: Grid, request: Request) -> Entries:
    """The rows that are records. What is wrong with the others, or open, is left in the grid."""
    production = request.kind == "production"
    subject, figure = ("product", "quantity") if production else ("type", "cost")
    currency = None if production else request.currency
    moments = Moments(site, grid, request)
    values, asked = read_numbers(grid.column(figure), currency, request.reading.decimal)
    grid.ask(asked)
    names, numbers = grid.labels(subject, required=True), grid.checked(figure, values)
    del values
    ids, employees, units = _ids(grid), _employees(grid), _units(grid)
    rows = Rows(moments.walls, names, numbers)
    if not grid.by_hand:
        Totals(grid, rows, currency).settle(request.reading.totals)
        _leave_out_blanks(grid, rows, request, figure)
        _note_left_out(grid)
    elif production and numbers[0] is None and not grid.faults:
        grid.fault(0, "is empty", figure)
    kept = bytearray([True]) * len(grid)
    for row in (*grid.left_out, *grid.faults):
        kept[row] = False
    if not grid.by_hand:
        for doubt in time_doubts(moments, array("q", compress(range(len(grid)), kept))):
            grid.ask(doubt)
        if count := moments.repeated:
            grid.notes.append(f"Times in the hour that the clocks repeat were taken as the first: {count}.")
    days = None if moments.is_guess else _days(site, grid, moments, request)
    unreadable = {moments.instants[row] for row in grid.bad_rows()}
    # A long file needs their memory.
    for field in ("date", "time", "shift", "unit", "header_unit", subject, figure):
        grid.columns.pop(field, None)
    fold = {text: folded(text or "") for text in {*names, *(written for written, _ in set(employees))}}
    fingerprints = (
        f"{wall}|{fold[name]}|{fold[who[0]]}|{'' if number is None else number}|{remark}|{unit}"
        for remark, wall, name, who, number, unit in zip(
            moments.remarks, moments.walls, names, employees, numbers, units, strict=True
        )
    )
    columns = range(len(grid)), ids, moments.instants, names, map(itemgetter(1), employees), numbers, units
    good = list(compress(map(Entry, *columns, fingerprints), kept))
    filtered = {moments.instants[row] for row, reason in grid.left_out.items() if reason == FILTERED}
    return Entries(good, days, unreadable, filtered)


def _ids(grid: Grid) -> list[str]:
    return [id_key(text or "") for text in grid.labels("id")] if "id" in grid.columns else [""] * len(grid)


def _employees(grid: Grid) -> list[tuple[str, str]]:
    """For each row, its id or else its name, and all that it says: `Name (id)` if it has both."""
    if "last_name" in grid.columns and "employee" not in grid.columns:
        parts = zip(grid.column("first_name"), grid.columns["last_name"], strict=True)
        grid.columns["employee"] = [f"{shown(first)} {shown(last)}" for first, last in parts]
    if grid.columns.keys().isdisjoint(["employee", "employee_id"]):
        return [("", "")] * len(grid)
    pairs = zip(grid.labels("employee_id"), grid.labels("employee"), strict=True)
    return [
        (own or name or "", f"{name} ({own})" if own and name else own or name or "") for own, name in pairs
    ]


def _units(grid: Grid) -> list[str]:
    """A row's own unit, or else its column's."""
    found = [""] * len(grid)
    for field in ("header_unit", "unit"):
        if field in grid.columns:
            texts = {cell: label(cell) for cell in set(grid.columns[field])}
            named = {
                cell: text if isinstance(text, Fault) else unit_named(text) for cell, text in texts.items()
            }
            found = [own or other for own, other in zip(grid.checked(field, named), found, strict=True)]
    return found


def _leave_out_blanks(grid: Grid, rows: Rows, request: Request, figure: str) -> None:
    """The rows of a form that were not filled in, and lines of text such as a footer."""
    production = request.kind == "production"
    when = grid.column("date" if "date" in grid.columns else "time")
    content = [
        grid.column(field) for field in ("type", "employee", "employee_id", "cost") if field in grid.columns
    ]
    figures = grid.column(figure)
    suspects = set(grid.faults)
    if production and None in rows.numbers:
        suspects.update(row for row, number in enumerate(rows.numbers) if number is None)
    in_footer, below = True, len(grid)
    for row in sorted(suspects - grid.left_out.keys(), reverse=True):
        # A footer is what follows the last record of its sheet.
        between = (other for other in range(row + 1, below) if grid.sheet_of(other) == grid.sheet_of(row))
        in_footer |= below == len(grid) or grid.sheet_of(below) != grid.sheet_of(row)
        in_footer, below = in_footer and all(other in grid.left_out for other in between), row
        text, dated = shown(when[row]), bool(rows.walls[row])
        if not production:
            is_bare = all(is_empty(cells[row]) for cells in content) and not (dated and grid.details[row])
        else:
            is_dash = shown(figures[row]) in ("-", "\u2013", "\u2014")
            is_bare = rows.numbers[row] == 0 or is_dash or is_empty(figures[row])
            is_bare |= in_footer and not dated and bool(text) and shown(figures[row])[:1].isalpha()
        # What starts with a digit is a broken date, but for words in a footer such as `3 rows printed`.
        is_broken = text[:1].isdigit() and not (
            in_footer and re.fullmatch(r"[\d.:/ -]+ [^\W\d][^;|,]*", text)
        )
        if not is_bare or (not dated and (is_broken or isinstance(when[row], Fault))):
            in_footer = False
        elif not dated and not text.isdecimal() and request.shifts.find(text) is not None:
            grid.faults[row] = [f"{text!r} is a shift, which needs a column of its own."]
        elif production and not in_footer and _heads_other_figures(text):
            grid.faults[row] = [f"The rows under {text!r} may not be output. Delete them, or else this line."]
        else:
            grid.left_out[row] = BLANK if dated or not text else NOTE


def _heads_other_figures(text: str) -> bool:
    """Whether a line is a heading such as `Scrap:` or `Plan for October`."""
    words = text.split()
    return len(words) < 4 and any(NOT_DONE.fullmatch(word.strip(":")) for word in words)


def _note_left_out(grid: Grid) -> None:
    for reason, count in Counter(grid.left_out.values()).items():
        lines = sorted({grid.lines[row] for row, why in grid.left_out.items() if why == reason})
        many = counted(count, "cell" if grid.wide else "row")
        grid.notes.append(f"Left out as {reason}: {many} (line {listed(list(map(str, lines)), 10)}).")


def _days(site: Site, grid: Grid, moments: Moments, request: Request) -> Days | None:
    """The days that the file speaks for, which include those of rows that --where leaves out."""
    instants, shifts = moments.instants, request.shifts
    if others := [row for row, reason in grid.left_out.items() if reason != FILTERED]:
        instants = instants.copy()
        for row in others:
            instants[row] = 0
    if (first := min(filter(None, instants), default=inf)) == inf:
        return None
    last = max(instants)
    start, end = shifts.day_start(shifts.day_of(first)), shifts.day_start(shifts.day_of(last) + timedelta(1))
    earliest, latest = start, end
    if not moments.by_day[instants.index(first)]:
        earliest = shifts.midnight(datetime.fromtimestamp(first, site.zone).date())
    if not moments.by_day[instants.index(last)]:
        latest = shifts.midnight(datetime.fromtimestamp(last, site.zone).date() + timedelta(1))
    start, end = max(start, earliest), min(end, latest)
    for blank in {moments.instants[row] for row, reason in grid.left_out.items() if reason == BLANK} - {0}:
        earliest, latest = min(earliest, blank), max(latest, blank + 1)
    return Days(start, end, earliest, latest)
