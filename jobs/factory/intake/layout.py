"""Settling a file's layout, or asking about it: which sheets, which line is the header, which rows count."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from itertools import islice, pairwise
from typing import NamedTuple, cast

from jobs.factory.details import WIDE_ROW
from jobs.factory.intake.cells import Cell, Fault, Progress, Sheet, checked_cell, shown
from jobs.factory.intake.dates import is_date
from jobs.factory.intake.doubts import candidates, doubts, title_doubts
from jobs.factory.intake.grid import BETWEEN_DETAILS, Grid
from jobs.factory.intake.headers import HEADERS, Header, Request, key
from jobs.factory.intake.numbers import is_number
from jobs.factory.intake.questions import Refused, answer, question
from jobs.factory.intake.selection import FILTERED, Selection
from jobs.factory.intake.table import Table
from jobs.factory.intake.totals import total_words
from jobs.factory.units import known_unit
from minutely import suggestion

MOST_ROWS = 500_000  # twice as many would not fit in the 512 MB of a small host
HEADER_WITHIN = 50
_PLAIN_TYPES = {str, int, float, date, datetime, time, timedelta, Fault}


class _Top(NamedTuple):
    """A sheet's first lines, and the one of them that is its header or is most like one."""

    sheet: Sheet
    rows: list[tuple[int, list[Cell]]]
    header: Header


def fill_grid(grid: Grid, sheets: list[Sheet], request: Request, progress: Progress) -> None:
    """Copy the rows of the sheets that hold records into the grid, with the questions that they raise."""
    tops = _chosen(grid, sheets, request)
    selection = Selection(request)
    for top in tops:
        table = Table(top.sheet, top.header, request)
        place = f"line {top.header.line}" + (f" of {top.sheet.name!r}" if len(tops) > 1 else "")
        above = ["|".join(filter(None, map(shown, row))) for line, row in top.rows if line < top.header.line]
        for doubt in (*title_doubts(table, above), *doubts(table, _title(top, request))):
            grid.ask(f"{place} {doubt}")
        # With a likely column in place of a missing one, the same refusal can ask about dates and numbers.
        for field in top.header.missing + top.header.absent:
            grid.is_guess = True
            for at in candidates(table, field)[:1]:
                top.header.positions[field] = at
        grid.sheets.append((len(grid), top.sheet.name if len(tops) > 1 else ""))
        _add_table(grid, table, selection, progress)
    if len({top.header.in_utc() for top in tops}) > 1:
        grid.ask("only some of its sheets are in UTC. Import one sheet at a time, with --sheet.")
    for doubt in selection.doubts(grid.columns.get("quantity", ())):
        grid.ask(doubt)
    if others := [name for name in grid.detail_names if name != WIDE_ROW]:
        kept = "not kept" if request.kind == "employees" else "kept as details"
        grid.notes.append(f"Other columns, {kept}: {', '.join(others)}.")


def _chosen(grid: Grid, sheets: list[Sheet], request: Request) -> list[_Top]:
    reading = request.reading
    if reading.sheet is not None and not sheets[0].separator:
        if not (named := [sheet for sheet in sheets if key(sheet.name) == key(reading.sheet)]):
            hint = suggestion(reading.sheet, [sheet.name for sheet in sheets])
            raise Refused(grid.name, f"it has no sheet {reading.sheet!r}.{hint}")
        sheets = [sheet for sheet in named if sheet.name == reading.sheet] or named
    visible = [sheet for sheet in sheets if not sheet.hidden or reading.sheet is not None]
    if not (tops := [top for sheet in visible if (top := _top(sheet, request))]):
        raise Refused(grid.name, "it is empty.")
    best = max(tops, key=lambda top: (top.header.is_whole, top.header.likeness))
    if best.sheet.separator:
        return [best]
    chosen = [top for top in tops if _holds_records(top, request)] or [best]
    # A long report of ours runs over several sheets, and its Summary holds no records.
    if ours := [top for top in tops if _is_part(top) and top.header.is_report]:
        chosen = ours
    elif len(chosen) > 1 and not reading.all_sheets and not all(map(_is_part, chosen)):
        names = [top.sheet.name for top in chosen]
        grid.ask(
            question(
                f"several sheets hold records: {', '.join(map(repr, names))}.",
                answer("To import them all", all_sheets=True),
                *(answer(f"To import only {name!r}", sheet=name) for name in names[:12]),
            )
        )
    if unused := [sheet.name for sheet in sheets if all(sheet is not top.sheet for top in chosen)]:
        grid.notes.append(f"Sheets not used: {', '.join(unused)}.")
    return chosen


def _is_part(top: _Top) -> bool:
    return bool(re.fullmatch(r"Records( \d+)?", top.sheet.name))


def _top(sheet: Sheet, request: Request) -> _Top | None:
    rows, headers = [], []
    try:
        for line, row in sheet.rows():
            if any(map(shown, row)):
                rows.append((line, row))
            if len(rows) > HEADER_WITHIN:
                break
    except Refused:
        # Quotes look wrong under any separator but the right one.
        if not sheet.separator:
            raise
    for line, row in rows[:HEADER_WITHIN]:
        headers.append(Header(line, row, request))
        if headers[-1].is_whole:
            return _Top(sheet, rows, headers[-1])
    return _Top(sheet, rows, max(headers, key=lambda header: header.likeness)) if headers else None


def _holds_records(top: _Top, request: Request) -> bool:
    """Under whatever headers: a row with a date and a figure, or with a date and more, may be a record."""
    has_days = any(map(is_date, top.header.cells))
    if top.header.wide == "date" and not has_days:
        return False
    if top.header.is_whole or (has_days and not top.header.is_data):
        return top.rows[-1][0] > top.header.line
    if request.kind == "employees":
        return len(top.header.positions) > 1
    for _, row in top.rows:
        rest = [cell for cell in row if shown(cell) and not is_date(cell)]
        is_title = bool(rest) and shown(rest[0]).endswith(":")
        if request.kind == "production":
            enough = any(map(is_number, rest))
        else:
            enough = bool(rest) and len(top.rows) > 1
        if enough and not is_title and any(map(is_date, row)):
            return True
    return False


def _title(top: _Top, request: Request) -> dict[str, str]:
    """What a sheet's name or title says of a field, as `Shift: late` does. It is offered, never taken."""
    fields = {
        key(name): field for field, names in HEADERS[request.kind].items() for name in names.split(", ")
    }
    found: dict[str, str] = {}
    for line, row in top.rows:
        if line == top.header.line:
            break
        texts = [text for cell in row for text in shown(cell).split(": ") if text]
        for name, value in pairwise(texts):
            if key(name) in fields:
                found.setdefault(fields[key(name)], value)
        for word in re.findall(r"(?:\bin |[(\[])(\w+)", " ".join(texts), re.IGNORECASE):
            if unit := known_unit(word):
                found.setdefault("unit", unit)
            elif re.fullmatch("thousands|x?1?000s?", word.lower()):
                found.setdefault("unit", "thousands")
    if not top.sheet.name.isdecimal() and request.shifts.find(top.sheet.name) is not None:
        found.setdefault("shift", top.sheet.name)
    return found


def _add_table(grid: Grid, table: Table, selection: Selection, progress: Progress) -> None:
    """Copy one table's rows into the grid, a block at a time."""
    header = table.header
    positions = {field: at for field, at in header.positions.items() if field != "status"}
    others = [at for at in range(table.width) if at not in {*positions.values(), *table.spread}]
    others = [] if header.is_report else others
    slots = _detail_slots(grid, header, [at for at in others if header.names[at]])
    grid.titles = {field: header.names[at] for field, at in positions.items()} | grid.titles
    grid.in_utc, grid.is_report, grid.day_zero = header.in_utc(), header.is_report, table.sheet.day_zero
    if header.wide:
        grid.wide = header.wide
        positions |= {header.wide: table.width, "quantity": table.width + 1, "header_unit": table.width + 2}
    selection.begin(header)
    for lines, cells in _blocks(table):
        if len(grid) + len(lines) > MOST_ROWS:
            raise Refused(grid.name, f"it has more than the limit of {MOST_ROWS:,} rows. Split it.")
        first, texts = len(grid), {at: _texts(cells[at]) for at in {*others, *selection.filters}}
        details = [""] * len(lines)
        if slots and table.request.kind != "employees":
            parts = [texts[slot] if isinstance(slot, int) else [slot] * len(lines) for slot in slots]
            details = [BETWEEN_DETAILS.join(row).rstrip(BETWEEN_DETAILS) for row in zip(*parts, strict=True)]
        own = {field: cells[at] for field, at in positions.items()}
        grid.extend(lines, _fields(table, own, len(lines)), details)
        grid.left_out |= {first + row: FILTERED for row in selection.unwanted(texts)}
        for at in others:
            if words := total_words(texts[at]):
                grid.marked |= {row: text for row, text in enumerate(texts[at], first) if text in words}
        for row, line in enumerate(lines if table.bare or table.overflowing else (), first):
            if line in table.bare:
                grid.bare.add(row)
            if count := table.overflowing.get(line):
                cure = f"Put a value that holds {table.sheet.separator!r} in double quotes."
                grid.fault(row, f"has {count} cells and the header {table.width}. {cure}")
        progress(len(grid) / (len(grid) + 50_000))


def _fields(table: Table, own: dict[str, Sequence[Cell]], rows: int) -> dict[str, list[Cell]]:
    """The cells of each field for a block of rows: the table's `own`, or else a constant."""
    columns = {field: [checked_cell(value)] * rows for field, value in table.request.reading.set.items()}
    if table.request.kind == "production" and table.figure is not None and table.units[table.figure]:
        columns["header_unit"] = [table.units[table.figure]] * rows
    columns |= {field: _shared(cells) for field, cells in own.items()}
    if table.header.wide and "id" in columns:  # Each figure of a row needs an id of its own.
        pairs = zip(columns["id"], columns[table.header.wide], strict=True)
        columns["id"] = [f"{shown(cell)}/{shown(name)}" if shown(cell) else "" for cell, name in pairs]
    return columns


def _detail_slots(grid: Grid, header: Header, columns: list[int]) -> list[int | str]:
    """Add a sheet's details to the file's. Returns, for each of these, its column here or else a text."""
    names, own = [header.names[at] for at in columns], dict[str, int | str]()
    for place, (name, at) in enumerate(zip(names, columns, strict=True)):
        repeats = names[:place].count(name)
        own[f"{name} ({repeats + 1})" if repeats else name] = at
    if own and header.wide:
        own[WIDE_ROW] = header.wide
    grid.detail_names += [name for name in own if name not in grid.detail_names]
    return [own.get(name, "") for name in grid.detail_names]


def _blocks(table: Table) -> Iterator[tuple[Sequence[int], list[Sequence[Cell]]]]:
    """Some hundred rows at a time, as their lines and their columns."""
    rows, width = table.rows(), table.width + 3 if table.header.wide else table.width
    while block := list(islice(rows, 512)):
        lines, cells = zip(*block, strict=True)
        columns = islice(zip(*cells, strict=False), width)
        yield lines, [each if set(map(type, each)) <= _PLAIN_TYPES else _checked(each) for each in columns]


def _checked(cells: Sequence[object]) -> list[Cell]:
    """A column with error values as faults, and TRUE as text, which Python would take for the number 1."""
    return [shown(cell) if isinstance(cell, bool) else checked_cell(cell) for cell in cells]


def _shared(cells: Sequence[Cell]) -> list[Cell]:
    """Equal cells share one object, which halves the memory that a long file takes."""
    seen: dict[Cell, Cell] = {}
    return list(cells if isinstance(cells[0], datetime) else map(seen.setdefault, cells, cells))


def _texts(cells: Sequence[Cell]) -> list[str]:
    """Each cell as it is `shown`."""
    with suppress(TypeError):  # Most columns hold only tidy text, and one look at all of it shows that.
        whole = f"|{'|'.join(cast(Sequence[str], cells))}|"
        if whole.isascii() and whole.isprintable() and not any(gap in whole for gap in ("  ", " |", "| ")):
            return cast(list[str], list(cells))
    return list(map({cell: shown(cell) for cell in set(cells)}.__getitem__, cells))
