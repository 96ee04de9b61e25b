"""Keeping a queue to its rate.

A claim takes a seat (store/seats.py) for a moment that is still to come, and the job's real start is put in
its place as soon as it is known. Hosts that share a server go by its clock, since theirs may differ.
"""

from collections.abc import Sequence

from minutely.config.sections import Rate
from minutely.outcomes import AttemptResult
from minutely.site.context import Context
from minutely.store import seats

LEAD = 0.04
"""A job is presumed to start so long after its claim."""
MARGIN = 0.02
"""As a part of the period, and a second at most. Requests do not all take equally long to arrive."""


def opens_at(site: Context, queue: str, rate: Rate) -> float:
    """When the next seat is free, or since when it has been. 0 if one has never been taken."""
    used = seats.used(site.db, queue)
    if used < rate.starts:
        return 0
    # After a rate is lowered, the starts in the seats that it has lost still count.
    taken_at = seats.earliest(site.db, queue) if used == rate.starts else seats.latest(site.db, queue)
    return taken_at + _span(rate) - _clock(site) + site.time() if _by_server(site) else taken_at + _span(rate)


def free_seats(site: Context, queue: str, rate: Rate, most: int) -> list[int]:
    """Up to `most`, of a queue that is open."""
    free = seats.taken_before(site.db, queue, _clock(site) - _span(rate), most)
    used = seats.used(site.db, queue)
    if used > rate.starts:
        return [*range(rate.starts)[:most]] if free else []
    return [*free, *range(used, rate.starts)[: most - len(free)]]


def take_seats(site: Context, queue: str, ids: Sequence[int], claim: int) -> None:
    if rate := site.plan.rates.get(queue):
        numbers = free_seats(site, queue, rate, len(ids))
        seats.remove(site.db, queue, rate.starts)
        seats.take(site.db, queue, _clock(site) + LEAD, claim, list(zip(numbers, ids, strict=False)))


def note_starts(site: Context, results: Sequence[AttemptResult]) -> None:
    """Date the seats of jobs that a worker has seen start, and free those of jobs that did not."""
    if not (site.plan.rates and results):
        return
    local = site.time()
    ahead = _clock(site) - local if _by_server(site) else 0
    started = [
        (result.started_at + ahead, result.job_id, result.claim)
        for result in results
        if result.started_at and result.outcome in ("returned", "raised", "snoozed")
    ]
    seats.redate(site.db, started)
    unstarted = [
        (result.job_id, result.claim)
        for result in results
        if result.outcome in ("unstarted", "postponed") and result.seconds is None
    ]
    for queue, rate in site.plan.rates.items() if unstarted else ():
        seats.vacate(site.db, queue, local + ahead - _span(rate), unstarted)


def follow_clock(site: Context) -> None:
    """After the clock has been set back, no seat stays taken for longer than one period."""
    for queue in site.plan.rates:
        if seats.used(site.db, queue) and seats.latest(site.db, queue) > (now := _clock(site)) + 1:
            seats.bring_back(site.db, queue, now)


def _span(rate: Rate) -> float:
    return rate.period + min(1, MARGIN * rate.period)


def _by_server(site: Context) -> bool:
    return site.db.shared and site.frozen_at is None


def _clock(site: Context) -> float:
    return seats.server_time(site.db) if _by_server(site) else site.time()
