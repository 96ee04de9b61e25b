"""When each row happened: its date, time and shift as an instant in the plant's zone and calendar."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from itertools import chain, islice, pairwise

from jobs.factory.intake.cells import Cell, Fault, shown
from jobs.factory.intake.dates import Clock, Dates, Stamp, read_stamps
from jobs.factory.intake.grid import BETWEEN_DETAILS, Grid
from jobs.factory.intake.headers import Request
from jobs.factory.intake.questions import answer, question
from minutely import DAY, HOUR, MINUTE, Site

# The clocks of a plant's machines never quite agree.
CLOCK_SKEW = 5 * MINUTE
FIRST_DAY = date(1970, 1, 2)

# How long after a shift's end a row still belongs to it, by `--stamped`.
_GRACE = {"end": 0.0, "after": 30 * MINUTE}
_EPOCH, _DAY = datetime(1970, 1, 1), int(DAY)
_TWO_DAYS = Fault("is another day than the date column's. Leave one column out, as with --column date=")
_TWO_TIMES = Fault("is another time than the date column's. Leave one column out, as with --column time=")
_SKIPPED = Fault("does not exist: the clocks went forward over it. Correct it, or add its offset (+01:00)")
_OUTSIDE = Fault("is not in the row's shift")
_UNDATED = Fault("is empty")
_NO_SHIFT = Fault("is empty")
_NOTHING: Stamp = (None, None)


class Moments:
    """The lists have an item for each row of the grid. A row that cannot be placed has a fault there."""

    def __init__(self, site: Site, grid: Grid, request: Request) -> None:
        self._grid, self._request, self._shifts = grid, request, request.shifts
        self._zone, self._now, self._today = site.zone, site.time(), site.now().date()
        self._midnight = cache(self._steady_midnight)
        self._fields = [field for field in ("date", "time") if field in grid.columns] or ["date"]
        self.instants: list[float] = [0.0] * len(grid)  # 0 for a row that has none
        self.walls = array("q", [0]) * len(grid)  # the date and time as written, in seconds; likewise
        self.remarks = [""] * len(grid)  # what else places a row, such as its shift
        self.by_day = bytearray(len(grid))  # whether its date is a production day, not the calendar's
        self.is_guess = False
        self._causes: dict[Fault, list[int]] = {_OUTSIDE: []}
        self._undated: list[int] = []
        self._repeated = 0
        self._next_day: set[int] = set()  # rows whose shift puts their time on the day after their date
        self._named = {cell: self._shifts.find(shown(cell)) for cell in set(grid.columns.get("shift", ()))}
        self._place(self._place_timestamps())

    def ask(self, rows: Iterable[int]) -> None:
        """Put the questions about times, given the rows that are records."""
        grid, reading, left_out = self._grid, self._request.reading, self._grid.left_out
        unknown = {cell for cell, shift in self._named.items() if shift is None and shown(cell)}
        cells = enumerate(grid.column("shift") if unknown else ())
        if names := list(
            {shown(cell): None for row, cell in cells if cell in unknown and row not in left_out}
        ):
            self._ask_about_shifts(names)
        if outside := [row for row in self._causes[_OUTSIDE] if row not in left_out]:
            grid.ask(
                question(
                    f"{grid.place(outside[0])} has a time outside its shift. Which of the two holds?",
                    *([answer("The shift", columns={"time": ""})] * ("date" in grid.columns)),
                    answer("The time", columns={"shift": ""}),
                )
            )
        if not reading.fill_down and any(row and row not in left_out for row in self._undated):
            grid.ask(question("some rows have no date.", answer("If it is the one above", fill_down=True)))
        if self._named and reading.dated != "production" and not grid.is_report:
            rows = array("q", rows)
            self._ask_about_nights(rows)
        if self._request.kind == "production" and not grid.is_report:
            timed = array("q", (row for row in rows if not self.by_day[row]))
            if reading.stamped is None:
                self._ask_about_hand_overs(timed)
            if reading.dated is None and len(self._fields) > 1:
                self._ask_about_dates(timed)
        if self._repeated:
            grid.notes.append(
                f"Times in the hour that the clocks repeat were taken as the first: {self._repeated}."
            )

    def _ask_about_shifts(self, names: list[str]) -> None:
        ours = self._shifts.names
        in_order = dict(zip(names, ours if len(names) == len(ours) else ["SHIFT"] * 12, strict=False))
        self._grid.ask(
            question(
                f"the plant has no shift named {', '.join(map(repr, names[:12]))}. "
                f"It has {', '.join(ours) or 'none'}.",
                answer("To say which is which, for example", shifts=in_order),
                answer("If that is no shift", shifts=dict.fromkeys(names[:12], ""))
                if self._request.reading.wide or "shift" not in self._grid.titles
                else answer("If the column names crews, not shifts", columns={"shift": ""}),
            )
        )

    def _ask_about_hand_overs(self, rows: Iterable[int]) -> None:
        """If no time lies well inside a shift, the rows are for whole shifts."""
        ends, is_exact = set(), True
        for row in rows:
            instant = self.instants[row]
            if (end := self._shift_end(instant + 9 * MINUTE, 18 * MINUTE)) is not None:
                ends.add(end)
                is_exact &= end == instant
            elif all(instant != span.start for span in self._shifts.on(self._shifts.day_of(instant))):
                return
        if len(ends) >= (1 if is_exact else 3):
            self._grid.ask(
                question(
                    f"every time is {'' if is_exact else 'close to '}the start or the end of a shift. "
                    "Which shift is a row for?",
                    answer("The one that ends then", stamped="end" if is_exact else "after"),
                    answer("The one that starts then", stamped="start"),
                )
            )

    def _ask_about_dates(self, rows: Iterable[int]) -> None:
        """If a date's rows run on from its evening to the small hours, these may be the next morning."""
        walls, instants, first = self.walls, self.instants, None
        for above, row in pairwise(rows):
            day = walls[row] // _DAY
            if walls[above] // _DAY != day:
                first = None
                continue
            first = first or instants[above]
            if instants[row] < first <= instants[above] and walls[above] % _DAY >= 18 * HOUR:
                start = self._shifts.day_start(_EPOCH.date() + timedelta(day))
                if instants[row] < start + 10 * MINUTE * (start > instants[row] - walls[row] % _DAY):
                    self._grid.ask(
                        question(
                            f"{self._grid.place(row)} is in the morning, after the evening of its date.",
                            answer("If it is the next morning", dated="production"),
                            answer("If it is the morning of that date", dated="calendar"),
                        )
                    )
                    return

    def _ask_about_nights(self, rows: Sequence[int]) -> None:
        """With a shift, a date is that of its start, unless the file shows that it may be the calendar's."""
        grid, late = self._grid, self._next_day - self._grid.left_out.keys()
        calendar = answer("If the date changes at midnight", dated="calendar")
        if stamped := self._stamped_the_night_before(rows):
            row, header = stamped
            if "time" not in grid.columns:
                calendar = answer(f"If {header!r} is its time", columns={"time": header})
        elif late and (not late.isdisjoint(grid.faults) or self._runs_by_the_calendar(rows)):
            row = min(late)
        else:
            return
        grid.ask(
            question(
                f"{grid.place(row)} may be of the night shift that ends on its date.",
                calendar,
                answer("If the date is the day on which the shift starts", dated="production"),
            )
        )

    def _runs_by_the_calendar(self, rows: Sequence[int]) -> bool:
        """Whether the rows are in better order by the calendar, or the date changes within a night."""
        late, instants, remarks = self._next_day, self.instants, self.remarks

        def disorder(back: float) -> tuple[int, int]:
            times = array("d", (instants[row] - back * (row in late) for row in rows))
            falls, rises = sum(a > b for a, b in pairwise(times)), sum(a < b for a, b in pairwise(times))
            return min(falls, rises), falls

        if (by_calendar := disorder(DAY)) != (by_shift := disorder(0)):
            return by_calendar < by_shift
        return any(
            morning in late
            and evening not in late
            and remarks[evening] == remarks[morning]
            and self.walls[morning] // _DAY - self.walls[evening] // _DAY == 1
            for pair in pairwise(rows)
            for evening, morning in (pair, pair[::-1])
        )

    def _stamped_the_night_before(self, rows: Sequence[int]) -> tuple[int, str] | None:
        """A row with a detail, and its header, whose timestamp lies in the row's shift of the day before."""
        grid = self._grid
        cells = [
            (row, header, text)
            for row in islice((row for row in rows if ":" in grid.details[row]), 2000)
            for header, text in zip(grid.detail_names, grid.details[row].split(BETWEEN_DETAILS), strict=False)
            if ":" in text
        ]
        dates = Dates(self._today, 2069, self._request.reading.date_order, grid.day_zero)
        stamps = read_stamps((text for _, _, text in cells), dates).values
        for row, header, text in cells:
            stamp, day = stamps[text], self._shifts.day_of(self.instants[row])
            if not isinstance(stamp, Fault) and stamp[0] == day and stamp[1]:
                span = self._shifts.span(day - timedelta(1), self.remarks[row])
                if span and self._shifts.midnight(day) + stamp[1].seconds <= span.end:
                    return row, header
        return None

    def _shift_end(self, instant: float, within: float) -> float | None:
        """The end of a shift that is at an instant, or not more than `within` before it."""
        spans = self._shifts.on(self._shifts.day_of(instant - within - 1))
        return next((span.end for span in spans if 0 <= instant - span.end <= within), None)

    def _closed_end(self, instant: float) -> float | None:
        """The end of the shift that a row at this instant closes, if the rows are stamped so."""
        grace = _GRACE.get(self._request.reading.stamped or "")
        return None if grace is None else self._shift_end(instant, grace)

    def _place_timestamps(self) -> Sequence[int]:
        """A fast path for long files with one column of timestamps. Returns the other rows."""
        grid, rest = self._grid, []
        if len(self._fields) > 1 or self._named or grid.in_utc or self._request.reading.stamped in _GRACE:
            return range(len(grid))
        latest, instants, walls = self._now + CLOCK_SKEW, self.instants, self.walls
        ahead: Callable[[int], float | None] = cache(self._seconds_ahead)
        for row, cell in enumerate(grid.column(self._fields[0])):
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
        grid, fields = self._grid, self._fields
        columns = [grid.column(field) for field in fields]
        dates = Dates(self._today, 2069, self._request.reading.date_order, grid.day_zero)
        stamps, asked = read_stamps(chain(*(map(column.__getitem__, rows) for column in columns)), dates)
        grid.ask(asked)
        self.is_guess = bool(asked)
        own = [{cell: stamps[cell] for cell in map(column.__getitem__, rows)} for column in columns]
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
            elif isinstance(instant := self._moment(row, first, second, shifts[row]), Fault):
                self._refuse(row, instant)
            elif not self.by_day[row] and (end := self._closed_end(instant)):
                self.instants[row], self.remarks[row] = end - 1, f"{self.remarks[row]} end".strip()
            else:
                self.instants[row] = instant

    def _refuse(self, row: int, fault: Fault) -> None:
        about_time = fault in (_TWO_DAYS, _TWO_TIMES, _SKIPPED, _OUTSIDE)
        is_shift = fault is _NO_SHIFT or "shift of" in fault.cause
        self._grid.fault(row, fault.cause, "shift" if is_shift else self._fields[-1 if about_time else 0])
        self._causes.get(fault, []).append(row)
        self._undated += [row] * (fault is _UNDATED)

    def _moment(self, row: int, first: Stamp, second: Stamp, shift_cell: Cell) -> float | Fault:
        day, clock = first[0] or second[0], second[1] or first[1]
        shift = self._named.get(shift_cell)
        # A timestamp has the calendar's date. Beside it, a date with a shift is the shift's day.
        dated_clock = second[0] if second[1] else first[0] if first[1] else None
        if first[0] and second[0] and not (0 <= (second[0] - first[0]).days <= (shift is not None)):
            return _TWO_DAYS
        if first[1] and first[1] != clock and first[1].seconds:
            return _TWO_TIMES
        if day is None:
            return Fault("has no date") if clock and len(self._fields) == 1 else _UNDATED
        if day < FIRST_DAY:
            return Fault("is before 1970")
        seconds = clock.seconds if clock else 0
        self.walls[row] = (day.toordinal() - 719163) * _DAY + (seconds if seconds <= DAY else seconds - _DAY)
        if shift is None and (shown(shift_cell) or isinstance(shift_cell, Fault)):
            return Fault("is not a shift of the plant")
        if day.year > self._today.year + 1:
            instant: float | Fault = float("inf")
        elif shift is not None and shift != "":
            instant = self._in_shift(row, day, clock, dated_clock, shift)
        elif clock:
            instant = self._instant(dated_clock or day, clock)
            self.remarks[row] = "next day" if seconds > DAY else ""
            if (
                self._request.reading.dated == "production"
                and not dated_clock
                and not isinstance(instant, Fault)
            ):
                start = self._shifts.day_start(day)
                if instant < start or self._closed_end(instant) == start:
                    instant, self.remarks[row] = self._instant(day + timedelta(1), clock), "next day"
        elif self._named and shift is None and self._request.kind == "production":
            return _NO_SHIFT
        else:
            self.by_day[row] = True
            instant = next((span.start for span in self._shifts.on(day)), None) or self._shifts.midnight(day)
            if day <= self._today:
                return instant
        if isinstance(instant, Fault):
            return instant
        if instant > self._now + CLOCK_SKEW:
            now = datetime.fromtimestamp(self._now, self._zone)
            return Fault(f"is in the future. It is now {now:%Y-%m-%d %H:%M} at the plant")
        if clock and (clock.offset is not None or self._grid.in_utc):
            self.walls[row] = int(datetime.fromtimestamp(instant, self._zone).replace(tzinfo=UTC).timestamp())
        return instant

    def _in_shift(
        self, row: int, day: date, clock: Clock | None, dated_clock: date | None, shift: str | int
    ) -> float | Fault:
        """The shift starts on `day`, unless all that the row has is a timestamp."""
        if (span := self._shifts.span(day, shift)) is None:
            return Fault("is not a shift of that day")
        self.by_day[row] = True
        self.remarks[row] = span.name
        if clock is None:
            return span.start
        if self._request.reading.dated == "calendar":
            dated_clock = dated_clock or day
        spans = [
            span,
            *filter(None, [self._shifts.span(day - timedelta(1), shift)] if dated_clock == day else []),
        ]
        for on in [dated_clock] if dated_clock else [day, day + timedelta(1)]:
            instant = self._instant(on, clock)
            for each in spans:
                if not isinstance(instant, Fault) and each.start <= instant <= each.end:
                    self.remarks[row] += " after midnight" * (dated_clock == day and each is not span)
                    if on != day and not dated_clock:
                        self._next_day.add(row)
                    return min(instant, each.end - 1)
        return _OUTSIDE

    def _instant(self, day: date, clock: Clock) -> float | Fault:
        if clock.offset is not None or self._grid.in_utc:
            return float((day.toordinal() - 719163) * DAY + clock.seconds - (clock.offset or 0))
        if clock.seconds < DAY and (midnight := self._midnight(day)) is not None:
            return midnight + clock.seconds
        local = datetime.combine(day, time(), self._zone) + timedelta(seconds=clock.seconds)
        earlier, later = local.timestamp(), local.replace(fold=1).timestamp()
        self._repeated += earlier < later
        return _SKIPPED if earlier > later else earlier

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
