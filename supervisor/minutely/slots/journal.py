"""A worker's notes of each job's start and result, in a file that outlives kill -9.

From them, whoever finds a batch dead or stalled knows what is done, what is in flight and what never
started. A power cut may lose notes; those jobs count as never started, and use up no attempt.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from minutely.outcomes import AttemptResult, Outcome
from minutely.store.claims import ClaimedJob
from minutely.system.files import open_private, replace_file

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
    shared_queue: str = ""
    """The queue of a job that shares its worker."""

    def is_of(self, job: ClaimedJob) -> bool:
        return (self.job_id, self.claim) == (job.id, job.claim)


class Verdict(msgspec.Struct, array_like=True, tag=2, gc=False):
    """A worker is ending a job that shares it. This is the outcome, if the worker goes first."""

    job_id: int
    claim: int
    outcome: Outcome
    reason: str


Note = Start | AttemptResult | Verdict


class Journal:
    """Notes are advice: if the disk has no room for them, jobs are only run again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = open_private(path, os.O_WRONLY | os.O_APPEND)
        self._encode = msgspec.json.Encoder().encode_lines
        self._size = 0

    def make_room(self, still_true: Callable[[], Sequence[Note]] = tuple, flying: int = 0) -> None:
        """When every result so far has been recorded."""
        if self._size <= JOURNAL_BYTES + 500 * flying:
            return
        with suppress(OSError):
            if flying:  # In one step, since a kill may come at any moment.
                self.close()
                try:
                    replace_file(self._path, self._encode(still_true()))
                finally:
                    self._file = open_private(self._path, os.O_WRONLY | os.O_APPEND)
            else:
                os.ftruncate(self._file, 0)
            self._size = 0

    def note(self, *notes: Note) -> int:
        """Returns their size in bytes."""
        try:
            size = os.write(self._file, self._encode(notes))
        except OSError:
            self._size = 2**62  # What it lacks is made good as soon as may be.
            return 0
        self._size += size
        return size

    def close(self) -> None:
        file, self._file = self._file, -1
        os.close(file)


class JournalReader:
    """A journal, read by another process."""

    def __init__(self, path: Path) -> None:
        data = b""
        with suppress(OSError):
            data = path.read_bytes()
        self._noted, self.verdicts, self.in_flight = _read(data)

    def start_of(self, job_id: int, claim: int | None) -> Start | None:
        """If that job is in flight."""
        return next((each for each in self.in_flight if each.job_id == job_id and each.claim == claim), None)

    def results(self, claimed: Sequence[ClaimedJob]) -> list[AttemptResult]:
        """What became of each claimed job but those in flight."""
        flying = {(start.job_id, start.claim) for start in self.in_flight}
        return [
            note
            if isinstance(note := self._noted.get((job.id, job.claim)), AttemptResult)
            else job.result("unstarted")
            for job in claimed
            if (job.id, job.claim) not in flying
        ]


_DECODER = msgspec.json.Decoder(Note)
_Key = tuple[int, int]


@lru_cache(maxsize=4)
def _read(data: bytes) -> tuple[dict[_Key, Start | AttemptResult], dict[_Key, Verdict], list[Start]]:
    noted: dict[_Key, Start | AttemptResult] = {}
    verdicts, note = {}, None
    for line in data.split(b"\n")[:-1]:
        try:
            note = _DECODER.decode(line)
        except ValueError:
            note = None
        if isinstance(note, Verdict):
            verdicts[note.job_id, note.claim] = note
        elif note:
            noted[note.job_id, note.claim] = note
    # Of the jobs that have the worker to themselves, only the last can be in flight.
    flying = [each for each in noted.values() if type(each) is Start and (each.shared_queue or each is note)]
    return noted, verdicts, flying
