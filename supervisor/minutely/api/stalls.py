"""Noticing a wait in a test's Sandbox that cannot end, since only the test runs jobs there."""

import time
from pathlib import Path

from minutely.errors import UsageError
from minutely.site.context import Context, calling_job
from minutely.store import jobs

PATIENCE = 5.0
"""Seconds in which another thread of the test may yet run the job."""

SANDBOXED: set[Path] = set()
"""The state folders of the open Sandboxes."""


class Stall:
    """One wait for one job. Make it in the code that waits, which may itself be a job."""

    def __init__(self, site: Context, id: int) -> None:
        self._site, self._id = site, id
        self._waiting_jobs = 1 if calling_job() else 0
        self._since = time.monotonic()

    def check(self) -> None:
        """Raise UsageError once nothing has been able to run the job for a while."""
        if not (cure := self.cure()):
            self._since = time.monotonic()
        elif time.monotonic() - self._since > PATIENCE:
            raise UsageError(
                f"Nothing in this Sandbox will run job {self._id}, so the wait would never end.", cure
            )

    def cure(self) -> str:
        """What the test must do for the job to run, if anything."""
        site = self._site
        if site.state not in SANDBOXED:
            return ""
        from minutely.slots.slot import Slots

        found = jobs.find(site.db, jobs.Filter([self._id], ["waiting"]))
        if not found or len(jobs.find(site.db, jobs.Filter(states=["running"]), 2)) > self._waiting_jobs:
            return ""
        if site.frozen_at is not None and found[0].run_at > site.frozen_at:
            return "Its clock stands still, so call sandbox.advance() and sandbox.drain() first."
        if len(Slots(site).recorded()) > self._waiting_jobs:
            return ""
        return "Call sandbox.drain() first, or enqueue the job with wake=True."
