"""Pairing a file's rows with the stored records of its source, one to one.

A row with a known id is the record with that id. Any other is paired by what the file said of the record,
then by the values that it comes to. Their details must not contradict each other.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache

import msgspec

from jobs.factory.intake.entries import Entry
from jobs.factory.records import Record, Stored
from jobs.factory.settings import folded


class Pairing:
    """Rows wait here for their records. Those that are left at the end are new."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries
        self._taken: set[int] = set()

    @property
    def waiting(self) -> list[Entry]:
        """The rows that have no record yet."""
        if self._taken:
            self._entries, self._taken = [e for e in self._entries if e.row not in self._taken], set()
        return self._entries

    def pair(
        self,
        records: Iterable[Stored],
        row_key: Callable[[Entry], Hashable],
        record_key: Callable[[Record], Hashable],
        paired: Callable[[Entry, Stored], None],
        suits: Callable[[Entry, Record], bool] = lambda entry, record: True,
    ) -> list[Stored]:
        """Call `paired` for each row and record with the same key. Returns the records that are left."""
        left: list[Stored] = []
        by_key: dict[Hashable, list[Entry]] | None = None
        for each in records:
            if by_key is None:
                by_key = defaultdict(list)
                for entry in reversed(self.waiting):
                    by_key[row_key(entry)].append(entry)
                by_key.pop(None, None)
            twins = by_key.get(record_key(each.record), []) if by_key else []
            for at in range(len(twins) - 1, -1, -1):
                # Two different ids are two records. One id and none are the same, exported in two ways.
                if not (twins[at].id and each.record.external_id) and suits(twins[at], each.record):
                    self._taken.add(twins[at].row)
                    paired(twins.pop(at), each)
                    break
            else:
                left.append(each)
        return left


@lru_cache(2**12)
def details_in(text: str | None) -> dict[str, tuple[str, str]]:
    """By header, free of its spelling: the header and the value as written."""
    details = msgspec.json.decode(text or "{}", type=dict[str, str])
    return {folded(name): (name, value) for name, value in details.items()}


def details_agree(one: str | None, other: str | None) -> bool:
    """Whether they are the same in every column that both have filled."""
    if one == other or not one or not other:
        return True
    ours, theirs = details_in(one), details_in(other)
    return all(_plain(ours[name][1]) == _plain(theirs[name][1]) for name in ours.keys() & theirs.keys())


def _plain(value: str) -> float | str:
    """A workbook's 0.8 is a CSV file's 0.80 or 0,8."""
    try:
        return float(value.replace(",", ".")) if value[-1].isdigit() and len(value) < 16 else folded(value)
    except ValueError:
        return folded(value)
