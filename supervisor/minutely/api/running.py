"""What a job knows about itself while it runs."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from functools import cached_property
from types import CodeType
from typing import Any

from minutely.api.handles import Handle
from minutely.api.site import Site, Transaction
from minutely.errors import MinutelyError, UsageError
from minutely.queue import arguments, values
from minutely.queue.progress import Reporter
from minutely.schedule.periods import Period
from minutely.site.context import Claim, calling_job
from minutely.store import claims, steps, waits
from minutely.store.db.connection import LOCK_TIMEOUT

CALLERS_OF_JOBS: set[CodeType] = set()
"""The worker's own functions, to which a job's function returns."""


class RunningJob(Claim):
    """One attempt at a job. It has the job's `id` and `name`, the number of the `attempt`, and the `site`."""

    site: Site
    _committed = False
    _in_final = False
    _has_checkpointed = False
    is_interrupted = False
    """For the worker: it is being ended, and is never done, whatever it catches."""
    is_wrapped = False
    """For the worker: an `@around` goes on after the job's function has returned."""
    awaits_sync = False
    """For the worker: a power cut could still undo its final transaction."""

    @cached_property
    def _origin(self) -> claims.Origin:
        return claims.origin(self.site.db, self.id)

    @property
    def trigger(self) -> str | None:
        """The name of the trigger that made this job, if one did."""
        return self._origin.trigger_name

    @property
    def by_hand(self) -> bool:
        """False if a firing or a backfill made this job."""
        return self._origin.due_at is None

    @property
    def due(self) -> datetime | None:
        """When its firing was due, however late it runs. For `tick run`, when that was given."""
        due = self._origin.period_end if self.by_hand else self._origin.due_at
        return None if due is None else datetime.fromtimestamp(due, self.site.zone)

    @property
    def period(self) -> Period | None:
        """The span of time that its firing covers."""
        origin, zone = self._origin, self.site.zone
        if origin.period_start is None or origin.period_end is None:
            return None
        start, end = (datetime.fromtimestamp(edge, zone) for edge in (origin.period_start, origin.period_end))
        return Period(start, end, origin.period_label or "")

    @property
    def parents(self) -> list[Handle[Any]]:
        """The jobs that it was enqueued `after`, in the order given."""
        return [Handle(self.site, id) for id in waits.parents(self.site.db, self.id)]

    @cached_property
    def _reporter(self) -> Reporter:
        return Reporter(self)

    def progress(self, done: float, of: float | None = None, note: str | None = None) -> None:
        """Say how far it has come: `done` units `of` so many. It is cheap enough to call for each row."""
        _require_running(self)
        self._reporter.report(done, of, note)

    @property
    def saved(self) -> Any:
        """The last checkpoint of this or an earlier attempt, or None."""
        return values.read_plain(steps.saved(self.site.db, self.id) or "null")

    def checkpoint(self, value: Any) -> None:
        """Store a JSON value, from which a later attempt can go on. In a transaction, it is part of that.

        An attempt that moves the checkpoint, and is then killed or timed out, uses no retry.
        """
        _require_running(self)
        text, db = arguments.encode_checkpoint(self.name, value), self.site.db
        not_final = self._in_final and self.site.in_transaction
        with db.transaction():
            if not self._has_checkpointed:
                self._first_saved, self._has_checkpointed = steps.saved(db, self.id) or "null", True
            if not steps.save(db, self.id, self.claim, text, text != self._first_saved, not_final):
                raise MinutelyError(f"Job {self.id} was cancelled or taken over, so it saves no checkpoint.")

    def transaction(self) -> AbstractContextManager[Transaction]:
        """Open the final transaction. Once it commits the job is never run again, whatever happens next.

        One that holds a checkpoint is not the final one.
        """
        from minutely.api.last_block import is_last_block

        # Code that follows the block may rely on its commit, say by deleting what was imported.
        caller = sys._getframe(1)
        is_last = (
            not (self.site.db.shared or self.is_wrapped)
            and caller.f_back is not None
            and caller.f_back.f_code in CALLERS_OF_JOBS
            and is_last_block(caller.f_code, caller.f_lineno)
        )
        return self._final_transaction(synced=not is_last)

    @contextmanager
    def _final_transaction(self, synced: bool) -> Iterator[Transaction]:
        """One that is not `synced` reaches the disk with the job's result, and shares that with its batch."""
        site, db = self.site, self.site.db
        if self._committed or site.in_transaction:
            raise UsageError("A job has one final transaction, and it cannot be inside another.")
        # Waiting for another writer must not run into the timeout, which would use up an attempt.
        patience = min(LOCK_TIMEOUT, (self.deadline - time.monotonic()) / 2)
        with (opened := db.transaction(synced, patience)):
            _require_running(self)
            if not claims.mark_committed(db, self.id, self.claim):
                raise MinutelyError(
                    f"Job {self.id} was cancelled or taken over, or has committed already, "
                    "so it commits nothing."
                )
            self._in_final = True
            try:
                yield Transaction(site, opened)
            finally:
                self._in_final = False
            is_final = not self._has_checkpointed or steps.is_committed(db, self.id)
        self._committed, self.awaits_sync = is_final, is_final and not synced
        if not (synced or is_final):
            db.sync()


def current() -> RunningJob:
    """The job whose code is calling. A thread or task that a job starts sees that job while it runs."""
    job = calling_job()
    if not isinstance(job, RunningJob):
        raise UsageError("current() works only inside a running job. In a test, use minutely.testing.")
    _require_running(job)
    return job


def _require_running(job: RunningJob) -> None:
    if not job.is_running:
        raise UsageError(
            f"Job {job.id} ({job.name}) has ended, and this code has outlived it.",
            "Wait for the threads and tasks that a job starts before it returns.",
        )
