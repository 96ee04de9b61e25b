"""Noticing that files have changed. The idle gate uses this, so it imports next to nothing."""

import os

Stamps = dict[str, str]

MODULES, FOLDERS = "*.py", "*"


def listing(folder: str, kind: str) -> list[str]:
    """The names of the modules, or of the folders that could be packages. `folder` ends in a separator."""
    names = sorted(name for name in os.listdir(folder) if name[0] != ".")
    if kind == MODULES:
        return [name for name in names if name[-3:] == ".py"]
    return [name for name in names if name.isidentifier() and name[0] != "_" and os.path.isdir(folder + name)]


def stamp(path: str) -> str:
    """Changes with the file. `folder/` stands for which folder it is, and `folder/KIND` for a listing."""
    try:
        folder, star, rest = path.rpartition("*")
        if star and star + rest in (MODULES, FOLDERS):
            return repr(listing(folder, star + rest))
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
