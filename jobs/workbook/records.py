"""The Records sheets, and other lists of rows."""

from collections.abc import Sequence

from openpyxl.utils import get_column_letter
from openpyxl.worksheet.header_footer import HeaderFooterItem

from jobs.workbook import values
from jobs.workbook.content import Listing, Report, Value
from jobs.workbook.looks import LINE_HEIGHT
from jobs.workbook.spool import Batch, Spool, in_batches
from jobs.workbook.streaming import Book, Sheet
from jobs.workbook.values import Stored

# In widths of a digit. Past _LANDSCAPE a printed sheet gets too small to read, so its text is wrapped sooner.
_PADDING, _FILTER_BUTTON, _WIDEST, _WIDEST_IF_CROWDED, _PORTRAIT, _LANDSCAPE = 3, 3, 60, 36, 105, 150


class Records:
    """A sheet's widths come before its rows, so the rows are measured on their way to a scratch file."""

    def __init__(self, report: Report, listing: Listing, spool: Spool) -> None:
        self._report, self._spool, self._name, self._columns = report, spool, listing.name, listing.columns
        self._headers = [values.clean(column.header) for column in listing.columns]
        self._needed = [0.0] * len(listing.columns)
        self._decimals = [column.decimals for column in listing.columns]
        self._wrapped: set[int] = set()
        for rows in in_batches(listing.rows, len(self._headers)):
            columns = zip(range(len(self._headers)), zip(*rows, strict=True), strict=True)
            spool.add([self._measured(*each) for each in columns])
        self._widths = self._fitted(self._headers, _WIDEST)
        if sum(self._widths) > _LANDSCAPE:
            words = [max(header.split(), key=len, default="") for header in self._headers]
            self._widths = self._fitted(words, _WIDEST_IF_CROWDED)
        self._wrapped |= {at for at, width in enumerate(self._widths) if self._needed[at] + 2 > width}

    def _measured(self, index: int, column: Sequence[Value]) -> Sequence[Stored]:
        kind, currency = self._columns[index].kind, self._report.currency
        shown = values.stored_column(column, kind, self._report)
        if kind == "money":
            shown = [values.in_major_units(value, kind, currency) for value in shown]
        self._needed[index] = max(self._needed[index], values.width(shown, kind, currency))
        if any("\n" in value for value in shown if isinstance(value, str)):
            self._wrapped.add(index)
        if kind == "quantity":
            self._decimals[index] = max(self._decimals[index], values.decimals_needed(shown))
        return shown

    def _fitted(self, headers: list[str], widest: int) -> list[int]:
        widths = (
            max(values.text_width(header) + _FILTER_BUTTON, needed + (decimals and decimals + 1)) + _PADDING
            for header, needed, decimals in zip(headers, self._needed, self._decimals, strict=True)
        )
        return [round(min(width, widest)) for width in widths]

    def add_to(self, book: Book, sheet_rows: int) -> None:
        """Write the rows, on as many sheets as they need."""
        batches, count, room = iter(self._spool), self._spool.rows, sheet_rows - 1
        columns: Batch = [()]
        for number, done in enumerate(range(0, count or 1, room), 1):
            sheet = Sheet(book, self._name if number == 1 else f"{self._name} {number}")
            left = min(room, count - done)
            sheet.auto_filter.ref = sheet.extent = f"A1:{get_column_letter(len(self._headers))}{left + 1}"
            styles = self._begin(sheet)
            while left:
                columns = columns if columns[0] else next(batches)
                part, columns = [each[:left] for each in columns], [each[left:] for each in columns]
                sheet.write_columns(styles, part, self._heights(part))
                left -= len(part[0])

    def _heights(self, columns: list[Sequence[Stored]]) -> Sequence[float]:
        """Of each row, or 0 for the usual. LibreOffice does not always make room for wrapped text."""
        lines = [
            [values.lines(str(value), self._widths[at] - _PADDING) for value in columns[at]]
            for at in self._wrapped
        ]
        return [LINE_HEIGHT * max(row) for row in zip(*lines, strict=True)] or [0] * len(columns[0])

    def _begin(self, sheet: Sheet) -> list[int]:
        """Lay the sheet out and write its headers. Returns the style of each column."""
        styles, lines = [], 1
        for at, (column, width) in enumerate(zip(self._columns, self._widths, strict=True)):
            sheet.column_dimensions[get_column_letter(at + 1)].width = width
            shown_as = values.number_format(column.kind, self._report.currency, self._decimals[at])
            styles.append(sheet.style("long cell" if at in self._wrapped else "cell", shown_as))
            lines = max(lines, values.lines(self._headers[at], width - _FILTER_BUTTON))
        sheet.freeze_panes = "A2"
        sheet.set_page(one_page=False, landscape=sum(self._widths) > _PORTRAIT)
        _label_pages(sheet, self._report, empty=not self._spool.rows)
        sheet.write([sheet.style("header")] * len(styles), self._headers, 7 + LINE_HEIGHT * lines)
        return styles


def _label_pages(sheet: Sheet, report: Report, *, empty: bool) -> None:
    """A printed page that strays from its Summary still says what it is."""
    sheet.print_title_rows = "1:1"
    subject = [report.marker, report.period, report.empty.partition(". ")[0] if empty else report.title]
    header, footer = HeaderFooterItem(), HeaderFooterItem()
    header.left.text = _literal(" · ".join(filter(None, subject)), 120)
    footer.left.text = _literal(f"Times in {report.zone} · {report.owner}".strip(" ·"), 70)
    footer.right.text = "Page &P of &N"
    sheet.oddHeader, sheet.oddFooter = header, footer


def _literal(text: str, longest: int) -> str:
    # "&" begins a code there, and Excel refuses a header or footer of over 255 characters.
    return values.one_line(text, longest).replace("&", "&&")
