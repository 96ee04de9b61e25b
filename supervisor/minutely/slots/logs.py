"""Log files. No output passes through a supervisor, so none is held up or lost when one dies."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from minutely.system.files import replace_file

Log = Callable[[str], object]
"""Takes one line about a decision."""

OUTPUT_LIMIT = 16 * 1024


def size(log: Path) -> int:
    try:
        return log.stat().st_size
    except OSError:
        return 0


def tail(log: Path, start: int, limit: int) -> bytes:
    """The last `limit` bytes of what stands from `start` on, or of all if the log was rotated since."""
    try:
        with open(log, "rb") as file:
            end = file.seek(0, os.SEEK_END)
            file.seek(max(start if start <= end else 0, end - limit))
            return file.read(limit)
    except OSError:
        return b""


def output_since(log: Path, start: int) -> str:
    return as_text(tail(log, start, OUTPUT_LIMIT), OUTPUT_LIMIT)


def as_text(data: bytes, limit: int) -> str:
    """The end of some output, which was cut if it has `limit` bytes."""
    text = data.decode(errors="replace").replace("\0", "\ufffd")
    if len(data) < limit:
        return text
    # The cut line goes too, since half a secret could not be recognised and blotted out.
    whole_lines = text.split("\n", 1)[-1] or text[1000:]
    return f"[earlier output is cut]\n{whole_lines}"


def rotate(log: Path, limit: int, however_short: bool = False) -> None:
    """Copy and truncate, because the writer holds the file open. A line written between the two is lost."""
    if size(log) > (0 if however_short else limit):
        with suppress(OSError):
            replace_file(log.with_name(f"{log.name}.1"), tail(log, 0, 2 * limit))
        with suppress(OSError):
            os.truncate(log, 0)
