"""Checksums that show a row changed by hand. They stop slips, and are no defence against forgery."""

from collections.abc import Iterable
from typing import Any
from zlib import crc32

_NOT_NUMBERS = {type(None), str, bytes}


def seal(values: Iterable[Any], batch: int, extras: Iterable[str | None] = ()) -> int:
    return seals([[value] for value in values], batch, [[extra] for extra in extras])[0]


def seals(values: list[Any], batch: int, extras: list[Any]) -> list[int]:
    """The seals of many rows, given as columns. A row without extras has the seal of the first release."""
    plain = [
        [value if type(value) in _NOT_NUMBERS else float(value) for value in column] for column in values
    ]
    rows: Iterable[list[Any]] = map(list, zip(*plain, strict=True))
    if any(map(any, extras)):
        rows = (
            [*row, *more] if any(more) else row
            for row, more in zip(rows, zip(*extras, strict=True), strict=True)
        )
    return [crc32(f"({batch}, {row!a})".encode()) for row in rows]
