"""The rows of a grid as values: when, what, who and how much. Nothing here reads the database."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import chain
from typing import NamedTuple, TypeVar

from jobs.factory.intake.cells import Cell, Fault, label, shown
from jobs.factory.intake.dates import Clock, Dates, Stamp, read_stamps
from jobs.factory.intake.grid import TOTAL, Grid
from jobs.factory.intake.numbers import read_numbers
from jobs.factory.intake.settings import Reading
from jobs.factory.money import Currency, Quantity, exact
from jobs.factory.plant import settings_of
from jobs.factory.records import Table
from jobs.factory.settings import folded
from minutely import DAY, MINUTE, Site

T = TypeVar("T")

# The clocks of a plant's machines never quite agree.
CLOCK_SKEW = 5 * MINUTE
FIRST_DAY = date(1970, 1, 2)


class Entry(NamedTuple):
    """One row of production or one incident."""

    row: int
    id: str
    occurred_at: float
    name: str  # the product or the type
    employee: str  # as written
    number: Quantity | None  # the quantity, or the cost in minor units
    fingerprint: str  # what the row says, free of its spelling and of the calendar and tariffs of the day


def id_key(text: str) -> str:
    """A spreadsheet turns 007 into 7, so they are one id."""
    return text.lstrip("0") or "0" if text.isdecimal() else text


def checked(
    grid: Grid, field: str, values: Mapping[Cell, T | Fault], *, required: bool = False
) -> list[T | None]:
    """A column's values, with None, and a fault in the grid, for each that is bad."""
    cells = grid.column(field)
    causes = {cell: value.cause for cell, value in values.items() if isinstance(value, Fault)}
    if required:
        causes |= {cell: "is empty" for cell, value in values.items() if value is None or value == ""}
    if causes:
        for index, cell in enumerate(cells):
            if cell in causes:
                grid.fault(index, causes[cell], field)
    return [None if isinstance(value, Fault) else value for value in map(values.get, cells)]


def labels(grid: Grid, field: str, *, required: bool = False) -> list[str | None]:
    values = {cell: label(cell) for cell in set(grid.column(field))}
    return checked(grid, field, values, required=required)


def read_entries(site: Site, grid: Grid, table: Table, reading: Reading) -> list[Entry]:
    """The good rows. The others are left as faults in the grid."""
    production = table == "production"
    subject, field = ("product", "quantity") if production else ("type", "cost")
    currency = None if production else settings_of(site).money
    values, note = read_numbers(
        grid.column(field), currency, reading.decimal, grid.sheet.separator, site.config.timezone
    )
    grid.notes += [note] if note else []
    if not grid.faults:
        grid.take_as_totals(_sums(grid, subject, map(values.get, grid.column(field))), field)
    instants, walls = _moments(site, grid, reading)
    names = labels(grid, subject, required=True)
    numbers = checked(grid, field, values, required=production)
    _note_totals(grid, numbers, currency)
    ids, staff_ids, staff_names = (labels(grid, name) for name in ("id", "employee_id", "employee"))
    fold, entries = cache(folded), []
    for row, (name, number) in enumerate(zip(names, numbers, strict=True)):
        if name and row not in grid.faults:
            own_id, employee = id_key(ids[row] or ""), staff_ids[row] or staff_names[row] or ""
            fingerprint = f"{walls[row]}|{fold(name)}|{fold(employee)}|{'' if number is None else number}"
            entries.append(Entry(row, own_id, instants[row], name, employee, number, fingerprint))
    return entries


def _sums(grid: Grid, subject: str, numbers: Iterable[object]) -> list[int]:
    """Rows that only their figure shows to be totals: a dated one named Total, or a last one that is bare."""
    names = grid.column(subject)
    marked = {cell for cell in set(names) if TOTAL.fullmatch(shown(cell))}
    others = (grid.columns[field] for field in grid.columns.keys() - {"quantity", "cost"})
    bare = len(grid) - 1 if len(grid) and not any(shown(cells[-1]) for cells in others) else None
    found: list[int] = []
    whole: Quantity = 0
    part: Quantity = 0
    for row, number in enumerate(numbers if marked or bare else ()):
        if row and (names[row] in marked or row == bare) and number in (whole, part):
            found.append(row)
            part = 0
        elif isinstance(number, int | Decimal):
            whole, part = whole + number, part + number
    return found


def _note_totals(grid: Grid, numbers: list[Quantity | None], currency: Currency | None) -> None:
    if grid.totals:
        lines = ", ".join(str(line) for line, _ in grid.totals[:10]) + ", ..." * (len(grid.totals) > 10)
        grid.notes.append(f"Left out as totals: line {lines}.")
    if len(grid.totals) == 1 and not grid.faults and (foot := grid.totals[0][1]):
        total = exact(sum(filter(None, numbers)))
        either = (read_numbers([foot], currency, way).values[foot] for way in ("point", "comma"))
        if shown(foot) and total not in either:
            spelt = currency.spell(int(total)) if currency else f"{total:,}"
            grid.notes.append(f"The file's own total is {shown(foot)}, but its rows add up to {spelt}.")


def _moments(site: Site, grid: Grid, reading: Reading) -> tuple[Sequence[float], Sequence[int]]:
    """Each row's instant, and its wall time as written, in seconds. The cells are then let go."""
    fields = [field for field in ("date", "time") if field in grid.columns]
    dates = Dates(site.now().date(), 2069, reading.date_order, grid.sheet.day_zero)
    stamps = read_stamps(chain.from_iterable(grid.columns[field] for field in fields), dates)
    columns = [checked(grid, field, stamps) for field in fields]
    nothing: list[Stamp | None] = [(None, None)] * len(grid)
    plant, instants, walls = _PlantTime(site, grid.in_utc), array("d"), array("q")
    for row, (first, second) in enumerate(zip(columns[0], (*columns, nothing)[1], strict=True)):
        moment = plant.moment(first, second) if first and second else (0, 0)
        if isinstance(moment, Fault):
            grid.fault(row, moment.cause, fields[-1] if moment in _ABOUT_THE_TIME else fields[0])
            moment = 0, 0
        instants.append(moment[0])
        walls.append(moment[1])
    for field in fields:
        del grid.columns[field]
    if plant.repeated:
        grid.notes.append(
            f"Times in the hour that the clocks repeat were taken as the first: {plant.repeated}."
        )
    return instants, walls


_TWO_DAYS = Fault("is another day than the date column's. Leave one column out, as with --column date=")
_TWO_TIMES = Fault("is another time than the date column's. Leave one column out, as with --column time=")
_SKIPPED = Fault("does not exist: the clocks went forward over it. Correct it, or add its offset (+01:00)")
_ABOUT_THE_TIME = (_TWO_DAYS, _TWO_TIMES, _SKIPPED)


class _PlantTime:
    """Days and times of day as instants, in the plant's zone and calendar."""

    def __init__(self, site: Site, in_utc: bool) -> None:
        self._site, self._zone, self._in_utc = site, site.zone, in_utc
        self._now, self._today = site.time(), site.now().date()
        self._midnight, self._first_shift = cache(self._steady_midnight), cache(self._first_shift_start)
        self.repeated = 0

    def moment(self, first: Stamp, second: Stamp) -> tuple[float, int] | Fault:
        day, clock = first[0] or second[0], second[1] or first[1]
        # A spreadsheet pads a bare time with its day zero, and a bare date with midnight.
        if first[0] and second[0] and second[0] != first[0] and second[0].year > 1904:
            return _TWO_DAYS
        if first[1] and first[1] != clock and first[1].seconds:
            return _TWO_TIMES
        if day is None:
            return Fault("has no date" if clock else "is empty (delete a line that is no record)")
        if day < FIRST_DAY:
            return Fault("is before 1970")
        wall = (day.toordinal() - 719163) * DAY + (clock.seconds if clock else 0)
        if clock is None and day <= self._today:
            return self._first_shift(day), wall
        instant = self._instant(day, clock, wall) if clock and day.year <= self._today.year + 1 else None
        if isinstance(instant, Fault):
            return instant
        if instant is None or instant > self._now + CLOCK_SKEW:
            return Fault(f"is in the future. It is now {self._site.now():%Y-%m-%d %H:%M} at the plant")
        if clock and (clock.offset is not None or self._in_utc):
            wall = int(datetime.fromtimestamp(instant, self._zone).replace(tzinfo=UTC).timestamp())
        return instant, wall

    def _instant(self, day: date, clock: Clock, wall: int) -> float | Fault:
        if clock.offset is not None or self._in_utc:
            return float(wall - (clock.offset or 0))
        if (midnight := self._midnight(day)) is not None:
            return midnight + clock.seconds
        local = datetime.combine(day, time(), self._zone) + timedelta(seconds=clock.seconds)
        earlier, later = local.timestamp(), local.replace(fold=1).timestamp()
        self.repeated += earlier < later
        return _SKIPPED if earlier > later else earlier

    def _steady_midnight(self, day: date) -> float | None:
        """The start of a day on which the clocks do not change."""
        start = datetime.combine(day, time(), self._zone)
        end = (start + timedelta(days=1)).replace(fold=1)
        return start.timestamp() if end.timestamp() - start.timestamp() == DAY else None

    def _first_shift_start(self, day: date) -> float:
        """A closed day has no shift, so it takes the hour of the next open day's first."""
        calendar = self._site.calendar(settings_of(self._site).calendar)
        for ahead in range(40):
            if shifts := calendar.shifts(day + timedelta(days=ahead)):
                start = min(shift.start for shift in shifts)
                return (datetime.combine(day, start.timetz()) if ahead else start).timestamp()
        return datetime.combine(day, time(), self._zone).timestamp()
