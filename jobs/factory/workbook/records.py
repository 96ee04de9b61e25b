"""The Records sheets."""

import pickle
from collections.abc import Iterator
from itertools import islice
from typing import IO

from openpyxl import Workbook
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.header_footer import HeaderFooterItem

from jobs.factory.workbook import values
from jobs.factory.workbook.content import Report
from jobs.factory.workbook.looks import LINE_HEIGHT, LOOKS, set_page
from jobs.factory.workbook.streaming import Sheet, StyledCell
from jobs.factory.workbook.values import Stored

_BATCH = 1000
_PADDING, _FILTER_BUTTON, _WIDEST, _PORTRAIT = 3, 3, 60, 115  # widths of a digit


class Records:
    """A sheet's widths come before its rows, so the rows are measured on their way to a scratch file."""

    def __init__(self, report: Report, scratch: IO[bytes]) -> None:
        self.count = 0
        self._report, self._scratch = report, scratch
        self._headers = [values.clean(column.header) for column in report.columns]
        self._widths = [values.text_width(header) + _FILTER_BUTTON for header in self._headers]
        self._decimals = [0] * len(report.columns)
        self._wrapped: set[int] = set()
        rows = values.as_stored(report)
        while batch := list(islice(rows, _BATCH)):
            self.count += len(batch)
            pickle.dump([self._measured(*each) for each in enumerate(zip(*batch, strict=True))], scratch)

    def _measured(self, index: int, column: tuple[Stored, ...]) -> list[Stored]:
        kind, currency = self._report.columns[index].kind, self._report.currency
        shown = [values.in_major_units(value, kind, currency) for value in column]
        self._widths[index] = max(self._widths[index], values.width(shown, kind, currency))
        if self._widths[index] + _PADDING > _WIDEST or any("\n" in v for v in shown if isinstance(v, str)):
            self._wrapped.add(index)
        if kind == "quantity":
            self._decimals[index] = max(self._decimals[index], values.decimals_needed(shown))
        return shown

    def _rows(self) -> Iterator[tuple[Stored, ...]]:
        self._scratch.seek(0)
        for _ in range(0, self.count, _BATCH):
            yield from zip(*pickle.load(self._scratch), strict=True)

    def add_to(self, book: Workbook, sheet_rows: int) -> None:
        rows, room = self._rows(), sheet_rows - 1
        for number, done in enumerate(range(0, self.count or 1, room), 1):
            sheet = Sheet(book, "Records" if number == 1 else f"Records {number}")
            last_row = min(room, self.count - done) + 1
            sheet.auto_filter.ref = sheet.extent = f"A1:{get_column_letter(len(self._headers))}{last_row}"
            cells = self._begin(sheet)
            for row in islice(rows, room):
                sheet.write(cells, row, self._height(row) if self._wrapped else 0)

    def _height(self, row: tuple[Stored, ...]) -> float:
        """LibreOffice does not always make room for wrapped text by itself."""
        return LINE_HEIGHT * max(values.lines(str(row[index]), _WIDEST - _PADDING) for index in self._wrapped)

    def _begin(self, sheet: Sheet) -> list[StyledCell]:
        """Lay the sheet out and write its headers. Returns a cell for each column."""
        cells, whole_width = [], 0.0
        for index, (column, decimals) in enumerate(zip(self._report.columns, self._decimals, strict=True)):
            needed = self._widths[index] + (decimals and decimals + 1) + _PADDING
            width = sheet.column_dimensions[get_column_letter(index + 1)].width = round(min(needed, _WIDEST))
            whole_width += width
            shown_as = values.number_format(column.kind, self._report.currency, decimals)
            look = LOOKS["long cell" if index in self._wrapped else "cell"]
            cells.append(StyledCell(sheet, number_format=shown_as, **look))
        sheet.freeze_panes = "A2"
        set_page(sheet, one_page=False, landscape=whole_width > _PORTRAIT)
        _label_pages(sheet, self._report, empty=not self.count)
        sheet.write([StyledCell(sheet, **LOOKS["header"])] * len(cells), self._headers, height=22)
        return cells


def _label_pages(sheet: Sheet, report: Report, *, empty: bool) -> None:
    """A printed page that strays from its Summary still says what it is."""
    sheet.print_title_rows = "1:1"
    subject = [report.marker, report.period, report.empty.partition(". ")[0] if empty else report.title]
    header, footer = HeaderFooterItem(), HeaderFooterItem()
    header.left.text = _literal(" · ".join(filter(None, subject)), 120)
    footer.left.text = _literal(f"Times in {report.zone} · {report.plant}", 70)
    footer.right.text = "Page &P of &N"
    sheet.oddHeader, sheet.oddFooter = header, footer


def _literal(text: str, longest: int) -> str:
    # "&" begins a code there, and Excel refuses a header or footer of over 255 characters.
    return values.one_line(text, longest).replace("&", "&&")
