"""Which files the `modules` of tick.toml name."""

import os
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from minutely.state import stamps


class Found(NamedTuple):
    files: list[Path]
    """Pattern by pattern, and by name within each."""
    watched: stamps.Stamps
    """These change when a file is edited, added or removed."""


def find(root: Path, patterns: list[str]) -> Found:
    """A wildcard passes over names that start with `_` or a dot."""
    found = Found([], {})

    def listed(folder: Path, kind: str, pattern: str) -> list[Path]:
        found.watched.update(stamps.take([f"{folder}{os.sep}{kind}"]))
        names = stamps.listing(f"{folder}{os.sep}", kind) if folder.is_dir() else []
        return [folder / name for name in names if name[0] != "_" and fnmatchcase(name, pattern)]

    def walk(folder: Path, part: str, *rest: str) -> None:
        if "*" not in part:
            paths = [folder / part]
        elif not rest:
            paths = listed(folder, stamps.MODULES, part)
        else:
            paths = [path for path in listed(folder, stamps.FOLDERS, part) if _may_hold_code(root, path)]
        if part == "**":
            walk(folder, *rest)
            paths, rest = [path for path in paths if not path.is_symlink()], (part, *rest)
        for path in paths:
            if rest:
                walk(path, *rest)
            else:
                found.watched.update(stamps.take([str(path)]))
                if os.path.lexists(path) and path not in found.files:
                    found.files.append(path)

    for pattern in patterns:
        walk(root, *Path(pattern).parts)
    return found


def _may_hold_code(root: Path, folder: Path) -> bool:
    return folder not in (root / "state", root / "reports") and not (folder / "pyvenv.cfg").exists()


def fixed_part(pattern: str) -> Path:
    """The folder below which all that `pattern` names lies."""
    return Path(pattern.partition("*")[0] + "x").parent


def places(root: Path, patterns: list[str]) -> list[str]:
    """The folders that are given over to job modules, and the job modules that lie elsewhere."""
    found: list[str] = []
    for pattern in patterns:
        folder = fixed_part(pattern)
        if folder.name and Path(pattern) in (folder / "*.py", folder / "**" / "*.py"):
            found.append(folder.as_posix())
        else:
            found += [file.relative_to(root).as_posix() for file in find(root, [pattern]).files]
    return [each for each in dict.fromkeys(found) if not any(each.startswith(f"{top}/") for top in found)]


def name_of(root: Path, file: Path) -> str:
    """As the app itself imports it, which in a `src` layout is not from the site's folder."""
    homes = [Path(os.path.realpath(folder)) for folder in sys.path if folder]
    homes = [home for home in homes if home in file.parent.parents and root in home.parents]
    parts = file.with_suffix("").relative_to(max([root, *homes])).parts
    return ".".join(parts).removesuffix(".__init__")
