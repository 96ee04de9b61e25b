"""One sheet's table: its rows below the header, each made to hold one record."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from math import inf

from jobs.factory.intake.cells import Cell, Fault, Sheet, checked_cell, is_empty, label, shown
from jobs.factory.intake.dates import is_date
from jobs.factory.intake.headers import Header, Request, without_brackets
from jobs.factory.intake.numbers import is_number, is_sign
from jobs.factory.intake.selection import NOT_DONE
from jobs.factory.units import known_unit

SAMPLE_ROWS = 100
Rows = Iterator[tuple[int, list[Cell]]]

_NOTHING = {"-", "\u2013", "x", "n/a"}
_MERGED = Fault("is merged over several rows. Give each row its own")
# The headers of numbers that stand beside the products of a wide table.
_NO_PRODUCT = re.compile(
    rf"(.* )?({NOT_DONE.pattern}|downtime|operators|workers|headcount|hours|oee|efficiency)"
    r"|(line|machine|week|month|year|batch|lot|order|crew)( no\.?| number)?|no\.?|#",
    re.IGNORECASE,
)
# The headers of output beside the plant's shifts, unless they speak of a time.
_MORE_OUTPUT = re.compile(
    r"(?!.*\b(h|hrs?|hours|min(ute)?s?)\b)"
    r"(.*\b(over.?time|o[./]?t|extra|additional|weekend|saturday|sunday|holiday|überstunden)\b|.*shift$)",
    re.IGNORECASE,
)


class Table:
    def __init__(self, sheet: Sheet, header: Header, request: Request) -> None:
        self.sheet, self.header, self.request = sheet, header, request
        self.width = len(header.names)
        self.figure = header.positions.get("quantity", header.positions.get("cost"))
        # The units that each column's header or cell formats give.
        self.stated = [
            set(filter(None, [header.split(at)[1], *map(known_unit, sheet.signs.get(at, ()))]))
            for at in range(self.width)
        ]
        self.units = [min(units, default="") for units in self.stated]
        self.overflowing: dict[int, int] = {}  # how many cells there are on each line that has too many
        self.bare: set[int] = set()  # the lines that had only figures before they were filled down
        self._below = header.line
        top = list(islice(self._plain_rows(), SAMPLE_ROWS))
        if top and self._take_units(top[0][1]):
            self._below = top.pop(0)[0]
        # The cells of each column that are not empty, from the first rows.
        self.samples = [[row[at] for _, row in top if not is_empty(row[at])] for at in range(self.width)]
        self.spread = self._spread()

    def holds_numbers(self, at: int, test: Callable[[Cell], bool] = is_number) -> bool:
        """Whether at least half of a column's first cells are numbers, apart from marks for nothing."""
        cells = [cell for cell in self.samples[at] if shown(cell).casefold() not in _NOTHING]
        return 2 * sum(map(test, cells)) >= len(cells)

    def holds_dates(self, at: int) -> bool:
        return 2 * sum(map(is_date, self.samples[at])) > len(self.samples[at])

    def rows(self) -> Rows:
        """Its records. A wide row gives one for each figure, with three more cells: header, figure, unit."""
        rows = self._plain_rows()
        if (merges := self._merges()) or self.request.reading.fill_down:
            rows = self._filled(rows, merges)
        if not self.header.wide:
            return rows
        return (
            (line, [*row[: self.width], name, row[at], self.units[at]])
            for line, row in rows
            for at, name in self.spread.items()
            if row[at] != ""
        )

    def _spread(self) -> dict[int, Cell]:
        """The columns of a wide table, each with the product, shift or date that it is for."""
        header, shifts = self.header, self.request.shifts
        if not header.wide:
            return {}
        test = _is_meant_as_figure if header.wide == "product" else is_number
        found = [at for at in header.unused() if self.holds_numbers(at, test)]
        names: dict[int, Cell] = {at: header.split(at)[0] for at in found}
        if header.wide == "shift":
            named = {at: header.split(at)[0] for at in header.shift_columns(shifts)}
            # Once every shift has its column, other numbers are details, such as scrap.
            if len({shifts.find(name) for name in named.values()} - {""}) >= len(shifts.names):
                names = {at: name for at, name in names.items() if self._may_be_output(shown(name))}
            names = {at: name for at, name in (names | named).items() if shifts.find(shown(name)) != ""}
        elif header.wide == "date":
            names = {
                at: header.cells[at] for at in header.unused() if at in found or is_date(header.cells[at])
            }
        else:
            plain = {at: without_brackets(header.names[at]).strip() for at in names}
            names = {at: name for at, name in names.items() if not _NO_PRODUCT.fullmatch(plain[at])}
        return dict(sorted(names.items())) | ({} if self.figure is None else {self.figure: "Total"})

    def _may_be_output(self, name: str) -> bool:
        """Whether a header beside the shifts is one like `Total`, `Overtime` or `Late B`."""
        if name.casefold().startswith("total"):
            return True
        if _NO_PRODUCT.fullmatch(without_brackets(name).strip()) or " per " in name:
            return False
        numbered = re.fullmatch(r"(\D+)[ ._]\(?(\d+|[A-Z])\)?", name)
        return bool(_MORE_OUTPUT.match(name) or (numbered and self.request.shifts.find(numbered[1])))

    def _take_units(self, row: list[Cell]) -> bool:
        """Whether the first row only gives units, as in `,,kg`."""
        units = [known_unit(shown(cell)) for cell in row[: self.width]]
        if any(is_date(cell) or is_number(cell) for cell in row):
            return False
        if self.request.kind == "incidents":
            sign = "" if self.figure is None else shown(row[self.figure]).strip("()[]")
            return is_sign(sign, self.request.currency)
        has_units = any(units) if self.figure is None else units[self.figure]
        if self.request.kind == "employees" or not has_units:
            return False
        self.units = [unit or known for unit, known in zip(units, self.units, strict=True)]
        return True

    def _plain_rows(self) -> Rows:
        """The rows below the header, at least as wide as it, without empty ones and the header again."""
        width, names, below = self.width, self.header.names, self._below
        telling = min(self.header.positions.values(), default=0)
        after_figure = width if self.figure is None else self.figure + 1
        for line, row in self.sheet.rows():
            if line <= below:
                continue
            if len(row) < width:
                row += [""] * (width - len(row))
            elif len(row) > width and self.sheet.separator and _overflows(row, width, after_figure):
                self.overflowing[line] = len(row)
            if isinstance(first := row[telling], str) and not first[:1].isdigit():
                if all(map(is_empty, row)):
                    continue
                if shown(first) == names[telling] and list(map(shown, row[:width])) == names:
                    continue
            yield line, row

    def _merges(self) -> dict[int, list[tuple[int, int]]]:
        """By first line: the column and the last line of each cell that is merged downwards."""
        found: dict[int, list[tuple[int, int]]] = {}
        for at, top, bottom in self.sheet.merges():
            if self._below < top < bottom and at < self.width:
                found.setdefault(top, []).append((at, bottom))
        return found

    def _filled(self, rows: Rows, merges: dict[int, list[tuple[int, int]]]) -> Rows:
        """Fill merged cells and dittos down. A merged figure becomes a fault, as it would count again."""
        positions, figures = self.header.positions, {self.figure, *self.spread}
        dittos = [positions[f] for f in ("date", "shift", "product") if f in positions]
        dittos += [positions["time"]] if "time" in positions and "date" not in positions else []
        held: dict[int, tuple[Cell, float]] = {}  # by column: a value, and the last line that it holds for
        for line, row in rows:
            if all(is_empty(cell) for at, cell in enumerate(row) if at not in figures):
                self.bare.add(line)
            if self.request.reading.fill_down:
                held |= {at: (row[at], inf) for at in dittos if not is_empty(row[at])}
            # A row with nothing of its own is only the second line of a record.
            if any(not is_empty(row[at]) for at in (*positions.values(), *self.spread)):
                for at, (cell, last) in held.items():
                    if line <= last and is_empty(row[at]) and not is_empty(cell):
                        row[at] = _MERGED if at in figures else cell
            elif any(line <= last < inf for _, last in held.values()):
                continue
            held |= {at: (row[at], bottom) for at, bottom in merges.get(line, ())}
            yield line, row


def _is_meant_as_figure(cell: Cell) -> bool:
    """Whether it is a number, or stands for one and will be refused, as `25 kg` or an error value will."""
    text = shown(cell)
    if not text or text.startswith("#"):
        return isinstance(label(checked_cell(cell)), Fault)
    return is_number(cell) or (text[0].isdigit() and bool(known_unit(text.lstrip("0123456789.,' "))))


def _overflows(row: list[Cell], width: int, after_figure: int) -> bool:
    """Whether a row is long because a value was split, as 1,234 is, and not from trailing separators."""
    return any(map(shown, row[width:])) or shown(row[after_figure])[:1].isdigit()
