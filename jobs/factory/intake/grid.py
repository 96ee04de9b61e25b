"""The table of records in a file: where it starts, and the cells of each field."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import compress
from pathlib import Path

from jobs.factory.intake import delimited
from jobs.factory.intake.cells import Cell, Fault, Progress, Refused, Sheet, shown
from jobs.factory.intake.headers import Header
from jobs.factory.intake.settings import Kind, Reading
from jobs.factory.money import Currency
from minutely import suggestion

LARGEST_FILE = 100 * 2**20
MOST_ROWS = 500_000  # twice as many would not fit in the 512 MB of a small host
HEADER_WITHIN = 50
SAMPLE_ROWS = 100

TOTAL = re.compile(r"(grand |sub-? ?)?(totals?|sum|summe|gesamt|totaal|totale)( ?:.*| \(.*| for .*)?", re.I)


class Grid:
    """The cells of each field, one for each row, and what is wrong with the rows."""

    def __init__(self, name: str, sheet: Sheet, titles: Mapping[str, str]) -> None:
        self.name, self.sheet, self.titles = name, sheet, titles
        self.columns: dict[str, list[Cell]] = {field: [] for field in titles}
        self.in_utc = False
        self.passed_over: dict[str, set[str]] = {}  # the first values of each column that is not used
        self.faults: dict[int, list[str]] = {}
        self.notes: list[str] = []
        self.totals: list[tuple[int, Cell]] = []  # the line and the figure of each row of totals
        self._lines = array("q")
        self._sheets: list[tuple[int, str]] = [(0, "")]

    def __len__(self) -> int:
        return len(self._lines)

    def column(self, field: str) -> list[Cell]:
        return self.columns[field] if field in self.columns else [""] * len(self)

    def place(self, index: int) -> str:
        sheet = self._sheets[bisect_right(self._sheets, index, key=lambda start: start[0]) - 1][1]
        return f"line {self._lines[index]}" + (f" of {sheet!r}" if sheet else "")

    def fault(self, index: int, cause: str, field: str | None = None) -> None:
        """Mark a row as bad. With a field, `cause` goes on from its header and value."""
        if field:
            value = shown(self.column(field)[index])
            quoted = f" {value[:57] + '...' if len(value) > 60 else value!r}" if value else ""
            cause = f"{self.titles.get(field, field)}{quoted} {cause}."
        self.faults.setdefault(index, []).append(cause)

    def refuse_faults(self) -> None:
        if self.faults:
            raise Refused(self.name, *(self._told(index) for index in sorted(self.faults)))

    def _told(self, index: int) -> str:
        return (f"{self.place(index)}: " if self._lines[index] else "") + " ".join(self.faults[index])

    def append(self, cells: Mapping[str, Cell]) -> None:
        """Add a row that is from no file."""
        self._lines.append(0)
        for field, column in self.columns.items():
            column.append(cells[field])

    def take_as_totals(self, rows: list[int], field: str) -> None:
        self.totals += [(self._lines[row], self.column(field)[row]) for row in rows]
        if rows:
            kept = bytearray([True]) * len(self)
            for row in rows:
                kept[row] = False
            self._lines = array("q", compress(self._lines, kept))
            self.columns = {name: list(compress(cells, kept)) for name, cells in self.columns.items()}

    def extend(self, sheet: Sheet, header: Header, header_line: int) -> None:
        """Add the rows below a header, but for empty ones, totals and the header again."""
        if len(self):
            self._sheets.append((len(self), sheet.name))
        width, positions = len(header.names), header.positions
        pairs = [(self.columns[field].append, positions[field]) for field in self.columns]
        telling = next(positions[f] for f in ("date", "time", "birth_date", "age") if f in positions)
        figure = positions.get("quantity", positions.get("cost", width))
        # Equal cells share one object, which halves the memory that a long file takes.
        shared: dict[Cell, Cell] = {}
        for line, row in sheet.rows():
            if line <= header_line:
                continue
            if len(row) < width:
                row += [""] * (width - len(row))
            first = row[telling]
            if (isinstance(first, str) and not first[:1].isdigit()) or isinstance(first, float):
                texts = [shown(cell) for cell in row]
                if texts[:width] == header.names or not any(
                    t or isinstance(c, Fault) for t, c in zip(texts, row, strict=True)
                ):
                    continue
                if any(map(TOTAL.fullmatch, texts)) and not re.search(r"\d", texts[telling]):
                    self.totals.append((line, row[figure] if figure < width else ""))
                    continue
            if len(self._lines) == MOST_ROWS:
                raise Refused(self.name, f"it has more than the limit of {MOST_ROWS:,} rows. Split it.")
            if len(row) > width and sheet.separator and _overflows(row, width, figure):
                cure = f"Put a value that holds {sheet.separator!r} in double quotes."
                self.fault(len(self), f"has {len(row)} cells and the header {width}. {cure}")
            if len(self._lines) < SAMPLE_ROWS:
                for name in header.unused:
                    self.passed_over.setdefault(name, set()).add(shown(row[header.names.index(name)]))
            self._lines.append(line)
            for append, at in pairs:
                append(shared.setdefault(row[at], row[at]))


def _overflows(row: list[Cell], width: int, figure: int) -> bool:
    """Whether a row is long because a value was split, as 1,234 is, and not from trailing separators."""
    return any(map(shown, row[width:])) or (figure < width and shown(row[figure + 1])[:1].isdigit())


def read_grid(path: Path, kind: Kind, reading: Reading, currency: Currency, progress: Progress) -> Grid:
    sheets = _sheets(path, reading, progress)
    found = {at: best for at, sheet in enumerate(sheets) if (best := _header(sheet, kind, reading, currency))}
    if not found:
        raise Refused(path.name, "it is empty.")
    tables = [(sheets[at], line, header) for at, (line, header) in found.items() if not header.missing]
    if not tables:
        at, (line, header) = max(found.items(), key=lambda item: _likeness(item[1][1]))
        place = f"line {line}" + (f" of {sheets[at].name!r}" if len(sheets) > 1 and sheets[at].name else "")
        seen = ", ".join(repr(name[:40]) for name in header.names[:40] if name)
        lacks = [f"{place} {lack}" for lack in header.missing]
        raise Refused(
            path.name, *lacks, f"Of the first {HEADER_WITHIN} lines, that is most like a header: {seen}."
        )
    if tables[0][0].separator:
        del tables[1:]
    elif len(tables) > 1 and not all(_continues(table, tables[0]) for table in tables):
        names = ", ".join(repr(sheet.name) for sheet, _, _ in tables)
        raise Refused(path.name, f"several sheets hold {kind}: {names}. Import each with --sheet NAME.")
    sheet, line, header = tables[0]
    if header.doubts:
        raise Refused(path.name, *(f"line {line} {doubt}" for doubt in header.doubts))
    grid = Grid(shown(path.name), sheet, {field: header.names[at] for field, at in header.positions.items()})
    grid.in_utc = header.in_utc()
    if header.unused:
        grid.notes.append(f"Columns not used: {', '.join(header.unused)}.")
    if others := [sheets[at].name for at in found if all(sheets[at] is not table[0] for table in tables)]:
        grid.notes += [f"Sheets not used: {', '.join(others)}."] if sheet.name else []
    for sheet, line, header in tables:
        grid.extend(sheet, header, line)
    return grid


def _continues(table: tuple[Sheet, int, Header], first: tuple[Sheet, int, Header]) -> bool:
    """Whether it is one of the sheets that a long report's records run over."""
    return bool(re.fullmatch(r"Records( \d+)?", table[0].name)) and table[2].names == first[2].names


def _sheets(path: Path, reading: Reading, progress: Progress) -> list[Sheet]:
    try:
        with path.open("rb") as stream:
            too_large = path.stat().st_size > LARGEST_FILE
            data = b"" if too_large else stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise Refused(str(path), f"it cannot be read ({error.strerror}).") from None
    if too_large or len(data) > LARGEST_FILE:
        raise Refused(path.name, f"it is larger than the limit of {LARGEST_FILE >> 20} MB. Split it.")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        cure = "Save it as an Excel workbook (.xlsx) without a password, or as CSV."
        raise Refused(path.name, f"it is an old .xls workbook, or one with a password. {cure}")
    if not data.startswith(b"PK\x03\x04") and not (data and path.suffix.lower() in (".xlsx", ".xlsm")):
        return delimited.sheets(path.name, data, reading.encoding, progress)
    from jobs.factory.intake import xlsx

    sheets = xlsx.sheets(path.name, data, progress)
    if reading.sheet is None:
        return [sheet for sheet in sheets if not sheet.hidden]
    if named := [
        sheet for sheet in sheets if sheet.name.strip().casefold() == reading.sheet.strip().casefold()
    ]:
        return named
    hint = suggestion(reading.sheet, [sheet.name for sheet in sheets])
    raise Refused(path.name, f"it has no sheet {reading.sheet!r}.{hint}")


def _header(sheet: Sheet, kind: Kind, reading: Reading, currency: Currency) -> tuple[int, Header] | None:
    """The first row that is a header, or else the one most like it."""
    candidates = []
    for line, row in _top(sheet):
        if any(map(shown, row)):
            candidates.append((line, Header(row, kind, reading.columns, currency)))
            if not candidates[-1][1].missing:
                return candidates[-1]
    return max(candidates, key=lambda candidate: _likeness(candidate[1]), default=None)


def _top(sheet: Sheet) -> Iterator[tuple[int, list[Cell]]]:
    try:
        for line, row in sheet.rows():
            if line > HEADER_WITHIN:
                return
            yield line, row
    except Refused:
        # Quotes look wrong under any separator but the right one.
        if not sheet.separator:
            raise


def _likeness(header: Header) -> tuple[int, int]:
    return len(header.positions), min(3, sum(map(bool, header.names)))
