"""Whether a queue may start jobs, how many, and when that changes. Every reason to wait is decided here."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from minutely.site.context import Context
from minutely.store import holds, lanes
from minutely.store.lanes import Head


class Admission(NamedTuple):
    first: Head
    """The head of the queue's most urgent lane."""
    opens_at: float
    """No job of it starts earlier. For a paused queue that is never."""
    limit: int | None

    def room(self, site: Context, now: float, most: int) -> int:
        """How many of its jobs may start now, up to `most`."""
        if now < self.opens_at:
            return 0
        return min(most, self.limit - lanes.running_in(site.db, self.first.queue)) if self.limit else most


def waiting_queues(site: Context) -> Iterator[Admission]:
    """Each queue that has waiting jobs."""
    db, every = site.db, None
    for first in lanes.first_heads(db):
        every = holds.every(db) if every is None else every
        own = (hold for hold in every if hold.name == first.queue and hold.kind in ("queue", "backoff"))
        opens_at = max((hold.until_at or inf for hold in own), default=0)
        yield Admission(first, opens_at, site.plan.limits.get(first.queue))


def open_lanes(site: Context) -> Iterator[Head]:
    """The heads of the lanes that are not paused, each with the time from which it may really run."""
    for queue in waiting_queues(site):
        for head in lanes.heads(site.db, queue.first) if queue.opens_at < inf else ():
            head.run_at = max(head.run_at, queue.opens_at)
            yield head
