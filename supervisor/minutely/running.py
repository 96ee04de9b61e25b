"""What a job knows about itself while it runs, and the exceptions by which it steers."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from minutely import times
from minutely.errors import MinutelyError, UsageError
from minutely.schedule.periods import Period
from minutely.store import claims

if TYPE_CHECKING:
    from minutely.site import Site
    from minutely.transaction import Transaction


class Fail(Exception):
    """Raise it in a job to fail for good, with no retry."""


class Snooze(Exception):
    """Raise it in a job to run again after `delay`, at the cost of no attempt."""

    def __init__(self, delay: str | float | timedelta, reason: str = "") -> None:
        super().__init__(delay, reason)
        self.seconds = times.seconds(delay)
        self.reason = reason


class RunningJob:
    active: "RunningJob | None" = None
    """A process runs one job at a time, so the threads and tasks of that job all see it."""

    def __init__(self, site: "Site", id: int, name: str, attempt: int, claim: int, deadline: float) -> None:
        self.site = site
        self.id = id
        self.name = name
        self.attempt = attempt
        self.claim = claim
        self._deadline = deadline
        self._committed = False

    @cached_property
    def _firing(self) -> Any:
        return claims.firing_of(self.site.db, self.id)

    @property
    def trigger(self) -> str | None:
        name: str | None = self._firing["trigger_name"]
        return name

    @property
    def by_hand(self) -> bool:
        """False if a firing or a backfill made this job."""
        return self._firing["due_at"] is None

    @property
    def due(self) -> datetime | None:
        """When its firing was due, however late it runs. For `tick run`, when that was given."""
        due = self._firing["period_end" if self.by_hand else "due_at"]
        return None if due is None else datetime.fromtimestamp(due, self.site.zone)

    @property
    def period(self) -> Period | None:
        _, _, start, end, label = self._firing
        if start is None or end is None:
            return None
        zone = self.site.zone
        return Period(datetime.fromtimestamp(start, zone), datetime.fromtimestamp(end, zone), label or "")

    @contextmanager
    def transaction(self) -> Iterator["Transaction"]:
        """The final transaction. Once it commits the job is never run again, whatever happens next."""
        db = self.site.db
        if self._committed or db.in_transaction:
            raise UsageError("A job has one final transaction, and it cannot be inside another.")
        # Waiting for another writer must not run into the timeout, which would cost an attempt.
        patience = db.patience
        db.patience = min(patience, (self._deadline - time.monotonic()) * 0.8)
        try:
            with self.site.transaction() as tx:
                if not claims.mark_committed(db, self.id, self.claim):
                    raise MinutelyError(
                        f"Job {self.id} was cancelled or taken over, or has committed already, "
                        "so it commits nothing."
                    )
                yield tx
        finally:
            db.patience = patience
        self._committed = True


def current() -> RunningJob:
    """The job that is running."""
    if RunningJob.active is None:
        raise UsageError("current() works only inside a running job. In a test, use minutely.testing.")
    return RunningJob.active
