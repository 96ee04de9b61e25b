"""Files have modes, and an open one can be replaced or removed."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

TIME_GRAIN = 0.015
DATES_EVERY_WRITE = True


def make_private_folder(path: Path) -> None:
    try:
        if path.stat().st_mode & 0o077:
            path.chmod(0o700)
    except FileNotFoundError:
        path.mkdir(0o700, parents=True, exist_ok=True)


def open_private(path: Path, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def patiently(act: Callable[[], T]) -> T:
    return act()


def is_in_use(path: Path) -> bool:
    return False
