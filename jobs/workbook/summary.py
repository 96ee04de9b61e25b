"""The Summary sheet: one page for a manager, or more if one would be too small to read."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import accumulate, pairwise, starmap
from math import ceil
from typing import NamedTuple

from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.pagebreak import Break

from jobs.workbook import values
from jobs.workbook.chart import Cells, bar_chart
from jobs.workbook.content import Column, Figure, Kind, Report, Row, Table, Value
from jobs.workbook.looks import LINE_HEIGHT, LOOKS, TEXT_SIZE
from jobs.workbook.streaming import Book, Sheet
from jobs.workbook.values import Stored

_COLUMN_WIDTH, _FIGURES_ACROSS, _MOST_NOTES = 15, 3, 10
_LONGEST_NAME, _LONGEST_LINE = 60, 240
_MOST_BARS = 15
_ROWS_ON_PAGE, _MOST_ROWS, _FEWEST_ROWS, _MOST_IF_WHOLE = 24, 12, 3, 400
# How many points of height fit an A4 page for each digit of its width, and how many are still legible on one.
_PAGE_SHAPE, _TALLEST_PAGE = 7.8, 1120


class _Box(NamedTuple):
    """A value that spans some of the page's columns."""

    value: Stored
    look: str
    span: int
    kind: Kind = "text"
    decimals: int = 0

    @property
    def scale(self) -> float:
        return float(LOOKS[self.look]["font"].size / TEXT_SIZE)


class _Line(NamedTuple):
    boxes: Sequence[_Box]
    padding: float  # points of height beyond what the text needs

    def placed(self) -> Iterator[tuple[_Box, range]]:
        edges = pairwise(accumulate((box.span for box in self.boxes), initial=0))
        return zip(self.boxes, starmap(range, edges), strict=True)


def add_summary(book: Book, report: Report, *, empty: bool) -> None:
    tables = _fitted(report.tables)
    page = _Page(Sheet(book, "Summary"), report, max([6, *(len(table.columns) + 1 for table in tables)]))
    for banner in filter(None, [report.warning, report.marker]):
        page.text(banner, "banner", 8)
        page.gap(6)
    page.text(report.title, "title")
    for text, look in (report.owner, "heading"), (report.period, "line"):
        if text:
            page.text(text, look)
    page.text(f"Time zone: {report.zone}", "aside")
    if empty:
        page.gap()
        page.text(report.empty, "empty", 28)
    lines = ceil(len(report.figures) / _FIGURES_ACROSS)
    for first, last in _shares(len(report.figures), lines):
        page.figures(report.figures[first:last])
    charted = next((table for table in tables if table.chart), None)
    for table in tables:
        page.table(table, with_chart=table is charted or table.trend)
    if report.notes:
        page.heading("Notes")
        kept = report.notes if len(report.notes) <= _MOST_NOTES else report.notes[: _MOST_NOTES - 1]
        for note in kept:
            page.text(note, "line")
        if left_out := len(report.notes) - len(kept):
            page.text(f"… and {left_out:,} more lines.", "aside")
    page.write()


def _fitted(tables: Sequence[Table]) -> list[Table]:
    """The tables that have rows, cut to fit one page. The longest are shortened first."""
    tables = [table for table in tables if table.rows]
    most, lengths = _MOST_ROWS, [len(table.rows) for table in tables if not table.whole]
    while most > _FEWEST_ROWS and sum(min(most, length) for length in lengths) > _ROWS_ON_PAGE:
        most -= 1
    return [_shortened(table, _MOST_IF_WHOLE if table.whole else most) for table in tables]


def _shortened(table: Table, most: int) -> Table:
    if len(table.rows) <= most:
        return table
    kept, tail = table.rows[: most - 1], table.rows[most - 1 :]
    sums = [_sum(table, column, index, tail) for index, column in enumerate(table.columns) if index]
    return table._replace(rows=[*kept, [f"{len(tail):,} others", *sums]])


def _sum(table: Table, column: Column, index: int, rows: Sequence[Row]) -> Value:
    if column.kind in ("text", "time", "date", "number", "change") or column.header in table.not_summed:
        return None
    numbers = [Decimal(str(value)) for row in rows if isinstance(value := row[index], int | float | Decimal)]
    return sum(numbers) if numbers else None


def _shares(whole: int, parts: int) -> list[tuple[int, int]]:
    """`whole` cut into ranges that are as equal as can be."""
    return list(pairwise(ceil(whole * part / parts) for part in range(parts + 1))) if parts else []


class _Page:
    """Collects lines first, since the widest numbers settle the widths of the columns."""

    def __init__(self, sheet: Sheet, report: Report, columns: int) -> None:
        self._sheet, self._report, self._columns = sheet, report, columns
        self._lines: list[_Line] = []
        self._sections: list[int] = []  # the lines before which a page may end

    def gap(self, height: float = 10) -> None:
        self._lines.append(_Line([], height))

    def text(self, text: str, look: str, padding: float = 2) -> None:
        self._lines.append(_Line([_Box(values.one_line(text, _LONGEST_LINE), look, self._columns)], padding))

    def heading(self, text: str) -> None:
        self._sections.append(len(self._lines))
        self.gap()
        self.text(text, "heading", 5)

    def figures(self, figures: Sequence[Figure]) -> None:
        labels, numbers = [], []
        for figure, (first, last) in zip(figures, _shares(self._columns, len(figures)), strict=True):
            value = self._shown(figure.value, figure.kind)
            labels.append(_Box(self._shown(figure.label, "text"), "label", last - first))
            decimals = max(figure.decimals, values.decimals_needed([value]))
            numbers.append(_Box(value, "figure", last - first, figure.kind, decimals))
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
        decimals = [
            max(column.decimals, values.decimals_needed(cells))
            for column, cells in zip(table.columns, zip(*rows, strict=True), strict=True)
        ]
        headers = [values.one_line(column.header, _LONGEST_NAME) for column in table.columns]
        self._lines.append(_Line([_Box(text, "header", spans[at]) for at, text in enumerate(headers)], 5))
        top, bottom = len(self._lines) + 1, len(self._lines) + len(table.rows)
        for number, row in enumerate(rows, top):
            look = "long cell" if number <= bottom else "total"
            boxes = [_Box(value, look, spans[at], kinds[at], decimals[at]) for at, value in enumerate(row)]
            self._lines.append(_Line(boxes, 2))

        bars = len(table.rows) if table.trend else min(len(table.rows), _MOST_BARS)
        cut = "" if bars == len(table.rows) else f", the first {bars}"

        def cells(at: int) -> Cells:
            letter = get_column_letter(sum(spans[:at]) + 1)
            address = f"Summary!${letter}${top}:${letter}${top + bars - 1}"
            return Cells(headers[at] + cut * (not at), address, [row[at] for row in rows[:bars]])

        if with_chart:
            drawn = [[column.header for column in table.columns].index(header) for header in table.chart]
            self._chart(cells(0), [cells(at) for at in drawn], kinds[drawn[0]], table.trend)

    def _chart(self, names: Cells, columns: Sequence[Cells], kind: Kind, trend: bool) -> None:
        numbers = [abs(v) for column in columns for v in column.values if isinstance(v, int | float)]
        if not any(numbers):
            return
        decimals = values.decimals_needed(numbers) if max(numbers) < 10 else 0
        scale = values.number_format(
            kind, self._report.currency._replace(decimals=decimals), decimals, padded=False
        )
        chart = bar_chart(names, columns, scale, trend=trend)
        self._sections.append(len(self._lines))
        self.gap()
        row = len(self._lines)
        chart.anchor = TwoCellAnchor(
            "twoCell", AnchorMarker(row=row), AnchorMarker(self._columns, row=row + 1)
        )
        self._sheet.add_chart(chart)
        self.gap(200 if trend else max(170, min(310, 80 + len(names.values) * (12 + 7 * len(columns)))))

    def _shown(self, value: Value, kind: Kind) -> Stored:
        kept = values.stored(value, kind, self._report)
        if isinstance(kept, str):
            return values.one_line(kept, _LONGEST_NAME)
        return values.in_major_units(kept, kind, self._report.currency)

    def _widths(self) -> list[float]:
        """A number without room turns into ####, and wrapped names would make the page too long to read."""
        widths: list[float] = [_COLUMN_WIDTH] * self._columns
        for line in self._lines:
            for box, columns in line.placed():
                if box.look == "long cell" or not isinstance(box.value, str):
                    needed = values.width([box.value], box.kind, self._report.currency, box.decimals)
                    for column in columns:
                        widths[column] = max(widths[column], ceil((needed + 1) * box.scale / box.span))
        return widths

    def write(self) -> None:
        sheet, currency, widths = self._sheet, self._report.currency, self._widths()
        for column, width in enumerate(widths, 1):
            sheet.column_dimensions[get_column_letter(column)].width = width
        sheet.sheet_view.showGridLines = False
        sheet.print_area = sheet.extent = f"A1:{get_column_letter(self._columns)}{len(self._lines)}"
        heights = []
        for number, line in enumerate(self._lines, 1):
            cells: list[int] = []
            row: list[Stored] = []
            height = 0.0  # spreadsheets do not fit a row to merged cells
            for box, columns in line.placed():
                shown_as = values.number_format(box.kind, currency, box.decimals, padded=box.look != "figure")
                cells += [sheet.style(box.look, shown_as)] * box.span
                row += [box.value] + [None] * (box.span - 1)
                if box.span > 1:
                    sheet.merge(number, columns[0] + 1, columns[-1] + 1)
                room = sum(widths[column] for column in columns) / box.scale
                lines = values.lines(box.value, room) if isinstance(box.value, str) else 1
                height = max(height, LINE_HEIGHT * box.scale * lines)
            heights.append(height + line.padding)
            sheet.write(cells, row, heights[-1])
        self._paginate(heights, sum(widths) * _PAGE_SHAPE)

    def _paginate(self, heights: list[float], page: float) -> None:
        """Tables are cut to fit one page. With some that are kept whole, it may break between them."""
        may_cut = not any(table.whole and table.rows for table in self._report.tables)
        one_page, used = may_cut or sum(heights) <= max(page, _TALLEST_PAGE), 0.0
        self._sheet.set_page(one_page=one_page)
        for first, last in () if one_page else pairwise([0, *self._sections, len(heights)]):
            height = sum(heights[first:last])
            if used + height > page >= height:
                self._sheet.row_breaks.append(Break(first))
                used = 0
            used = (used + height) % page
