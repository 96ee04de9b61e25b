"""Which jobs run next."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from heapq import merge
from itertools import chain

from minutely.errors import UsageError
from minutely.queue import admission, arguments, turns
from minutely.site.context import Context
from minutely.site.plan import JobSpec
from minutely.store import claims, lanes
from minutely.store.lanes import UNROUTED, Head, ReadyJob, UnroutedJob

ROUTING_STEP = 5000


def ready(site: Context, most: int, locking: bool = False) -> list[ReadyJob]:
    """Up to `most` jobs that could all start now, in the order they should. It changes nothing."""
    db, now = site.db, site.time()
    firsts = [queue for queue in admission.waiting_queues(site) if queue.first.queue != UNROUTED]
    room = {queue.first.queue: queue.room(site, now, most) for queue in firsts}

    def due_lanes(first: Head) -> Iterator[Head]:
        for lane in lanes.heads(db, first) if room[first.queue] > 0 else ():
            if lane.run_at <= now:
                yield lane
            if not room[first.queue]:
                return

    each = [due_lanes(queue.first) for queue in firsts]
    found: dict[int | str, ReadyJob] = {}  # Of the jobs with one concurrency key, only the first.
    for lane in merge(*each, key=turns.order(site)) if len(each) > 1 else chain(*each):
        jobs = lanes.ready(db, lane, now, room[lane.queue], locking)
        room[lane.queue] -= len(jobs)
        for job in jobs:
            found.setdefault(job.id if job.concurrency_key is None else job.concurrency_key, job)
        if len(found) >= most:
            break
    return list(found.values())[:most]


def is_counted(job: ReadyJob, limits: Collection[str]) -> bool:
    """Whether a ready job is under a concurrency key or a queue's limit."""
    return job.concurrency_key is not None or job.queue in limits


def reserve(site: Context, most: int) -> list[ReadyJob]:
    """`ready`, and until this transaction ends no other can take the jobs or the room that they need."""
    found = _reserve_on_server(site, most) if site.db.shared else ready(site, most)
    if found:
        turns.take(site, found[0].queue)
    return found


def _reserve_on_server(site: Context, most: int) -> list[ReadyJob]:
    db, limits = site.db, site.plan.limits
    first = ready(site, 1)
    if first and is_counted(first[0], limits):
        # Who counts against a limit or a key must see all earlier claims, and may pass over no job.
        db.lock("limits")
        while (first := ready(site, 1)) and is_counted(first[0], limits):
            if claims.lock_if_unchanged(db, first[0]):
                return first
    return [job for job in ready(site, most, locking=True) if not is_counted(job, limits)] if first else []


def route(site: Context) -> bool:
    """Give the ready rows of plain INSERTs what their jobs declare. True if more may be left."""
    db, now = site.db, site.time()
    first = next(lanes.first_heads(db), None)
    if first is None or first.queue != UNROUTED:
        return False
    found: list[UnroutedJob] = []
    for lane in lanes.heads(db, first):
        found += lanes.unrouted(db, lane, max(now, time.time()), ROUTING_STEP - len(found))
    if found:
        lanes.route(db, [_routed(job, site.plan.jobs.get(job.name) or JobSpec(), now) for job in found])
    return len(found) == ROUTING_STEP


def _routed(job: UnroutedJob, spec: JobSpec, now: float) -> tuple[str, UnroutedJob]:
    job.priority = job.priority or spec.priority
    if spec.concurrency_key and job.concurrency_key is None:
        with suppress(UsageError):  # The job fails, with the cause, when it is run.
            job.concurrency_key = arguments.concurrency_key(
                job.name, spec, arguments.decode_args(job.name, job.args)
            )
    if job.run_at == job.created_at:  # It was given no time, so it is due whatever a sandbox's clock says.
        job.run_at = min(job.run_at, now)
    return spec.queue, job


def has_work(site: Context) -> bool:
    """Whether any job is running or ready, on any host."""
    now = site.time()
    return bool(claims.running(site.db)) or any(
        lane.run_at <= (max(now, time.time()) if lane.queue == UNROUTED else now)
        for lane in admission.open_lanes(site)
    )
