"""openpyxl's write-only mode, made quicker, repeatable and free of named temporary files.

openpyxl writes all but the rows, whose XML is made here a column at a time, several times as fast.
So is that of merged cells, and workbooks with the same styles share the work on their stylesheet.
Everything that leans on openpyxl's private parts is here, and is why its minor version is pinned.
"""

import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache, partial
from io import BytesIO
from itertools import count, repeat
from typing import IO, TYPE_CHECKING, Any, cast
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from openpyxl import Workbook
from openpyxl.cell import Cell
from openpyxl.packaging.extended import ExtendedProperties
from openpyxl.styles.stylesheet import write_stylesheet
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import WINDOWS_EPOCH
from openpyxl.workbook._writer import WorkbookWriter
from openpyxl.worksheet._writer import WorksheetWriter
from openpyxl.worksheet.page import PageMargins
from openpyxl.worksheet.properties import PageSetupProperties
from openpyxl.writer.excel import ExcelWriter
from openpyxl.writer.theme import theme_xml
from openpyxl.xml import constants as parts
from openpyxl.xml.functions import tostring

from jobs.workbook.looks import LOOKS
from jobs.workbook.spool import scratch_file
from jobs.workbook.values import Stored, escape

if TYPE_CHECKING:
    # The write-only sheet borrows this one's attributes at run time, which its stubs do not show.
    from openpyxl.worksheet.worksheet import Worksheet as WriteOnlyWorksheet
else:
    from openpyxl.worksheet._write_only import WriteOnlyWorksheet

# The earliest time that a zip file can hold. A real one would make each build differ.
_NO_TIME = datetime(1980, 1, 1)
_DAY = timedelta(days=1)
_TALLEST = 409  # points, in Excel


Style = tuple[str, str]  # a key of LOOKS, and a number format


class Book(Workbook):
    def __init__(self) -> None:
        super().__init__(write_only=True)
        self.styles: dict[Style, int] = {}  # each with its number in the stylesheet

    def _setup_styles(self) -> None:
        """It needs none of its own, as `_stylesheet` has them."""

    def write(self, file: IO[bytes]) -> None:
        """The parts that ExcelWriter.write_data would write, but with the shared stylesheet."""
        self.properties.created = self.properties.modified = _NO_TIME
        with ZipFile(file, "w") as zipped:
            archive = _Archive(zipped)
            sheets: Any = ExcelWriter(self, cast(ZipFile, archive))
            book: Any = WorkbookWriter(self)
            archive.writestr(parts.ARC_APP, tostring(ExtendedProperties().to_tree()))
            archive.writestr(parts.ARC_CORE, tostring(self.properties.to_tree()))
            archive.writestr(parts.ARC_THEME, theme_xml)
            sheets._write_worksheets()
            sheets._write_charts()
            archive.writestr(parts.ARC_STYLE, _stylesheet(*self.styles))
            archive.writestr(parts.ARC_ROOT_RELS, book.write_root_rels())
            archive.writestr(parts.ARC_WORKBOOK, book.write())
            archive.writestr(parts.ARC_WORKBOOK_RELS, book.write_rels())
            sheets.manifest._write(archive, self)

    def discard(self) -> None:
        """Close what the sheets hold open."""
        for sheet in cast(list[Sheet], self.worksheets):
            for stream in filter(None, [sheet._rows, sheet._writer, sheet._outline.rows]):
                with suppress(Exception):  # After a failure, closing may fail in the same way again.
                    stream.close()


@lru_cache(32)
def _stylesheet(*styles: Style) -> bytes:
    """It numbers them from 1. Making it takes a third of the time that a short report needs."""
    book = Workbook()
    for look, number_format in styles:
        cell = Cell(book.worksheets[0], 1, 1)
        for name, part in {"number_format": number_format, **LOOKS[look]}.items():
            setattr(cell, name, part)
        cell.style_id  # noqa: B018  # Asking for it adds the style to the book.
    return cast(bytes, tostring(write_stylesheet(book)))


class _SheetWriter(WorksheetWriter):
    def cleanup(self) -> None:
        """It has no file to remove."""


class _Outline(BytesIO):
    """A sheet's XML without its rows and merged cells, which are kept beside it."""

    def __init__(self) -> None:
        super().__init__()
        self.rows = scratch_file()
        self.merges: list[str] = []


class Sheet(WriteOnlyWorksheet):
    extent: str
    _writer: Any
    _rows: Any
    _styles: dict[Style, int]

    def __init__(self, book: Any, title: str) -> None:
        super().__init__(book, title)
        book._add_sheet(self)
        self._outline, self._styles = _Outline(), book.styles
        self._written = 0

    def style(self, look: str, number_format: str = "General") -> int:
        """The number by which cells have this look and number format."""
        return self._styles.setdefault((look, number_format), len(self._styles) + 1)

    def set_page(self, *, one_page: bool, landscape: bool = False) -> None:
        """One page wide on A4. Fitting also makes it right on US Letter."""
        self.sheet_properties.pageSetUpPr = PageSetupProperties(fitToPage=True)
        self.page_setup.paperSize = 9
        self.page_setup.orientation = "landscape" if landscape else "portrait"
        self.page_setup.fitToWidth, self.page_setup.fitToHeight = 1, int(one_page)
        self.page_margins = PageMargins(
            0.6, 0.6, 0.6 if one_page else 0.85, 0.6 if one_page else 0.8, 0.4, 0.4
        )
        self.print_options.horizontalCentered = True

    def write(self, styles: Sequence[int], values: Sequence[Stored], height: float = 0) -> None:
        """Add a row of values, each in its style."""
        self.write_columns(styles, [[value] for value in values], [height])

    def write_columns(
        self, styles: Sequence[int], columns: Sequence[Sequence[Stored]], heights: Sequence[float]
    ) -> None:
        """Add a row for each height, where 0 is the usual one."""
        numbers = [str(number) for number, _ in zip(count(self._written + 1), heights)]
        self._written += len(heights)
        starts = [
            f'<row r="{number}" ht="{min(round(height), _TALLEST)}" customHeight="1">'
            if height
            else f'<row r="{number}">'
            for number, height in zip(numbers, heights, strict=True)
        ]
        cells = map(partial(_cells, numbers), map(get_column_letter, count(1)), styles, columns)
        rows = zip(starts, *cells, repeat("</row>"))
        self._outline.rows.write("".join(map("".join, rows)).encode())

    def calculate_dimension(self) -> str:
        """Without it in the file, a reader parses the whole sheet just to learn its size."""
        return self.extent

    def merge(self, row: int, first: int, last: int) -> None:
        cells = f"{get_column_letter(first)}{row}:{get_column_letter(last)}{row}"
        self._outline.merges.append(f'<mergeCell ref="{cells}"/>')

    def _get_writer(self) -> None:
        if self._writer is None:
            self._writer = _SheetWriter(self, self._outline)
            self._writer.write_top()


def _cells(rows: list[str], letter: str, style: int, values: Sequence[Stored]) -> Iterable[str]:
    contents = {value: _content(value) for value in set(values)}
    return [f'<c r="{letter}{row}" s="{style}"{contents[v]}' for row, v in zip(rows, values, strict=True)]


def _content(value: Stored) -> str:
    # The type is set, never guessed from the value: a guess makes "=1+1" a formula and "#N/A" an error.
    if isinstance(value, str):
        text = escape(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        text = text.replace("\r", "&#13;")
        space = ' xml:space="preserve"' if text != text.strip() else ""
        return f' t="inlineStr"><is><t{space}>{text}</t></is></c>'
    if isinstance(value, datetime):
        return f"><v>{(value - WINDOWS_EPOCH) / _DAY}</v></c>"
    return "/>" if value is None else f"><v>{value}</v></c>"


class _Archive:
    """Takes what openpyxl gives it, and records neither the time nor the host."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self.namelist = archive.namelist

    def writestr(self, name: str, data: str | bytes) -> None:
        self._archive.writestr(self._entry(name), data)

    def write(self, outline: _Outline, name: str) -> None:
        head, tail = re.split(rb"<sheetData ?/>|<sheetData></sheetData>", outline.getvalue())
        if outline.merges:  # They would follow a filter, but no sheet has both.
            merges = f'<mergeCells count="{len(outline.merges)}">{"".join(outline.merges)}</mergeCells>'
            tail = merges.encode() + tail
        entry = self._entry(name)
        entry.file_size = outline.rows.tell()  # tells zipfile whether it needs 64-bit sizes
        outline.rows.seek(0)
        with self._archive.open(entry, "w") as packed:
            packed.write(head + b"<sheetData>")
            shutil.copyfileobj(outline.rows, packed)
            packed.write(b"</sheetData>" + tail)

    @staticmethod
    def _entry(name: str) -> ZipInfo:
        entry = ZipInfo(name, _NO_TIME.timetuple()[:6])
        entry.compress_type, entry.create_system = ZIP_DEFLATED, 0
        return entry
