"""Waiting for a job in a test's Sandbox, where only the test's own process runs jobs."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from minutely.errors import UsageError
from minutely.site.context import Context, calling_job
from minutely.store import jobs

PATIENCE = 5.0
"""Seconds in which another thread of the test may yet run the job."""


class Sandboxed(NamedTuple):
    drain: Callable[[], object]
    woken: set[str]
    """The names of the jobs that the app has enqueued with `wake`."""


SANDBOXED: dict[Path, Sandboxed] = {}
"""The open Sandboxes, by their state folders."""


def catch_wake(site: Context, name: str) -> Callable[[], object]:
    """What stands in for `site.wake`. The job is run when the test drains, or the app waits for it."""
    SANDBOXED[site.state].woken.add(name)
    return site.ring


class Stall:
    """One wait for one job. Make it in the code that waits, which may itself be a job."""

    def __init__(self, site: Context, id: int) -> None:
        self._site, self._id = site, id
        self._waiting_jobs = 1 if calling_job() else 0
        self._since = time.monotonic()

    def run_if_woken(self) -> None:
        """Do what the supervisor that the app asked for would do, unless the test has started a real one."""
        if self._is_woken() and not self._site.ring_here():
            SANDBOXED[self._site.state].drain()

    def _is_woken(self) -> bool:
        sandbox = SANDBOXED.get(self._site.state)
        found = jobs.standing(self._site.db, [self._id]) if sandbox and sandbox.woken else []
        return any(sandbox and job.state == "waiting" and job.name in sandbox.woken for job in found)

    def check(self) -> None:
        """Raise UsageError once nothing has been able to run the job for a while."""
        self.run_if_woken()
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
        if self._is_woken() or len(Slots(site).recorded()) > self._waiting_jobs:
            return ""
        return "Call sandbox.drain() first, or enqueue the job with wake=True."
