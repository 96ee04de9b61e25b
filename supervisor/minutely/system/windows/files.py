"""Files have access lists, and an open one can be neither replaced nor removed."""

import _winapi
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from minutely.system.windows import access, api

assert sys.platform == "win32"

T = TypeVar("T")

TIME_GRAIN = 0.035
DATES_EVERY_WRITE = False
TIMEOUT = 1
_DELETE, _SHARING_VIOLATION = 0x10000, 32


def make_private_folder(path: Path) -> None:
    """Only as it is made, so that an administrator's later grant to the plant's staff stays."""
    if not path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        access.close_to_others(path)


def open_private(path: Path, flags: int) -> int:
    """A file in a private folder takes on its privacy. Only one made with O_EXCL is closed by itself."""
    descriptor = os.open(path, flags | os.O_CREAT | os.O_BINARY, 0o600)
    if flags & os.O_EXCL:
        access.close_to_others(path)
    return descriptor


def patiently(act: Callable[[], T]) -> T:
    """Our own readers, virus scanners and the search index all keep a file open for a moment."""
    deadline, pause = time.monotonic() + TIMEOUT, 0.001
    while True:
        try:
            return act()
        except PermissionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(0.01, 2 * pause)


def is_in_use(path: Path) -> bool:
    try:
        api.Handle(
            api.kernel.CreateFileW(str(path), _DELETE, 0, None, _winapi.OPEN_EXISTING, 0, None)
        ).close()
    except OSError as error:
        return error.winerror == _SHARING_VIOLATION
    return False
