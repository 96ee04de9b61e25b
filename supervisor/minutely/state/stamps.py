"""Noticing that files have changed. The idle gate uses this, so it imports next to nothing."""

import os

Stamps = dict[str, str]


def stamp(path: str) -> str:
    """Changes with the file. `folder/` stands for which folder it is, and `folder/*.py` for a listing."""
    try:
        if path.endswith("*.py"):
            return repr(
                sorted(name for name in os.listdir(path[:-4]) if name[0] != "." and name[-3:] == ".py")
            )
        status = os.stat(path)
    except OSError:
        return ""
    if path[-1] == "/":
        return f"{status.st_dev} {status.st_ino}"
    if not status.st_size and path.endswith("-wal"):
        return ""  # SQLite's readers make and remove an empty one.
    return f"{status.st_mtime_ns} {status.st_size} {status.st_ino}"


def take(paths: list[str]) -> Stamps:
    return {path: stamp(path) for path in paths}


def changed(stamps: Stamps) -> bool:
    return any(stamp(path) != then for path, then in stamps.items())
