"""Who may use a file."""

import os
from pathlib import Path


def others_can_read(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o044)


def anyone_can_write(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o002)


def belongs_to_another(path: Path) -> bool:
    try:
        return path.stat().st_uid != os.getuid()
    except FileNotFoundError:
        return False
