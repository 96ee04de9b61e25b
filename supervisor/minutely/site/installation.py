"""Telling whether two installations hold the same code, wherever each of them lies."""

from binascii import crc32
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path


def digests(modules: Iterable[str]) -> dict[str, int]:
    """A digest of the package that holds each of these modules, for those that are installed here."""
    found = {}
    for module in modules:
        try:
            if sources := [file.read_bytes() for file in _files(module)]:
                found[module] = crc32(b"".join(sources))
        except (OSError, ImportError, ValueError):
            continue
    return found


def _files(module: str) -> list[Path]:
    """Found without an import. A namespace package is shared with others, so it does not count as one."""
    top, *rest = module.split(".")
    spec = find_spec(top)
    places = [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]
    if spec and spec.origin and not places:
        return [Path(spec.origin)]
    for name in [*rest, ""]:
        for place in places:
            if (place / "__init__.py").is_file():
                return sorted(place.rglob("*.py"))
            if (place / f"{name}.py").is_file():
                return [place / f"{name}.py"]
        places = [place / name for place in places]
    return []
