"""How far a job has come.

A running job overwrites a small file, which costs no commit and shows even while it holds a transaction.
The database gets the last value as the attempt ends, and on a server also the latest twice a second.
"""

import os
import time
from _thread import allocate_lock, start_new_thread
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path

import msgspec

from minutely.errors import UsageError
from minutely.outcomes import AttemptResult
from minutely.site.context import Claim, Context
from minutely.state.files import PROGRESS
from minutely.store import steps
from minutely.store.db.database import Database
from minutely.system.files import open_private, private_folder, read_file

LONGEST_NOTE = 200
SHARED_EVERY = 0.5


class Progress(msgspec.Struct, frozen=True, gc=False):
    """What a job last reported: `done` units `of` so many, if it knows, and a `note`."""

    done: int | float
    of: int | float | None = None
    note: str | None = None

    def __str__(self) -> str:
        count = " of ".join(f"{round(each, 2):,}" for each in (self.done, self.of) if each is not None)
        return f"{count}, {self.note}" if self.note else count


_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Progress).decode


class Reporter:
    """Writes the progress of one attempt. No fault of the disk or the server in doing so fails the job."""

    def __init__(self, job: Claim) -> None:
        self._file, self._size, self._writing = -1, 0, allocate_lock()
        self._id, self._claim = job.id, job.claim
        self._server = job.site.db if job.site.shared else None
        self._unshared: bytes | None = None
        with suppress(OSError):
            private_folder(job.site.state / PROGRESS)
            self._file = open_private(_path(job.site, job.id, job.claim), os.O_WRONLY | os.O_CREAT)

    def report(self, done: float, of: float | None, note: str | None) -> None:
        if note is not None and not (type(note) is str and len(note) <= LONGEST_NOTE and note.isprintable()):
            note = "".join(each if each.isprintable() else " " for each in str(note)[:LONGEST_NOTE])
        data = _encode(Progress(_number(done), of if of is None else _number(of), note))
        with self._writing:
            self._size = max(self._size, len(data))
            try:
                os.lseek(self._file, 0, os.SEEK_SET)
                os.write(self._file, data.ljust(self._size))
            except OSError:
                pass
            if self._server:
                if self._unshared is None:
                    with suppress(RuntimeError):  # The account may have no thread to spare.
                        start_new_thread(self._share, (self._server,))
                self._unshared = data

    def _share(self, db: Database) -> None:
        time.sleep(SHARED_EVERY)
        with self._writing:
            data, self._unshared = self._unshared or b"", None
        with suppress(Exception):
            steps.note_progress(db, self._id, self._claim, data.decode())

    def __del__(self) -> None:
        if self._file >= 0:
            os.close(self._file)


def _number(value: float) -> float:
    if type(value) is not int and hasattr(value, "__float__"):
        value = int(value) if hasattr(value, "__index__") else float(value)
    if not (isinstance(value, int | float) and 0 <= value < inf):
        raise UsageError(f"Progress is counted in numbers from 0 up, not {value!r:.60}.")
    return value


def of_job(site: Context, id: int, claim: int | None) -> Progress | None:
    """The latest that a job has reported, in the attempt of that claim or in an earlier one."""
    if claim is None:
        return None
    return _read(_path(site, id, claim)) or _decoded(steps.progress(site.db, id))


def keep(site: Context, results: Sequence[AttemptResult]) -> None:
    """Move the progress of attempts that have ended into the database, in the caller's transaction."""
    try:
        names = set(os.listdir(f"{site.state}/{PROGRESS}"))
    except OSError:
        return
    for result in results if names else ():
        if _name(result.job_id, result.claim) in names:
            path = _path(site, result.job_id, result.claim)
            if last := _read(path):
                steps.note_progress(site.db, result.job_id, result.claim + 1, _encode(last).decode())
            site.db.after_commit(partial(_remove, path))


def _name(id: int, claim: int) -> str:
    return f".{id}-{claim}.tmp"  # Retention removes such a file if it is left behind.


def _path(site: Context, id: int, claim: int) -> Path:
    return site.state / PROGRESS / _name(id, claim)


def _read(path: Path) -> Progress | None:
    """A read that overlaps a write may get a part of each value, so two reads must agree."""
    with suppress(OSError):
        data = read_file(path)
        for _ in range(20):
            data, earlier = read_file(path), data
            if data == earlier:
                break
        return _decoded(data)
    return None


def _decoded(data: bytes | str | None) -> Progress | None:
    try:
        return _decode(data) if data else None
    except ValueError:
        return None


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
