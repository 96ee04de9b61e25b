"""Reports as Excel workbooks: content in, a file out, and the records back for the audit.

Importing this is cheap: openpyxl is loaded by the first call.
"""

from collections.abc import Iterator
from pathlib import Path

from jobs.factory.workbook.content import Column, Currency, Figure, Kind, Report, Row, Table, Value

__all__ = [
    "Column",
    "Currency",
    "Figure",
    "Kind",
    "Report",
    "Row",
    "Table",
    "Value",
    "as_stored",
    "read_records",
    "write",
]

EXCEL_ROWS = 1_048_576


def write(report: Report, path: Path, *, sheet_rows: int = EXCEL_ROWS) -> int:
    """Make or replace the file, and its folder if need be, all at once. Returns the number of records.

    The same content gives the same bytes. Records go on to another sheet after `sheet_rows` rows.
    """
    from jobs.factory.workbook import writing

    return writing.write(report, path, sheet_rows)


def read_records(source: Path | bytes) -> Iterator[tuple[Value, ...]]:
    """The rows of every Records sheet, without headers: money in minor units, times as naive wall time.

    A file that is missing or is no report raises MinutelyError.
    """
    from jobs.factory.workbook import reading

    return reading.read_records(source)


def as_stored(report: Report) -> Iterator[tuple[Value, ...]]:
    """The rows that `read_records` must give for a workbook of this report, with nothing written.

    Times lose their zone and fractions of a second, and text its control characters and excess length.
    """
    from jobs.factory.workbook import values

    return values.as_stored(report)
