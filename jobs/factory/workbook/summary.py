"""The Summary sheet: one page for a manager."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from openpyxl import Workbook
from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor
from openpyxl.utils import get_column_letter

from jobs.factory.workbook import values
from jobs.factory.workbook.chart import Cells, bar_chart
from jobs.factory.workbook.content import Figure, Kind, Report, Table, Value
from jobs.factory.workbook.looks import LOOKS, set_page
from jobs.factory.workbook.streaming import Sheet, StyledCell
from jobs.factory.workbook.tables import fitted
from jobs.factory.workbook.values import Stored

_COLUMN_WIDTH, _FIGURES_ACROSS, _MOST_NOTES = 15, 3, 10
_LONGEST_NAME, _LONGEST_LINE = 60, 240


class _Box(NamedTuple):
    """A value that spans some of the page's equal columns."""

    value: Stored
    look: str
    span: int
    kind: Kind = "text"
    decimals: int = 0

    @property
    def size(self) -> float:
        return float(LOOKS[self.look]["font"].size)


class _Line(NamedTuple):
    boxes: Sequence[_Box]
    padding: float  # points of height beyond what the text needs


def add_summary(book: Workbook, report: Report, *, empty: bool) -> None:
    tables = fitted(report.tables)
    page = _Page(Sheet(book, "Summary"), report, max([6, *(len(table.columns) + 1 for table in tables)]))
    if report.marker:
        page.text(report.marker, "banner", 8)
        page.gap(6)
    page.text(report.title, "title")
    page.text(report.plant, "heading")
    page.text(report.period, "line")
    page.text(f"Time zone: {report.zone}", "aside")
    if empty:
        page.gap()
        page.text(report.empty, "empty", 28)
    lines = ceil(len(report.figures) / _FIGURES_ACROSS)
    for first, last in _shares(len(report.figures), lines):
        page.figures(report.figures[first:last])
    charted = next((table for table in tables if table.chart), None)
    for table in tables:
        page.table(table, with_chart=table is charted)
    if report.notes:
        page.heading("Notes")
        kept = report.notes if len(report.notes) <= _MOST_NOTES else report.notes[: _MOST_NOTES - 1]
        for note in kept:
            page.text(note, "line")
        if left_out := len(report.notes) - len(kept):
            page.text(f"… and {left_out:,} more.", "aside")
    page.write()


def _shares(whole: int, parts: int) -> list[tuple[int, int]]:
    """`whole` cut into ranges that are as equal as can be."""
    return list(pairwise(ceil(whole * part / parts) for part in range(parts + 1))) if parts else []


class _Page:
    """Collects lines first, since the widest number settles the width of the columns."""

    def __init__(self, sheet: Sheet, report: Report, columns: int) -> None:
        self._sheet, self._report, self._columns = sheet, report, columns
        self._lines: list[_Line] = []

    def gap(self, height: float = 10) -> None:
        self._lines.append(_Line([], height))

    def text(self, text: str, look: str, padding: float = 2) -> None:
        self._lines.append(_Line([_Box(values.one_line(text, _LONGEST_LINE), look, self._columns)], padding))

    def heading(self, text: str) -> None:
        self.gap()
        self.text(text, "heading", 5)

    def figures(self, figures: Sequence[Figure]) -> None:
        labels, numbers = [], []
        for figure, (first, last) in zip(figures, _shares(self._columns, len(figures)), strict=True):
            value = self._shown(figure.value, figure.kind)
            labels.append(_Box(self._shown(figure.label, "text"), "label", last - first))
            numbers.append(_Box(value, "figure", last - first, figure.kind, values.decimals_needed([value])))
        self.gap(8)
        self._lines += [_Line(labels, 7), _Line(numbers, 8)]

    def table(self, table: Table, *, with_chart: bool) -> None:
        self.heading(table.title)
        spans = [self._columns - len(table.columns) + 1] + [1] * (len(table.columns) - 1)
        kinds = [column.kind for column in table.columns]
        rows = [
            [self._shown(value, kind) for value, kind in zip(row, kinds, strict=True)]
            for row in [*table.rows, *filter(None, [table.total])]
        ]
        decimals = [values.decimals_needed(column) for column in zip(*rows, strict=True)]
        headers = [values.one_line(column.header, _LONGEST_NAME) for column in table.columns]
        self._lines.append(_Line([_Box(text, "header", spans[at]) for at, text in enumerate(headers)], 5))
        top, bottom = len(self._lines) + 1, len(self._lines) + len(table.rows)
        for number, row in enumerate(rows, top):
            look = "long cell" if number <= bottom else "total"
            boxes = [_Box(value, look, spans[at], kinds[at], decimals[at]) for at, value in enumerate(row)]
            self._lines.append(_Line(boxes, 2))

        def cells(at: int) -> Cells:
            letter = get_column_letter(sum(spans[:at]) + 1)
            address = f"Summary!${letter}${top}:${letter}${bottom}"
            return Cells(headers[at], address, [row[at] for row in rows[: len(table.rows)]])

        if with_chart:
            drawn = [[column.header for column in table.columns].index(header) for header in table.chart]
            self._chart(cells(0), [cells(at) for at in drawn], kinds[drawn[0]])

    def _chart(self, names: Cells, columns: Sequence[Cells], kind: Kind) -> None:
        numbers = [abs(v) for column in columns for v in column.values if isinstance(v, int | float)]
        if not any(numbers):
            return
        decimals = values.decimals_needed(numbers) if max(numbers) < 10 else 0
        scale = values.number_format(
            kind, self._report.currency._replace(decimals=decimals), decimals, padded=False
        )
        chart = bar_chart(names, columns, scale)
        self.gap()
        row = len(self._lines)
        chart.anchor = TwoCellAnchor(
            "twoCell", AnchorMarker(row=row), AnchorMarker(self._columns, row=row + 1)
        )
        self._sheet.add_chart(chart)
        self.gap(max(170, min(290, 60 + len(names.values) * (12 + 7 * len(columns)))))

    def _shown(self, value: Value, kind: Kind) -> Stored:
        kept = values.stored(value, kind, self._report)
        if isinstance(kept, str):
            return values.one_line(kept, _LONGEST_NAME)
        return values.in_major_units(kept, kind, self._report.currency)

    def _needs(self, box: _Box) -> float:
        """The width of each of its columns at which the box fits on one line."""
        width = values.width([box.value], box.kind, self._report.currency, box.decimals)
        return width * box.size / 11 / box.span

    def write(self) -> None:
        sheet, currency = self._sheet, self._report.currency
        # Text wraps, but a number without room turns into ####.
        numbers = [box for line in self._lines for box in line.boxes if not isinstance(box.value, str)]
        width = ceil(max([_COLUMN_WIDTH, *map(self._needs, numbers)]))
        for column in range(1, self._columns + 1):
            sheet.column_dimensions[get_column_letter(column)].width = width
        sheet.sheet_view.showGridLines = False
        sheet.print_area = f"A1:{get_column_letter(self._columns)}{len(self._lines)}"
        set_page(sheet, one_page=True)

        styles: dict[tuple[str, str], StyledCell] = {}
        for number, line in enumerate(self._lines, 1):
            cells: list[StyledCell] = []
            row: list[Stored] = []
            for box in line.boxes:
                shown_as = values.number_format(box.kind, currency, box.decimals, padded=box.look != "figure")
                if (style := (box.look, shown_as)) not in styles:
                    styles[style] = StyledCell(sheet, number_format=shown_as, **LOOKS[box.look])
                if box.span > 1:
                    sheet.merge(number, len(cells) + 1, len(cells) + box.span)
                cells += [styles[style]] * box.span
                row += [box.value] + [None] * (box.span - 1)
            # Spreadsheets do not fit a row's height to merged cells.
            heights = [1.3 * box.size * max(1, ceil(self._needs(box) / width)) for box in line.boxes]
            sheet.row_dimensions[number].height = round(max(heights, default=0) + line.padding)
            sheet.write(cells, row)
