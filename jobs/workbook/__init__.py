"""Reports as Excel workbooks: content in, a file out, and the records back for the audit.

This is public: see docs/workbooks.md. Importing it is cheap: openpyxl is loaded by the first call.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobs.workbook.content import Column, Currency, Figure, Kind, Listing, Report, Row, Table, Value
from jobs.workbook.letter import Letter, compose
from jobs.workbook.periods import period_in_words
from jobs.workbook.tabulation import EXCEL_ROWS, from_rows
from minutely import FileInUse, Snooze

__all__ = [
    "Column",
    "Currency",
    "Figure",
    "Kind",
    "Letter",
    "Listing",
    "Report",
    "Row",
    "Table",
    "Value",
    "as_stored",
    "compose",
    "from_rows",
    "period_in_words",
    "read_records",
    "waiting_for_open_files",
    "write",
]


def write(report: Report, path: Path, *, sheet_rows: int = EXCEL_ROWS) -> int:
    """Make or replace the file, and its folder if need be, all at once. Returns the number of records.

    The same content gives the same bytes. Records go on to another sheet after `sheet_rows` rows.
    """
    from jobs.workbook import writing

    return writing.write(report, path, sheet_rows)


@contextmanager
def waiting_for_open_files() -> Iterator[None]:
    """In a job: try again in a minute, without using an attempt, if another program holds a file open."""
    try:
        yield
    except FileInUse as error:
        raise Snooze("1m", str(error)) from None


def read_records(source: Path | bytes) -> Iterator[tuple[Value, ...]]:
    """The rows of every Records sheet, without headers: money in minor units, times as naive wall time.

    A file that is missing or is no report raises MinutelyError.
    """
    from jobs.workbook import reading

    return reading.read_records(source)


def as_stored(report: Report) -> Iterator[tuple[Value, ...]]:
    """The rows that `read_records` must give for a workbook of this report, with nothing written.

    Times lose their zone and fractions of a second, and text its control characters and excess length.
    """
    from jobs.workbook import values

    return values.as_stored(report)
