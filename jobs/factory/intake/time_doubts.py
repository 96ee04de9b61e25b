"""The questions that the rows' times and shifts leave open."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from itertools import islice, pairwise

from jobs.factory.intake.cells import Fault, shown
from jobs.factory.intake.dates import read_stamps
from jobs.factory.intake.grid import BETWEEN_DETAILS
from jobs.factory.intake.moments import Moments
from jobs.factory.intake.questions import answer, question
from minutely import DAY, HOUR, MINUTE


def time_doubts(moments: Moments, rows: Sequence[int]) -> Iterator[str]:
    """Each question, given the rows that are records."""
    grid, (kind, reading, *_) = moments.grid, moments.request
    yield from _unknown_shifts(moments)
    if outside := [row for row in moments.outside if row not in grid.left_out]:
        answers = [answer("The shift", columns={"time": ""})] if "date" in grid.columns else []
        text = f"{grid.place(outside[0])} has a time outside its shift. Which of the two holds?"
        yield question(text, *answers, answer("The time", columns={"shift": ""}))
    if not reading.fill_down and any(row and row not in grid.left_out for row in moments.undated):
        yield question("some rows have no date.", answer("If it is the one above", fill_down=True))
    if grid.is_report:
        return
    if moments.named and reading.dated != "production":
        yield from _nights_by_the_calendar(moments, rows)
    if kind == "production" and reading.stamped is None:
        yield from _hand_overs(moments, (row for row in rows if not moments.by_day[row]))
    if kind == "production" and reading.dated is None and len(moments.fields) > 1:
        yield from _mornings_after(moments, (row for row in rows if not moments.by_day[row]))


def _unknown_shifts(moments: Moments) -> Iterator[str]:
    grid, ours = moments.grid, moments.shifts.names
    unknown = {cell for cell, shift in moments.named.items() if shift is None and shown(cell)}
    cells = enumerate(grid.column("shift") if unknown else ())
    names = list({shown(cell): None for row, cell in cells if cell in unknown and row not in grid.left_out})
    if not names:
        return
    in_order = dict(zip(names, ours if len(names) == len(ours) else ["SHIFT"] * 12, strict=False))
    if moments.request.reading.wide or "shift" not in grid.titles:
        no_shift = answer("If that is no shift", shifts=dict.fromkeys(names[:12], ""))
    else:
        no_shift = answer("If the column names crews, not shifts", columns={"shift": ""})
    yield question(
        f"the plant has no shift named {', '.join(map(repr, names[:12]))}. "
        f"It has {', '.join(ours) or 'none'}.",
        answer("To say which is which, for example", shifts=in_order),
        no_shift,
    )


def _hand_overs(moments: Moments, rows: Iterable[int]) -> Iterator[str]:
    """If no time lies well inside a shift, the rows are for whole shifts."""
    shifts, ends, is_exact = moments.shifts, set(), True
    for row in rows:
        instant = moments.instants[row]
        if (end := shifts.end_before(instant + 9 * MINUTE, 18 * MINUTE)) is not None:
            ends.add(end)
            is_exact &= end == instant
        elif all(instant != span.start for span in shifts.on(shifts.day_of(instant))):
            return
    if len(ends) >= (1 if is_exact else 3):
        yield question(
            f"every time is {'' if is_exact else 'close to '}the start or the end of a shift. "
            "Which shift is a row for?",
            answer("The one that ends then", stamped="end" if is_exact else "after"),
            answer("The one that starts then", stamped="start"),
        )


def _mornings_after(moments: Moments, rows: Iterable[int]) -> Iterator[str]:
    """If a date's rows run on from its evening to the small hours, these may be the next morning."""
    walls, instants, first = moments.walls, moments.instants, None
    for above, row in pairwise(rows):
        day, seconds = divmod(walls[row], DAY)
        if walls[above] // DAY != day:
            first = None
            continue
        first = first or instants[above]
        if instants[row] < first <= instants[above] and walls[above] % DAY >= 18 * HOUR:
            start = moments.shifts.day_start(date(1970, 1, 1) + timedelta(day))
            follows_a_night = start > instants[row] - seconds  # Its last row may be booked a little late.
            if instants[row] < start + (10 * MINUTE if follows_a_night else 0):
                yield question(
                    f"{moments.grid.place(row)} is in the morning, after the evening of its date.",
                    answer("If it is the next morning", dated="production"),
                    answer("If it is the morning of that date", dated="calendar"),
                )
                return


def _nights_by_the_calendar(moments: Moments, rows: Sequence[int]) -> Iterator[str]:
    """With a shift, a date is that of its start, unless the file shows that it may be the calendar's."""
    grid = moments.grid
    late = moments.next_day - grid.left_out.keys()
    calendar = answer("If the date changes at midnight", dated="calendar")
    if stamped := _stamped_the_night_before(moments, rows):
        row, header = stamped
        if "time" not in grid.columns:
            calendar = answer(f"If {header!r} is its time", columns={"time": header})
    elif late and (not late.isdisjoint(grid.faults) or _runs_by_the_calendar(moments, rows)):
        row = min(late)
    else:
        return
    yield question(
        f"{grid.place(row)} may be of the night shift that ends on its date.",
        calendar,
        answer("If the date is the day on which the shift starts", dated="production"),
    )


def _runs_by_the_calendar(moments: Moments, rows: Sequence[int]) -> bool:
    """Whether the rows are in better order by the calendar, or the date changes within a night."""
    late, instants, remarks = moments.next_day, moments.instants, moments.remarks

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
        and moments.walls[morning] // DAY - moments.walls[evening] // DAY == 1
        for pair in pairwise(rows)
        for evening, morning in (pair, pair[::-1])
    )


def _stamped_the_night_before(moments: Moments, rows: Sequence[int]) -> tuple[int, str] | None:
    """A row with a detail, and its header, whose timestamp lies in the row's shift of the day before."""
    grid, shifts = moments.grid, moments.shifts
    cells = [
        (row, header, text)
        for row in islice((row for row in rows if ":" in grid.details[row]), 2000)
        for header, text in zip(grid.detail_names, grid.details[row].split(BETWEEN_DETAILS), strict=False)
        if ":" in text
    ]
    stamps = read_stamps((text for _, _, text in cells), moments.dates).values
    for row, header, text in cells:
        stamp, day = stamps[text], shifts.day_of(moments.instants[row])
        if not isinstance(stamp, Fault) and stamp[0] == day and stamp[1]:
            span = shifts.span(day - timedelta(1), moments.remarks[row])
            if span and shifts.midnight(day) + stamp[1].seconds <= span.end:
                return row, header
    return None
