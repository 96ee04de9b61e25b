"""The cells of a file's rows, by field, with what is wrong with them and what is still to be asked."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import accumulate, compress
from typing import TypeVar

import msgspec

from jobs.factory.intake.cells import DAY_ZERO, Cell, Fault, label, shown
from jobs.factory.intake.questions import Refused

T = TypeVar("T")
BETWEEN_DETAILS = "\x1f"


class Texts:
    """Many short texts in one buffer, in a third of the memory that a list of them takes."""

    def __init__(self) -> None:
        self._bytes, self._starts = bytearray(), array("q", [0])

    def extend(self, texts: list[str]) -> None:
        encoded = list(map(str.encode, texts))
        self._starts.extend(accumulate(map(len, encoded), initial=self._starts.pop()))
        self._bytes += b"".join(encoded)

    def __getitem__(self, at: int) -> str:
        return self._bytes[self._starts[at] : self._starts[at + 1]].decode()


class Grid:
    """The rows of all the chosen sheets, as a column of cells for each field. Rows count from 0."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.titles: dict[str, str] = {}  # each field's header
        self.columns: dict[str, list[Cell]] = {}
        self.lines = array("q")
        self.sheets: list[tuple[int, str]] = [(0, "")]  # the first row and the name of each
        self.in_utc, self.day_zero = False, DAY_ZERO
        # A row's details are joined into one text, as so many cells would take several times the memory.
        self.detail_names: list[str] = []
        self.details = Texts()
        self.marked: dict[int, str] = {}  # rows that a detail calls a total
        self.bare: set[int] = set()  # rows that had only figures before they were filled down
        self.left_out: dict[int, str] = {}  # rows that are no records, and what they are
        self.faults: dict[int, list[str]] = {}
        self.questions: list[str] = []
        self.is_guess = False  # a field's column is not settled, so the rows' faults mean nothing yet
        self.wide: str | None = None  # what the columns of a wide table are for; each figure is then a row
        self.is_report = False  # one of our own
        self.by_hand = False  # its one row is from no file, and is what it says
        self.notes: list[str] = []

    def __len__(self) -> int:
        return len(self.lines)

    def extend(self, lines: Iterable[int], columns: Mapping[str, Iterable[Cell]], details: list[str]) -> None:
        self.columns |= {field: [""] * len(self) for field in columns if field not in self.columns}
        self.lines.extend(lines)
        self.details.extend(details)
        for field, cells in self.columns.items():
            cells += columns.get(field) or [""] * len(details)

    def column(self, field: str) -> list[Cell]:
        return self.columns[field] if field in self.columns else [""] * len(self)

    def details_of(self, row: int) -> str | None:
        """A row's details as a record keeps them, in JSON."""
        if not (joined := self.details[row]):
            return None
        texts = joined.split(BETWEEN_DETAILS)
        pairs = zip(self.detail_names, texts, strict=False)
        return msgspec.json.encode(dict(compress(pairs, texts) if "" in texts else pairs)).decode()

    def checked(
        self, field: str, values: Mapping[Cell, T | Fault], *, required: bool = False
    ) -> list[T | None]:
        """A column's values, from those of its distinct cells, with None and a fault for each that is bad."""
        cells = self.column(field)
        causes = {cell: value.cause for cell, value in values.items() if isinstance(value, Fault)}
        if required:
            causes |= {cell: "is empty" for cell, value in values.items() if value is None or value == ""}
        for row, cell in enumerate(cells if causes else ()):
            if cell in causes:
                self.fault(row, causes[cell], field)
        good = {cell: value for cell, value in values.items() if not isinstance(value, Fault)}
        return list(map(good.get, cells))

    def labels(self, field: str, *, required: bool = False) -> list[str | None]:
        return self.checked(field, {cell: label(cell) for cell in set(self.column(field))}, required=required)

    def sheet_of(self, row: int) -> int:
        return bisect_right(self.sheets, row, key=lambda start: start[0]) - 1

    def place(self, row: int) -> str:
        sheet = self.sheets[self.sheet_of(row)][1]
        return f"line {self.lines[row]}" + (f" of {sheet!r}" if sheet else "")

    def fault(self, row: int, cause: str, field: str | None = None) -> None:
        """Mark a row as bad. With a field, `cause` goes on from its header and value."""
        if field:
            value = shown(self.column(field)[row])
            quoted = f" {value[:57] + '...' if len(value) > 60 else value!r}" if value else ""
            cause = f"{self.titles.get(field, field)}{quoted} {cause}."
        self.faults.setdefault(row, []).append(cause)

    def ask(self, question: str) -> None:
        if question and question not in self.questions:
            self.questions.append(question)

    def bad_rows(self) -> list[int]:
        return sorted(self.faults.keys() - self.left_out.keys())

    def refuse_if_open(self) -> None:
        """Raise Refused, with every question and every fault, if there is any."""
        told = [
            (f"{self.place(row)}: " if not self.by_hand else "") + " ".join(self.faults[row])
            for row in ([] if self.is_guess else self.bad_rows())
        ]
        if self.questions or told:
            raise Refused(self.name, *self.questions, *dict.fromkeys(told))
