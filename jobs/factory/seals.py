"""Checksums that show a row changed by hand. They stop slips, and are no defence against forgery."""

from collections.abc import Iterable, Sequence
from typing import Any
from zlib import crc32

_NOT_NUMBERS = {type(None), str, bytes}


def seal(values: Iterable[Any], batch: int, extras: Iterable[str | None] = ()) -> int:
    return seals([[value] for value in values], batch, [[extra] for extra in extras])[0]


def seals(values: list[Any], batch: int, extras: list[Any]) -> list[int]:
    """The seals of many rows, given as columns. A row without extras has the seal of the first release.

    Each is the CRC of a text like `(7, [1799042400.0, 'Food', 1200.0])`.
    """
    rows: Iterable[Sequence[str]] = zip(*map(_spelt, values), strict=True)
    if any(map(any, extras)):
        rows = (
            [*row, *map(ascii, more)] if any(more) else row
            for row, more in zip(rows, zip(*extras, strict=True), strict=True)
        )
    return [crc32(f"({batch}, [{row}])".encode()) for row in map(", ".join, rows)]


def _spelt(column: Sequence[Any]) -> list[str]:
    """Each value as `ascii` gives it, with numbers as floats."""
    if set(map(type, column)) == {str}:
        return list(map({text: ascii(text) for text in set(column)}.__getitem__, column))
    return [ascii(value if type(value) in _NOT_NUMBERS else float(value)) for value in column]
