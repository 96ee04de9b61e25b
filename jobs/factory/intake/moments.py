"""When each row happened: its date, time and shift as an instant in the plant's zone and calendar."""

from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from math import inf

from jobs.factory.intake.cells import Cell, Fault, shown
from jobs.factory.intake.dates import Clock, Dates, Stamp, read_stamps
from jobs.factory.intake.grid import Grid
from jobs.factory.intake.headers import Request
from minutely import DAY, HOUR, MINUTE, Site

# The clocks of a plant's machines never quite agree.
CLOCK_SKEW = 5 * MINUTE
FIRST_DAY = date(1970, 1, 2)

# How long after a shift's end a row still belongs to it, by `--stamped`.
_GRACE = {"end": 0.0, "after": 30 * MINUTE}
_EPOCH, _DAY = datetime(1970, 1, 1), int(DAY)
_EPOCH_DAY = _EPOCH.toordinal()
_NOTHING: Stamp = (None, None)


class _Unplaced(Exception):
    """A row has no instant. The arguments are the cause, as in a Fault, and the field that it is about."""


class Moments:
    """Places the rows of a grid. The lists have an item for each. One without an instant gets a fault."""

    def __init__(self, site: Site, grid: Grid, request: Request) -> None:
        self.grid, self.request, self.shifts = grid, request, request.shifts
        self._zone, self._now, self._today = site.zone, site.time(), site.now().date()
        self._midnight = cache(self._steady_midnight)
        self.fields = [field for field in ("date", "time") if field in grid.columns] or ["date"]
        self.instants: list[float] = [0.0] * len(grid)  # 0 for a row that has none
        self.walls = array("q", [0]) * len(grid)  # the date and time as written, in seconds; likewise
        self.remarks = [""] * len(grid)  # what else places a row, such as its shift
        self.by_day = bytearray(len(grid))  # whether its date is a production day, not the calendar's
        self.is_guess = False  # the order of day and month is not settled
        self.dates = Dates(self._today, 2069, request.reading.date_order, grid.day_zero)
        self.named = {cell: self.shifts.find(shown(cell)) for cell in set(grid.columns.get("shift", ()))}
        self.outside: list[int] = []  # rows whose time is not in their shift
        self.undated: list[int] = []
        self.next_day: set[int] = set()  # rows whose shift puts their time on the day after their date
        self.repeated = 0  # how many times are in the hour that the clocks repeat
        self._place(self._place_timestamps())

    def _closed_end(self, instant: float) -> float | None:
        """The end of the shift that a row at this instant closes, if the rows are stamped so."""
        grace = _GRACE.get(self.request.reading.stamped or "")
        return None if grace is None else self.shifts.end_before(instant, grace)

    def _place_timestamps(self) -> Sequence[int]:
        """A fast path for long files with one column of timestamps. Returns the other rows."""
        grid, rest = self.grid, []
        if len(self.fields) > 1 or self.named or grid.in_utc or self.request.reading.stamped in _GRACE:
            return range(len(grid))
        latest, instants, walls = self._now + CLOCK_SKEW, self.instants, self.walls
        ahead: Callable[[int], float | None] = cache(self._seconds_ahead)
        for row, cell in enumerate(grid.column(self.fields[0])):
            if type(cell) is str and len(cell) in (16, 19) and cell[13] == ":" and cell[7] == "-":
                with suppress(ValueError):
                    cell = datetime.fromisoformat(cell)
            if type(cell) is datetime and cell.tzinfo is None and not cell.microsecond:
                since = cell - _EPOCH
                wall = since.days * _DAY + since.seconds
                if since.seconds and (offset := ahead(since.days)) is not None and wall - offset <= latest:
                    instants[row], walls[row] = wall - offset, wall
                    continue
            rest.append(row)
        return rest

    def _seconds_ahead(self, days: int) -> float | None:
        """Of UTC, on a day since 1970 on which that does not change."""
        midnight = self._midnight(_EPOCH.date() + timedelta(days)) if 0 < days < 99_999 else None
        return None if midnight is None else days * DAY - midnight

    def _place(self, rows: Sequence[int]) -> None:
        grid, fields = self.grid, self.fields
        columns = [grid.column(field) for field in fields]
        stamps, asked = read_stamps((column[row] for column in columns for row in rows), self.dates)
        grid.ask(asked)
        self.is_guess = bool(asked)
        own = [{column[row]: stamps[column[row]] for row in rows} for column in columns]
        _mend_midnights(own[0], timed=len(rows) < len(grid), bare=fields[0] == "date" and not grid.by_hand)
        if len(fields) > 1:
            _mend_day_zero(own[1])
        shifts = grid.column("shift")
        for row in rows:
            first = own[0][columns[0][row]]
            second = own[1][columns[1][row]] if len(fields) > 1 else _NOTHING
            if isinstance(first, Fault) or isinstance(second, Fault):
                for field, stamp in zip(fields, (first, second), strict=False):
                    if isinstance(stamp, Fault):
                        grid.fault(row, stamp.cause, field)
                continue
            try:
                instant = self._moment(row, first, second, shifts[row])
            except _Unplaced as error:
                grid.fault(row, *error.args)
                continue
            if not self.by_day[row] and (end := self._closed_end(instant)):
                instant, self.remarks[row] = end - 1, f"{self.remarks[row]} end".strip()
            self.instants[row] = instant

    def _moment(self, row: int, first: Stamp, second: Stamp, shift_cell: Cell) -> float:
        """A row's instant, from what its one or two columns of dates and times and its shift say."""
        shift, clock = self.named.get(shift_cell), second[1] or first[1]
        day = self._day(row, first, second, has_shift=shift is not None)
        # A timestamp has the calendar's date. Beside it, a date with a shift is the shift's day.
        stamp_day = second[0] if second[1] else first[0] if first[1] else None
        seconds = clock.seconds if clock else 0
        seconds -= _DAY if seconds > DAY else 0  # 25:05 is told from 01:05 by its remark.
        self.walls[row] = (day.toordinal() - _EPOCH_DAY) * _DAY + seconds
        if shift is None and (shown(shift_cell) or isinstance(shift_cell, Fault)):
            raise _Unplaced("is not a shift of the plant", "shift")
        if day.year > self._today.year + 1:
            instant = inf
        elif shift is not None and shift != "":
            instant = self._in_shift(row, day, clock, stamp_day, shift)
        elif clock:
            instant = self._by_clock(row, day, clock, stamp_day)
        elif self.named and shift is None and self.request.kind == "production":
            raise _Unplaced("is empty", "shift")
        else:
            self.by_day[row] = True
            instant = next((span.start for span in self.shifts.on(day)), None) or self.shifts.midnight(day)
            if day <= self._today:
                return instant
        if instant > self._now + CLOCK_SKEW:
            now = datetime.fromtimestamp(self._now, self._zone)
            raise _Unplaced(f"is in the future. It is now {now:%Y-%m-%d %H:%M} at the plant", self.fields[0])
        if clock and (clock.offset is not None or self.grid.in_utc):
            self.walls[row] = int(datetime.fromtimestamp(instant, self._zone).replace(tzinfo=UTC).timestamp())
        return instant

    def _day(self, row: int, first: Stamp, second: Stamp, has_shift: bool) -> date:
        """A row's date, if its columns agree. With a shift, its timestamp may be of the next day."""
        (day, clock), (other_day, other_clock) = first, second
        differs = "is another {} than the date column's. Leave one column out, as with --column {}="
        if day and other_day and not 0 <= (other_day - day).days <= has_shift:
            raise _Unplaced(differs.format("day", "date"), "time")
        if clock and clock.seconds and other_clock not in (None, clock):
            raise _Unplaced(differs.format("time", "time"), "time")
        if (day := day or other_day) is None:
            if clock and len(self.fields) == 1:
                raise _Unplaced("has no date", self.fields[0])
            self.undated.append(row)
            raise _Unplaced("is empty", self.fields[0])
        if day < FIRST_DAY:
            raise _Unplaced("is before 1970", self.fields[0])
        return day

    def _by_clock(self, row: int, day: date, clock: Clock, stamp_day: date | None) -> float:
        """The instant of a row without a shift. A production day's small hours are of the next date."""
        instant = self._instant(stamp_day or day, clock)
        self.remarks[row] = "next day" if clock.seconds > DAY else ""
        if self.request.reading.dated == "production" and not stamp_day:
            start = self.shifts.day_start(day)
            if instant < start or self._closed_end(instant) == start:
                instant, self.remarks[row] = self._instant(day + timedelta(1), clock), "next day"
        return instant

    def _in_shift(
        self, row: int, day: date, clock: Clock | None, stamp_day: date | None, shift: str | int
    ) -> float:
        """The instant of a row whose shift starts on `day`, or the day before if `day` is a timestamp's."""
        if (span := self.shifts.span(day, shift)) is None:
            raise _Unplaced("is not a shift of that day", "shift")
        self.by_day[row], self.remarks[row] = True, span.name
        if clock is None:
            return span.start
        if self.request.reading.dated == "calendar":
            stamp_day = stamp_day or day
        before = self.shifts.span(day - timedelta(1), shift) if stamp_day == day else None
        for on in [stamp_day] if stamp_day else [day, day + timedelta(1)]:
            with suppress(_Unplaced):
                instant = self._instant(on, clock)
                for each in filter(None, [span, before]):
                    if each.start <= instant <= each.end:
                        if each is before:
                            self.remarks[row] += " after midnight"
                        if on != day and not stamp_day:
                            self.next_day.add(row)
                        return min(instant, each.end - 1)
        self.outside.append(row)
        raise _Unplaced("is not in the row's shift", self.fields[-1])

    def _instant(self, day: date, clock: Clock) -> float:
        if clock.offset is not None or self.grid.in_utc:
            return float((day.toordinal() - _EPOCH_DAY) * DAY + clock.seconds - (clock.offset or 0))
        if clock.seconds < DAY and (midnight := self._midnight(day)) is not None:
            return midnight + clock.seconds
        local = datetime.combine(day, time(), self._zone) + timedelta(seconds=clock.seconds)
        earlier, later = local.timestamp(), local.replace(fold=1).timestamp()
        if earlier > later:
            cause = "does not exist: the clocks went forward over it. Correct it, or add its offset (+01:00)"
            raise _Unplaced(cause, self.fields[-1])
        self.repeated += earlier < later
        return earlier

    def _steady_midnight(self, day: date) -> float | None:
        """The start of a day on which the clocks do not change."""
        start = datetime.combine(day, time(), self._zone)
        end = (start + timedelta(days=1)).replace(fold=1)
        return start.timestamp() if end.timestamp() - start.timestamp() == DAY else None


def _mend_midnights(stamps: dict[Cell, Stamp | Fault], timed: bool, bare: bool) -> None:
    """Databases pad a bare date with midnight, and a workbook gives midnight as a bare date."""
    good = {cell: stamp for cell, stamp in stamps.items() if not isinstance(stamp, Fault) and stamp[0]}
    if timed or any(clock and clock != Clock(0) for _, clock in good.values()):
        stamps |= {cell: (day, Clock(0)) for cell, (day, clock) in good.items() if type(cell) is date}
    elif bare:
        stamps |= {cell: (day, None) for cell, (day, _) in good.items()}


def _mend_day_zero(stamps: dict[Cell, Stamp | Fault]) -> None:
    """A spreadsheet keeps 25:05 as 01:05 on its first day. Other programs put every bare time on that day."""
    good = {cell: stamp for cell, stamp in stamps.items() if not isinstance(stamp, Fault) and any(stamp)}
    first_days = date(1900, 1, 1), date(1904, 1, 2)
    only_padding = all(day in first_days for day, _ in good.values()) and any(
        clock and clock.seconds > 6 * HOUR for _, clock in good.values()
    )
    for cell, (day, clock) in good.items():
        if day in first_days and not only_padding:
            stamps[cell] = None, Clock((clock.seconds if clock else 0) + _DAY)
        elif day and day.year <= 1904:
            stamps[cell] = None, clock or Clock(0)
        elif type(cell) is date:
            stamps[cell] = day, Clock(0)
