"""Whether a queue may start jobs, how many, and when that changes. Every reason to wait is decided here."""

from collections.abc import Iterator
from math import inf
from typing import Literal, NamedTuple

from minutely.config.sections import Rate
from minutely.queue import pacing
from minutely.site.context import Context
from minutely.store import holds, lanes
from minutely.store.lanes import Head

Reason = Literal["paused", "outage", "snoozed", "rate", "limit"]
_HOLDS: dict[str, Reason] = {"queue": "paused", "backoff": "outage", "snooze": "snoozed"}


class Admission(NamedTuple):
    first: Head
    """The head of the queue's most urgent lane."""
    opens_at: float
    """No job of it starts earlier. For a paused queue that is never."""
    reason: Reason | None
    """What keeps it closed until then."""
    limit: int | None
    rate: Rate | None

    def room(self, site: Context, now: float, most: int) -> int:
        """How many of its jobs may start now, up to `most`."""
        if now < self.opens_at:
            return 0
        if self.limit:
            most = max(0, min(most, self.limit - lanes.running_in(site.db, self.first.queue)))
        return len(pacing.free_seats(site, self.first.queue, self.rate, most)) if self.rate else most

    def waits_for(self, site: Context, now: float) -> Reason | None:
        """Why none of its jobs may start now, if so."""
        if now < self.opens_at:
            return self.reason
        return "limit" if self.limit and lanes.running_in(site.db, self.first.queue) >= self.limit else None


def waiting_queues(site: Context) -> Iterator[Admission]:
    """Each queue that has waiting jobs."""
    db, plan, every = site.db, site.plan, None
    for first in lanes.first_heads(db):
        every = holds.every(db) if every is None else every
        queue, rate = first.queue, plan.rates.get(first.queue)
        waits: list[tuple[float, Reason]] = [
            (hold.until_at or inf, _HOLDS[hold.kind])
            for hold in every
            if hold.name == queue and hold.kind in _HOLDS
        ]
        if rate:
            waits.append((pacing.opens_at(site, queue, rate), "rate"))
        opens_at, reason = max(waits) if waits else (0, None)
        yield Admission(first, opens_at, reason, plan.limits.get(queue), rate)


def open_lanes(site: Context) -> Iterator[Head]:
    """The heads of the lanes that are not paused, each with the time from which it may really run."""
    for queue in waiting_queues(site):
        for head in lanes.heads(site.db, queue.first) if queue.opens_at < inf else ():
            head.run_at = max(head.run_at, queue.opens_at)
            yield head


def next_seat(site: Context, after: float) -> float:
    """The first moment after `after` at which a job that is due, and waits only for its rate, may start."""
    paced = (
        queue.opens_at
        for queue in (waiting_queues(site) if site.plan.rates and site.frozen_at is None else ())
        if queue.reason == "rate"
        and queue.opens_at > after
        and any(head.run_at <= queue.opens_at for head in lanes.heads(site.db, queue.first))
    )
    return min(paced, default=inf)
