"""Totals by name, and the shape of a summary."""

from collections.abc import Iterable

from jobs.factory.money import Quantity
from jobs.factory.settings import folded
from jobs.factory.workbook import Column, Figure, Row, Table

Records = tuple[list[Column], Iterable[Row]]
Summary = tuple[list[Figure], list[Table], list[str]]


class Tally:
    """A count and a sum for each name, whatever its case."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.counts: dict[str, int] = {}
        self.sums: dict[str, Quantity] = {}

    def add(self, name: str, amount: Quantity, count: int = 1) -> None:
        key = folded(name)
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
