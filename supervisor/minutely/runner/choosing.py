"""Which of the ready jobs a worker claims: one, a batch to run in a row, or several to run side by side."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from minutely.queue import dispatching
from minutely.runner import batches
from minutely.site import loading
from minutely.site.context import Context
from minutely.store import postponements
from minutely.store.lanes import ReadyJob
from minutely.system import bell

LONGEST_PAUSE = 30
"""Between a worker's looks at the queue, if no bell rings."""
AGE_AFTER_FAILURE = 30
"""A failure may have broken what the modules hold. Waiting for this age spares a storm many restarts."""


class _Failures(NamedTuple):
    retire_at: float
    ids: set[int]


class Chooser:
    """Its public fields tell of the latest look at the queue."""

    def __init__(self, site: Context, slot: str) -> None:
        self._site, self._slot = site, slot
        self._failed: dict[str, _Failures] = {}
        self._met_a_retry = False
        self.sizer = batches.Sizer()
        self.claim = 0
        self.looked_at = 0.0
        self.troubles = postponements.Troubles()
        self.is_shared = False
        """Whether the jobs are to run side by side."""
        self.is_passing_on = False
        """Whether it was the turn of a job that cannot join those in flight."""

    @property
    def distrusts_process(self) -> bool:
        return self._met_a_retry or any(time.monotonic() > each.retire_at for each in self._failed.values())

    def note_failure(self, name: str, job_id: int, since: float) -> None:
        self._failed.setdefault(name, _Failures(since + AGE_AFTER_FAILURE, set())).ids.add(job_id)

    def forget_failures(self, name: str) -> None:
        self._failed.pop(name, None)

    def take(self, room: Mapping[str, int], has_company: bool) -> Sequence[ReadyJob]:
        """Claim in the caller's transaction. `room` says how many jobs of which queues may share."""
        site = self._site
        self.looked_at = site.time()
        ready = dispatching.reserve(site, 1 if has_company else self.sizer.size, room)
        is_shared = bool(ready) and ready[0].queue in room
        if is_shared:
            batch: Sequence[ReadyJob] = list(takewhile(lambda job: job.queue == ready[0].queue, ready))
        else:
            batch = self.sizer.cut(ready, site.plan)
        if self._failed and batch:
            batch = list(takewhile(self._has_not_failed_here, batch))
            self._met_a_retry = not batch
        lacking = [job.id for job in batch if job.args is None]
        self.troubles = postponements.troubles(site.db, lacking)
        if is_shared and batch:
            sociable = list(takewhile(self._can_share, batch))
            batch, is_shared = sociable or batch[:1], bool(sociable)
        self.is_shared, self.is_passing_on = is_shared, bool(batch and has_company and not is_shared)
        if self.is_passing_on:
            site.db.after_commit(partial(bell.ring, site.workers_bell))
        if self.is_passing_on or not batch:
            return ()
        if lacking:
            batch = batches.with_args(site.db, batch, lacking)
        self.claim = max(self.claim + 1, time.time_ns())
        dispatching.claim(site, batch, self.claim, self._slot)
        return batch

    def _has_not_failed_here(self, job: ReadyJob) -> bool:
        return job.name not in self._failed or job.id not in self._failed[job.name].ids

    def _can_share(self, job: ReadyJob) -> bool:
        """Not if it may have ended a worker, nor while the site's modules have yet to be imported for it."""
        return job.id not in self.troubles.suspected and not loading.must_import(self._site.plan, job.name)
