"""Who may use a file, by its mode and owner."""

import os
import shlex
import sys
from pathlib import Path

assert sys.platform != "win32"


def others_can_read(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o044)


def anyone_can_write(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o002)


def how_to_close(path: Path, reading: bool) -> str:
    return f"chmod {'go-rwx' if reading else 'o-w'} {shlex.quote(str(path))}"


def belongs_to_another(path: Path) -> bool:
    try:
        return path.stat().st_uid != os.getuid()
    except FileNotFoundError:
        return False
