"""openpyxl's write-only mode, made quicker, repeatable and free of named temporary files.

openpyxl writes all but the rows, whose XML is made here a column at a time, several times as fast.
Everything that leans on openpyxl's private parts is here, and is why its minor version is pinned.
"""

import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from io import BytesIO
from itertools import count, repeat
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING, Any, cast
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from openpyxl import Workbook
from openpyxl.cell import Cell
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import WINDOWS_EPOCH
from openpyxl.worksheet._writer import WorksheetWriter
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.writer.excel import ExcelWriter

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


def scratch_file() -> IO[bytes]:
    """In memory while small, and then a file without a name, which a killed process cannot leave behind."""
    return SpooledTemporaryFile(max_size=1 << 20)


class _SheetWriter(WorksheetWriter):
    def cleanup(self) -> None:
        """It has no file to remove."""


class _Outline(BytesIO):
    """A sheet's XML without its rows, which are in `rows`."""

    def __init__(self) -> None:
        super().__init__()
        self.rows = scratch_file()


class Sheet(WriteOnlyWorksheet):
    extent: str
    _writer: Any
    _rows: Any

    def __init__(self, book: Any, title: str) -> None:
        super().__init__(book, title)
        book._add_sheet(self)
        self._outline = _Outline()
        self._written = 0

    def style(self, **parts: Any) -> int:
        """The number by which cells have this font, fill, border, alignment and number format."""
        cell = Cell(self, 1, 1)
        for name, part in parts.items():
            setattr(cell, name, part)
        return cell.style_id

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
        self.merged_cells.ranges.add(CellRange(min_row=row, max_row=row, min_col=first, max_col=last))

    def discard(self) -> None:
        # After a failure, closing may fail in the same way again.
        for stream in self._rows, self._writer, self._outline.rows:
            if stream is not None:
                with suppress(Exception):
                    stream.close()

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


def save(book: Workbook, file: IO[bytes]) -> None:
    book.properties.created = book.properties.modified = _NO_TIME
    with ZipFile(file, "w") as archive:
        ExcelWriter(book, cast(ZipFile, _Archive(archive))).write_data()
