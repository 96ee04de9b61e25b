"""A worker's notes of each job's start and result, in a file that outlives kill -9.

From them, whoever finds a batch dead or stalled knows what is done, what is in flight and what never
started. A power cut may lose notes; those jobs count as never started, and use up no attempt.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from minutely.outcomes import AttemptResult
from minutely.store.claims import ClaimedJob
from minutely.system.files import open_private

JOURNAL_BYTES = 16 * 1024


class Start(msgspec.Struct, array_like=True, tag=0, gc=False):
    job_id: int
    claim: int
    started_at: float
    clock: float
    """On the monotonic clock, like `closes`."""
    timeout: float
    closes: float
    """No later job of its batch starts after this."""
    log_offset: int
    importing: bool = False
    """The worker is importing the site's modules for the job, whose own code has yet to start."""

    def is_of(self, job: ClaimedJob) -> bool:
        return (self.job_id, self.claim) == (job.id, job.claim)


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

    def note(self, *notes: Start | AttemptResult) -> int:
        """Returns their size in bytes."""
        try:
            return os.write(self._file, self._encode(notes))
        except OSError:
            return 0

    def close(self) -> None:
        os.close(self._file)


class JournalReader:
    """A journal, read by another process."""

    def __init__(self, path: Path) -> None:
        self._lines: list[bytes] = []
        with suppress(OSError):
            self._lines = path.read_bytes().split(b"\n")[:-1]

    @property
    def in_flight(self) -> Start | None:
        last = _decode(self._lines[-1]) if self._lines else None
        return last if isinstance(last, Start) else None

    def results(self, claimed: Sequence[ClaimedJob]) -> list[AttemptResult]:
        """What became of each claimed job but the one in flight."""
        noted = {(note.job_id, note.claim): note for note in map(_decode, self._lines) if note}
        flying = self.in_flight
        return [
            note
            if isinstance(note := noted.get((job.id, job.claim)), AttemptResult)
            else job.result("unstarted")
            for job in claimed
            if not (flying and flying.is_of(job))
        ]


_DECODER = msgspec.json.Decoder(Start | AttemptResult)


def _decode(line: bytes) -> Start | AttemptResult | None:
    try:
        note: Start | AttemptResult = _DECODER.decode(line)
    except ValueError:
        return None
    return note
