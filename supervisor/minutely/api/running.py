"""What a job knows about itself while it runs."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cached_property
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
from minutely.store.db.database import lock_timeout


class RunningJob(Claim):
    """One attempt at a job. It has the job's `id` and `name`, the number of the `attempt`, and the `site`."""

    site: Site
    _committed = False
    _in_final = False
    _has_checkpointed = False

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

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Open the final transaction. Once it commits the job is never run again, whatever happens next.

        One that holds a checkpoint is not the final one.
        """
        if self._committed or self.site.in_transaction:
            raise UsageError("A job has one final transaction, and it cannot be inside another.")
        with ExitStack() as stack:
            # Waiting for another writer must not run into the timeout, which would use up an attempt.
            with lock_timeout(min(LOCK_TIMEOUT, (self.deadline - time.monotonic()) / 2)):
                tx = stack.enter_context(self.site.transaction())
            _require_running(self)
            if not claims.mark_committed(self.site.db, self.id, self.claim):
                raise MinutelyError(
                    f"Job {self.id} was cancelled or taken over, or has committed already, "
                    "so it commits nothing."
                )
            self._in_final = True
            try:
                yield tx
            finally:
                self._in_final = False
            is_final = not self._has_checkpointed or steps.is_committed(self.site.db, self.id)
        self._committed = is_final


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
