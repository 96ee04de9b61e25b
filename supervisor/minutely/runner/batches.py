"""Claiming short jobs many at a time, since one synced commit per job bounds a queue to the disk's rate.

The slot's journal keeps for a batch what a claim of one promises.
"""

from collections.abc import Mapping, Sequence

from minutely.outcomes import AttemptResult
from minutely.queue.dispatching import is_counted
from minutely.store.lanes import ReadyJob

SHORT = 0.002
"""A job whose last run in this worker took less may share a batch."""
BUDGET = 0.05
"""No job of a batch starts later than this after the claim, so that the rest can be handed back."""
LARGEST = 512


class Sizer:
    """Batches start at one job, and double for as long as they run quickly."""

    def __init__(self) -> None:
        self.size = 1
        self._short: set[str] = set()

    def cut(self, ready: Sequence[ReadyJob], limits: Mapping[str, int]) -> Sequence[ReadyJob]:
        """A job under a queue's limit or a concurrency key goes alone, to keep their counts true."""
        for count, job in enumerate(ready):
            if job.name not in self._short or is_counted(job, limits):
                return ready[: count or 1]
        return ready

    def learn(self, batch: Sequence[ReadyJob], results: Sequence[AttemptResult]) -> None:
        total = 0.0
        for job, result in zip(batch, results, strict=True):
            if result.seconds is not None:
                total += result.seconds
                (self._short.add if result.seconds < SHORT else self._short.discard)(job.name)
        self.size = max(1, min(LARGEST, 2 * len(batch), int(len(batch) * BUDGET / 4 / (total + 1e-6))))
