"""Putting a workbook on disk, whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from errno import EDQUOT, ENOSPC
from pathlib import Path
from tempfile import mkstemp
from typing import IO

from jobs.workbook.content import Listing, Report
from jobs.workbook.records import Records
from jobs.workbook.spool import Spool
from jobs.workbook.streaming import Book
from jobs.workbook.summary import add_summary
from jobs.workbook.values import one_line
from minutely import MinutelyError, Unavailable, put_in_place


def write(report: Report, path: Path, sheet_rows: int) -> int:
    book = Book()
    book.properties.creator = "Minutely"
    book.properties.title = one_line(f"{report.title}, {report.period}".strip(", "), 200)
    try:
        with closing(Spool()) as spool:
            records = Records(report, Listing("Records", report.columns, report.rows), spool)
            add_summary(book, report, empty=not spool.rows)
            records.add_to(book, sheet_rows)
        for listing in report.listings:
            with closing(Spool()) as more:
                Records(report, listing, more).add_to(book, sheet_rows)
        with replacing(path) as file:
            book.write(file)
    except OSError as error:
        # A full disk is the host's trouble and costs the job no attempt.
        failure = Unavailable if error.errno in (ENOSPC, EDQUOT) else MinutelyError
        raise failure(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        book.discard()
    return spool.rows


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` once it is whole."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Private to the user, and named as the engine expects of what a killed process leaves behind.
    descriptor, temporary = mkstemp(prefix=f".{path.name}.", suffix=".tmp", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        put_in_place(Path(temporary), path)
    finally:
        Path(temporary).unlink(missing_ok=True)
