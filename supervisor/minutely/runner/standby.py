"""Jobs that a shared worker has claimed ahead, so that no place stands empty while it asks for more.

They are to side-by-side jobs what a batch is to jobs in a row, and are handed back in the same way.
"""

import time
from collections import deque
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from minutely.queue.dispatching import is_rationed
from minutely.runner import batches
from minutely.site.plan import Plan
from minutely.store.lanes import ReadyJob
from minutely.store.postponements import Troubles

SHORT = 0.1
"""Beside a job that takes longer, the time to claim the next counts for little."""
LONGEST_WAIT = 2 * SHORT


class Claimed(NamedTuple):
    job: ReadyJob
    claim: int
    troubles: Troubles
    until: float
    """It is handed back if it has not started by then."""


class Standby:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.queues: dict[str, deque[Claimed]] = {name: deque() for name in plan.per_worker}
        self._seconds: dict[str, float] = {}
        """How long each queue's jobs have lately taken."""

    @property
    def until(self) -> float:
        return min((jobs[0].until for jobs in self.queues.values() if jobs), default=inf)

    def room(self, queue: str) -> int:
        return self._wanted(queue) - len(self.queues[queue]) if self.is_low(queue) else 0

    def is_low(self, queue: str) -> bool:
        """Whether it is time to claim more."""
        count = len(self.queues[queue])
        return not count or count < self._wanted(queue) / 2

    def _wanted(self, queue: str) -> int:
        """As many as will start within SHORT. None under a limit or a rate, which count claims."""
        seconds = self._seconds.get(queue, inf)
        if seconds > SHORT or is_rationed(self._plan, queue):
            return 0
        return min(batches.LARGEST, int(self._plan.per_worker[queue] * SHORT / seconds))

    def add(self, jobs: Iterable[ReadyJob], claim: int, troubles: Troubles) -> None:
        until = time.monotonic() + LONGEST_WAIT
        for job in jobs:
            self.queues[job.queue].append(Claimed(job, claim, troubles, until))

    def take(self, queue: str, most: int) -> list[Claimed]:
        jobs = self.queues[queue]
        return [jobs.popleft() for _ in range(min(most, len(jobs)))]

    def give_up(self) -> list[Claimed]:
        """Take them all, and want no more until a job has ended quickly again."""
        self._seconds.clear()
        return [each for queue, jobs in self.queues.items() for each in self.take(queue, len(jobs))]

    def learn(self, queue: str, seconds: float) -> None:
        self._seconds[queue] = 0.9 * self._seconds.get(queue, seconds) + 0.1 * seconds + 1e-6
