"""Reading a report's records back."""

import re
from collections.abc import Iterator
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from openpyxl import load_workbook

from jobs.workbook.values import Stored, money_decimals, plain_number, unescape
from minutely import MinutelyError


def read_records(source: Path | bytes) -> Iterator[tuple[Stored, ...]]:
    name = "The workbook" if isinstance(source, bytes) else source
    try:
        with BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            yield from _rows(file)
    except OSError as error:
        raise MinutelyError(f"{name} cannot be read: {error.strerror or error}.") from error
    except Exception as error:  # a damaged file fails anywhere in zipfile, zlib, the XML parser or openpyxl
        raise MinutelyError(f"{name} is damaged or is not a report: {error}.") from error


def _rows(file: IO[bytes]) -> Iterator[tuple[Stored, ...]]:
    with closing(load_workbook(file, read_only=True, keep_links=False)) as book:
        if "Records" not in book.sheetnames:
            raise ValueError("it has no sheet named Records")
        for name in book.sheetnames:
            if re.fullmatch(r"Records( [0-9]+)?", name):
                sheet: Any = book[name]
                sheet.reset_dimensions()  # a wrong stored size would hide rows
                rows = sheet.iter_rows()
                columns = len(next(rows, ()))
                for row in rows:
                    yield (*map(_value, row), *[None] * (columns - len(row)))


def _value(cell: Any) -> Stored:
    value: Stored = cell.value
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, int | float):
        return plain_number(value * 10 ** (money_decimals(cell.number_format) or 0))
    return value
