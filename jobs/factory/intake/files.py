"""A file as sheets of rows. A CSV file is read here, and a workbook by `workbooks`."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from jobs.factory.intake.cells import Cell, Sheet
from jobs.factory.intake.questions import Refused, answer, question

LARGEST_FILE = 100 * 2**20
SEPARATORS = ",;\t|"


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            too_large = path.stat().st_size > LARGEST_FILE
            data = b"" if too_large else stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise Refused(str(path), f"it cannot be read ({error.strerror}).") from None
    if too_large or len(data) > LARGEST_FILE:
        raise Refused(path.name, f"it is larger than the limit of {LARGEST_FILE >> 20} MB. Split it.")
    return data


def is_workbook(name: str, data: bytes) -> bool:
    named = name.lower().endswith((".xlsx", ".xlsm", ".ods"))
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or (named and bool(data))


def sheets_of(name: str, data: bytes, encoding: str | None, questions: list[str]) -> list[Sheet]:
    """A workbook's sheets, or a CSV file as each separator would split it."""
    if is_workbook(name, data):
        from jobs.factory.intake import workbooks

        return workbooks.sheets(name, data)
    codec = encoding or "utf-8-sig"
    try:
        top = data.decode(codec)[:20]
    except LookupError:
        raise Refused(name, f"{encoding!r} is not a text encoding. Try cp1252 or utf-16.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        questions.append(
            question(
                f"line {line} is not {encoding or 'UTF-8'} text. How was the file saved?",
                answer("As Excel's plain CSV, in Western Europe or the Americas", encoding="cp1252"),
                answer("As Excel's Unicode Text", encoding="utf-16"),
            )
        )
        if encoding or b"\0" in data[:200]:
            raise Refused(name, *questions) from None
        codec, top = "cp1252", data[:20].decode(errors="replace")  # Reading on shows what else is open.
    declared = re.match('\ufeff?"?sep=([^\r\n"])', top, re.IGNORECASE)
    return [
        Sheet("", partial(_rows, name, data, codec, separator), separator)
        for separator in dict.fromkeys((declared[1] if declared else "") + SEPARATORS)
    ]


def _rows(name: str, data: bytes, codec: str, separator: str) -> Iterator[tuple[int, list[Cell]]]:
    text = io.TextIOWrapper(io.BytesIO(data), encoding=codec, errors="replace", newline="")
    # Strict, or one stray quote would swallow the rows after it without a word.
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row  # type: ignore[misc]
            line = reader.line_num + 1
    except csv.Error as error:
        cure = 'A cell that starts with " must end with one, and each " inside it is doubled.'
        raise Refused(name, f"line {line} cannot be split into cells ({error}). {cure}") from None
