"""Rows that wait in a temporary file, so that memory does not grow with them."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import IO, Any

Batch = list[Sequence[Any]]  # some rows, as columns


def scratch_file() -> IO[bytes]:
    """In memory while small, and then a file without a name, which a killed process cannot leave behind."""
    return SpooledTemporaryFile(max_size=1 << 20)


def in_batches(rows: Iterable[Sequence[Any]], width: int) -> Iterator[list[Sequence[Any]]]:
    """Lists of rows, with up to some thousand cells in each."""
    rest = iter(rows)
    while some := list(islice(rest, min(1000, 5000 // width + 1))):
        yield some


class Spool:
    """Batches are added, and can then be read any number of times."""

    def __init__(self) -> None:
        self._file, self._batches, self.rows = scratch_file(), 0, 0

    def add(self, batch: Batch) -> None:
        pickle.dump(batch, self._file)
        self._batches, self.rows = self._batches + 1, self.rows + len(batch[0])

    def __iter__(self) -> Iterator[Batch]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._batches))

    def close(self) -> None:
        self._file.close()
