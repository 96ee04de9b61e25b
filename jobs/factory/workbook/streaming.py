"""openpyxl's write-only mode, made quicker, repeatable and free of named temporary files.

Everything that leans on openpyxl's private parts is here, and is why its minor version is pinned.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from openpyxl import Workbook
from openpyxl.cell import Cell
from openpyxl.utils.datetime import to_excel
from openpyxl.worksheet._write_only import WriteOnlyWorksheet
from openpyxl.worksheet._writer import WorksheetWriter
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.writer.excel import ExcelWriter

from jobs.factory.workbook.values import Stored, escape

# The earliest time that a zip file can hold. A real one would make each build differ.
_NO_TIME = datetime(1980, 1, 1)


def scratch_file() -> IO[bytes]:
    """In memory while small, and then a file without a name, which a killed process cannot leave behind."""
    return SpooledTemporaryFile(max_size=1 << 20)


class StyledCell(Cell):
    """A cell that is styled once and written many times. openpyxl would look its style up on each."""

    has_style = True
    hyperlink = None
    style_id = 0

    def __init__(self, sheet: Any, **style: Any) -> None:
        super().__init__(sheet)
        for name, part in style.items():
            setattr(self, name, part)
        self.style_id = super().style_id


class _SheetWriter(WorksheetWriter):
    def cleanup(self) -> None:
        """Its scratch file is closed by the sheet."""


class Sheet(WriteOnlyWorksheet):
    """Set widths, panes and a row's height before writing the row. The rest may come at any time."""

    _writer: Any
    _rows: Any

    def __init__(self, book: Any, title: str) -> None:
        super().__init__(book, title)
        book._add_sheet(self)
        self._scratch = scratch_file()

    def write(self, cells: Sequence[StyledCell], values: Sequence[Stored]) -> None:
        """Add a row of values, each in the style of its cell."""
        self.append((cells, values))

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

    def _values_to_row(self, row: tuple[Sequence[Any], Sequence[Stored]], number: int) -> Iterator[Cell]:
        # The type is set, never guessed from the value: a guess makes "=1+1" a formula and "#N/A" an error.
        for column, (cell, value) in enumerate(zip(*row, strict=True), 1):
            if isinstance(value, str):
                cell.data_type, cell._value = "s", escape(value)
            else:
                cell.data_type, cell._value = "n", to_excel(value) if isinstance(value, datetime) else value
            cell.row, cell.column = number, column
            yield cell


class _Archive(ZipFile):
    """Takes what openpyxl gives it, and records neither the time nor the host."""

    def writestr(self, name: Any, data: Any, *_: Any, **__: Any) -> None:
        super().writestr(self._entry(name), data)

    def write(self, scratch: Any, name: Any = None, *_: Any, **__: Any) -> None:
        entry = self._entry(name)
        entry.file_size = scratch.tell()  # tells zipfile whether it needs 64-bit sizes
        scratch.seek(0)
        with self.open(entry, "w") as packed:
            shutil.copyfileobj(scratch, packed)

    @staticmethod
    def _entry(name: str) -> ZipInfo:
        entry = ZipInfo(name, _NO_TIME.timetuple()[:6])
        entry.compress_type, entry.create_system = ZIP_DEFLATED, 0
        return entry


def save(book: Workbook, file: IO[bytes]) -> None:
    book.properties.created = book.properties.modified = _NO_TIME
    with _Archive(file, "w") as archive:
        ExcelWriter(book, archive).write_data()
