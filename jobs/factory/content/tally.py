"""Totals by name, and the shape of a summary."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from jobs.factory.money import Quantity
from jobs.factory.settings import folded
from jobs.workbook import Column, Figure, Listing, Row, Table

Records = tuple[list[Column], Iterable[Row]]
_key = lru_cache(4096)(folded)


class Summary(NamedTuple):
    figures: list[Figure]
    tables: list[Table]
    notes: list[str]
    listings: Sequence[Listing] = ()


class Tally:
    """A count and a sum for each name, whatever its case."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.counts: dict[str, int] = {}
        self.sums: dict[str, Quantity] = {}

    def add(self, name: str, amount: Quantity, count: int = 1) -> None:
        key = _key(name)
        self.names.setdefault(key, name)
        self.counts[key] = self.counts.get(key, 0) + count
        self.sums[key] = self.sums.get(key, 0) + amount

    @property
    def count(self) -> int:
        return sum(self.counts.values())

    @property
    def total(self) -> Quantity:
        return sum(self.sums.values())

    def largest_first(self) -> list[str]:
        return sorted(self.names, key=lambda key: (-self.sums[key], -self.counts[key], key))

    def rows(self) -> list[Row]:
        return [(self.names[key], self.counts[key], self.sums[key]) for key in self.largest_first()]


def ratio(part: Quantity, whole: Quantity | None) -> float | None:
    return float(part) / float(whole) if whole else None
