"""Standard output and error, whatever they are connected to."""

import io
import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

from minutely.system.files import open_private, private_folder


def accept_any_text() -> None:
    """A character that the stream's encoding lacks is escaped, and is no error."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            if sys.platform == "win32":
                # A console takes any text. A pipe or file would get the ANSI code page, and lose names.
                encoding = None if os.environ.get("PYTHONIOENCODING") else "utf-8"
                stream.reconfigure(encoding=encoding, errors="backslashreplace")
            elif stream.encoding.lower() != "utf-8":
                stream.reconfigure(errors="backslashreplace")


def shell_word(word: object) -> str:
    """`word` as the user would type it in a command."""
    if sys.platform == "win32":
        return str(word) if re.fullmatch(r"[\w:./\\-]+", str(word)) else f'"{word}"'
    from shlex import quote

    return quote(str(word))


def is_missing() -> bool:
    """As under pythonw, which is how a scheduled task runs without a window."""
    return sys.stderr is None


def write_to(log: Path) -> None:
    """Stand in for the missing streams. The log is made only if something is said."""
    sys.stderr = io.TextIOWrapper(_DatedLines(log), "utf-8", "backslashreplace", line_buffering=True)
    sys.stdout = sys.stdout or sys.stderr


class _DatedLines(io.BytesIO):
    def __init__(self, log: Path) -> None:
        super().__init__()
        self._log = log

    def write(self, data: object, /) -> int:
        assert isinstance(data, bytes)
        date = time.strftime("%Y-%m-%dT%H:%M:%S%z ").encode()
        if data:
            with suppress(OSError):
                for folder in (self._log.parents[1], self._log.parent):
                    private_folder(folder)
                with open(open_private(self._log, os.O_WRONLY | os.O_APPEND), "wb") as file:
                    file.write(b"".join(date + line for line in data.splitlines(keepends=True)))
        return len(data)
