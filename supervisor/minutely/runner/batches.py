"""Claiming short jobs many at a time, since one synced commit per job bounds a queue to the disk's rate.

The slot's journal keeps for a batch what a claim of one promises.
"""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate

from minutely.outcomes import AttemptResult
from minutely.queue.dispatching import is_rationed
from minutely.site.plan import Plan
from minutely.store import lanes
from minutely.store.db.database import Database
from minutely.store.lanes import ReadyJob

SHORT = 0.01
"""A job whose last run in this worker took less may share a batch."""
BUDGET = 0.05
"""No job of a batch starts later than this after the claim, so that the rest can be handed back."""
LARGEST = 512
MOST_BYTES = 2 * 1024**2
"""Of a batch's large args, and of its results and output. One job may always go alone."""


class Sizer:
    """Batches start at one job, and double for as long as they run quickly."""

    def __init__(self) -> None:
        self.size = 1
        self._short: set[str] = set()

    def cut(self, ready: Sequence[ReadyJob], plan: Plan) -> Sequence[ReadyJob]:
        """A job under a queue's limit or rate goes alone, to keep their counts true."""
        for count, job in enumerate(ready):
            if job.name not in self._short or is_rationed(plan, job.queue) or job.queue in plan.per_worker:
                return ready[: count or 1]
        return ready

    def forget(self, batch: Sequence[ReadyJob]) -> None:
        """Let jobs of these names go alone next time."""
        self._short -= {job.name for job in batch}

    def learn(self, batch: Sequence[ReadyJob], results: Sequence[AttemptResult]) -> None:
        total = 0.0
        for job, result in zip(batch, results, strict=True):
            if result.outcome != "unstarted":
                total += (seconds := result.seconds or 0)
                (self._short.add if seconds < SHORT else self._short.discard)(job.name)
        self.size = max(1, min(LARGEST, 2 * len(batch), int(len(batch) * BUDGET / 2 / (total + 1e-6))))


def with_args(db: Database, batch: Sequence[ReadyJob], lacking: Sequence[int]) -> Sequence[ReadyJob]:
    """As much of the batch as MOST_BYTES allows, with the args that the `lacking` ids were read without."""
    sizes = lanes.sizes_of_args(db, lacking)
    totals = list(accumulate(sizes.get(job.id, 0) for job in batch))
    batch = batch[: bisect(totals, MOST_BYTES) or 1]
    if wanted := [job.id for job in batch if job.id in sizes]:
        found = lanes.args_of(db, wanted)
        for job in batch:
            job.args = found.get(job.id, job.args)
    return batch
