"""What a job knows about itself while it runs."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cached_property

from minutely.api.site import Site, Transaction
from minutely.errors import MinutelyError, UsageError
from minutely.schedule.periods import Period
from minutely.site.context import Claim, calling_job
from minutely.store import claims
from minutely.store.db.connection import LOCK_TIMEOUT
from minutely.store.db.database import lock_timeout


class RunningJob(Claim):
    """One attempt at a job. It has the job's `id` and `name`, the number of the `attempt`, and the `site`."""

    site: Site
    _committed = False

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

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Open the final transaction. Once it commits the job is never run again, whatever happens next."""
        if self._committed or self.site.in_transaction:
            raise UsageError("A job has one final transaction, and it cannot be inside another.")
        with ExitStack() as stack:
            # Waiting for another writer must not run into the timeout, which would use up an attempt.
            with lock_timeout(min(LOCK_TIMEOUT, (self.deadline - time.monotonic()) * 0.8)):
                tx = stack.enter_context(self.site.transaction())
            _require_running(self)
            if not claims.mark_committed(self.site.db, self.id, self.claim):
                raise MinutelyError(
                    f"Job {self.id} was cancelled or taken over, or has committed already, "
                    "so it commits nothing."
                )
            yield tx
        self._committed = True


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
