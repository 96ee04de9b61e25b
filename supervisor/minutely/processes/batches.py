"""Claiming short jobs many at a time, without giving up what a claim of one promises.

One synced commit per job bounds a queue to the disk's rate, so a worker claims and finishes jobs that
have proved short in batches. It notes each start and end in its slot's journal, which outlives kill -9.
From the notes, whoever finds the batch dead or stalled knows what is done, what is in flight and what
never started. A power cut may lose notes; those jobs count as never started and keep their attempts.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from minutely.dispatching import is_counted
from minutely.outcomes import Ending
from minutely.store.database import Row
from minutely.system.files import open_private

SHORT = 0.002
"""A job whose last run in this worker took less may share a batch."""
BUDGET = 0.05
"""No job of a batch starts later than this after the claim, so that the rest can be handed back."""
LARGEST = 512
JOURNAL_BYTES = 16 * 1024


class Start(msgspec.Struct, array_like=True, tag=0, gc=False):
    job_id: int
    claim: int
    started_at: float
    clock: float
    """On the monotonic clock, like `closes`."""
    timeout: float
    closes: float
    log_offset: int


class Sizer:
    """Batches start at one job, and double for as long as they run quickly."""

    def __init__(self) -> None:
        self.size = 1
        self._short: set[str] = set()

    def cut(self, ready: Sequence[Row], limits: Mapping[str, int]) -> Sequence[Row]:
        """A job under a queue's limit or a concurrency key goes alone, to keep their counts true."""
        for count, row in enumerate(ready):
            if row[1] not in self._short or is_counted(row, limits):
                return ready[: count or 1]
        return ready

    def learn(self, batch: Sequence[Row], endings: Sequence[Ending]) -> None:
        total = 0.0
        for row, ending in zip(batch, endings, strict=True):
            if ending.seconds is not None:
                total += ending.seconds
                (self._short.add if ending.seconds < SHORT else self._short.discard)(row[1])
        self.size = max(1, min(LARGEST, 2 * len(batch), int(len(batch) * BUDGET / 4 / (total + 1e-6))))


class Journal:
    """Notes are advice: if the disk has no room for them, jobs are only run again."""

    def __init__(self, path: Path) -> None:
        self._file = open_private(path, os.O_WRONLY | os.O_APPEND)
        self._encode = msgspec.json.Encoder().encode_lines

    def make_room(self) -> None:
        """Between batches, when every note so far has been recorded."""
        with suppress(OSError):
            if os.lseek(self._file, 0, os.SEEK_END) > JOURNAL_BYTES:
                os.ftruncate(self._file, 0)

    def note(self, *notes: Start | Ending) -> None:
        try:  # noqa: SIM105  (once per job)
            os.write(self._file, self._encode(notes))
        except OSError:
            pass

    def close(self) -> None:
        os.close(self._file)


class Notes:
    """A journal, read by another process."""

    def __init__(self, path: Path | None) -> None:
        self._lines: list[bytes] = []
        with suppress(OSError):
            self._lines = path.read_bytes().split(b"\n")[:-1] if path else []

    @property
    def in_flight(self) -> Start | None:
        last = _decode(self._lines[-1]) if self._lines else None
        return last if isinstance(last, Start) else None

    def endings(self, claimed: Sequence[Row]) -> list[Ending]:
        """What became of each claimed job but the one in flight."""
        noted = {(note.job_id, note.claim): note for note in map(_decode, self._lines) if note}
        notes = (
            noted.get((job["id"], job["claim"]))
            or Ending(job["id"], job["claim"], job["attempts"], "unstarted")
            for job in claimed
        )
        flying = self.in_flight
        return [
            note if isinstance(note, Ending) else Ending(note.job_id, note.claim, 0, "unstarted")
            for note in notes
            if note != flying
        ]


_DECODER = msgspec.json.Decoder(Start | Ending)


def _decode(line: bytes) -> Start | Ending | None:
    try:
        note: Start | Ending = _DECODER.decode(line)
    except ValueError:
        return None
    return note
