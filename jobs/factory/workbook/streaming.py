"""openpyxl's write-only mode, made quicker, repeatable and free of named temporary files.

Everything that leans on openpyxl's private parts is here, and is why its minor version is pinned.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING, Any, cast
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from openpyxl import Workbook
from openpyxl.cell import Cell
from openpyxl.utils.datetime import WINDOWS_EPOCH
from openpyxl.worksheet._writer import WorksheetWriter
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.writer.excel import ExcelWriter

from jobs.factory.workbook.values import Stored, escape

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


class StyledCell(Cell):
    """A cell that is styled once and written many times. openpyxl would look its style up on each."""

    has_style = True
    hyperlink: Any = None
    style_id = 0

    def __init__(self, sheet: Any, **style: Any) -> None:
        super().__init__(sheet, 1, 1)
        for name, part in style.items():
            setattr(self, name, part)
        self.style_id = super().style_id


class _SheetWriter(WorksheetWriter):
    def cleanup(self) -> None:
        """Its scratch file is closed by the sheet."""


class Sheet(WriteOnlyWorksheet):
    """Set the extent, widths and panes before the first row. The rest may come at any time."""

    extent: str
    _writer: Any
    _rows: Any

    def __init__(self, book: Any, title: str) -> None:
        super().__init__(book, title)
        book._add_sheet(self)
        self._scratch = scratch_file()
        self._written = 0

    def write(self, cells: Sequence[StyledCell], values: Sequence[Stored], height: float = 0) -> None:
        """Add a row of values, each in the style of its cell."""
        self._written += 1
        if height:
            self.row_dimensions[self._written].height = min(round(height), _TALLEST)
        self.append([cells, values])
        self.row_dimensions.clear()

    def calculate_dimension(self) -> str:
        """Without it in the file, a reader parses the whole sheet just to learn its size."""
        return self.extent

    def merge(self, row: int, first: int, last: int) -> None:
        self.merged_cells.ranges.add(CellRange(min_row=row, max_row=row, min_col=first, max_col=last))

    def discard(self) -> None:
        # After a failure the XML is half written, and closing it may fail in the same way again.
        for stream in self._rows, self._writer, self._scratch:
            if stream is not None:
                with suppress(Exception):
                    stream.close()

    def _get_writer(self) -> None:
        if self._writer is None:
            self._writer = _SheetWriter(self, self._scratch)
            self._writer.write_top()

    def _values_to_row(self, row: list[Any], index: int) -> Iterator[Cell]:
        # The type is set, never guessed from the value: a guess makes "=1+1" a formula and "#N/A" an error.
        for column, (cell, value) in enumerate(zip(*row, strict=True), 1):
            if isinstance(value, str):
                cell.data_type, cell._value = "s", escape(value)
            else:
                number = (value - WINDOWS_EPOCH) / _DAY if isinstance(value, datetime) else value
                cell.data_type, cell._value = "n", number
            cell.row, cell.column = index, column
            yield cell


class _Archive:
    """Takes what openpyxl gives it, and records neither the time nor the host."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self.namelist = archive.namelist

    def writestr(self, name: str, data: str | bytes) -> None:
        self._archive.writestr(self._entry(name), data)

    def write(self, scratch: IO[bytes], name: str) -> None:
        entry = self._entry(name)
        entry.file_size = scratch.tell()  # tells zipfile whether it needs 64-bit sizes
        scratch.seek(0)
        with self._archive.open(entry, "w") as packed:
            shutil.copyfileobj(scratch, packed)

    @staticmethod
    def _entry(name: str) -> ZipInfo:
        entry = ZipInfo(name, _NO_TIME.timetuple()[:6])
        entry.compress_type, entry.create_system = ZIP_DEFLATED, 0
        return entry


def save(book: Workbook, file: IO[bytes]) -> None:
    book.properties.created = book.properties.modified = _NO_TIME
    with ZipFile(file, "w") as archive:
        ExcelWriter(book, cast(ZipFile, _Archive(archive))).write_data()
