"""The rows of a CSV file."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from jobs.factory.intake.cells import Cell, Progress, Refused, Sheet

SEPARATORS = ",;\t|"


def sheets(name: str, data: bytes, encoding: str | None, progress: Progress) -> list[Sheet]:
    """The file as each separator would split it. The right one is the one that gives a header."""
    codec = encoding or "utf-8-sig"
    try:
        top = data.decode(codec)[:20]
    except LookupError:
        raise Refused(name, f"{encoding!r} is not a text encoding. Try cp1252 or utf-16.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise Refused(
            name,
            f"line {line} is not {encoding or 'UTF-8'} text. Save the file as CSV UTF-8, or name its "
            "encoding: --encoding cp1252 for Excel's plain CSV in Western Europe and the Americas, "
            "--encoding utf-16 for its Unicode Text.",
        ) from None
    declared = re.match('\ufeff?"?sep=([^\r\n"])', top, re.IGNORECASE)
    return [
        Sheet("", partial(_rows, name, data, codec, separator, progress), separator)
        for separator in dict.fromkeys((declared[1] if declared else "") + SEPARATORS)
    ]


def _rows(
    name: str, data: bytes, codec: str, separator: str, progress: Progress
) -> Iterator[tuple[int, list[Cell]]]:
    stream = io.BytesIO(data)
    text = io.TextIOWrapper(stream, encoding=codec, newline="")
    # Strict, or one stray quote would swallow the rows after it without a word.
    reader: Any = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
            if not line % 4096:
                progress(stream.tell() / len(data))
    except csv.Error as error:
        cure = 'A cell that starts with " must end with one, and each " inside it is doubled.'
        raise Refused(name, f"line {line} cannot be split into cells ({error}). {cure}") from None
