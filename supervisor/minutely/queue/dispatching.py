"""Which jobs run next."""

import time
from collections.abc import Collection
from contextlib import suppress

from minutely.errors import UsageError
from minutely.queue import admission, arguments
from minutely.site.context import Context
from minutely.site.plan import JobSpec
from minutely.store import claims, lanes
from minutely.store.lanes import UNROUTED, ReadyJob, UnroutedJob

ROUTING_STEP = 5000


def ready(site: Context, most: int, locking: bool = False) -> list[ReadyJob]:
    """Up to `most` jobs that could all start now, in the order they should. It changes nothing."""
    db, now = site.db, site.time()
    found: list[ReadyJob] = []
    for queue in admission.waiting_queues(site):
        room = 0 if queue.first.queue == UNROUTED else queue.room(site, now, most)
        for lane in lanes.heads(db, queue.first) if room > 0 else ():
            if lane.run_at <= now:
                jobs = lanes.ready(db, lane, now, room, locking)
                found += jobs
                room -= len(jobs)
            if not room:
                break
    if found and found[0].queue != found[-1].queue:
        found.sort(key=lambda job: (-job.priority, job.run_at, job.id))
    first_with_key = {job.concurrency_key: job for job in reversed(found)}
    return [
        job for job in found if job.concurrency_key is None or first_with_key[job.concurrency_key] is job
    ][:most]


def is_counted(job: ReadyJob, limits: Collection[str]) -> bool:
    """Whether a ready job is under a concurrency key or a queue's limit."""
    return job.concurrency_key is not None or job.queue in limits


def reserve(site: Context, most: int) -> list[ReadyJob]:
    """`ready`, and until this transaction ends no other can take the jobs or the room that they need."""
    db, limits = site.db, site.plan.limits
    if not db.shared:
        return ready(site, most)

    first = ready(site, 1)
    if first and is_counted(first[0], limits):
        # Who counts against a limit or a key must see all earlier claims, and may pass over no job.
        db.lock("limits")
        while (first := ready(site, 1)) and is_counted(first[0], limits):
            if claims.lock_if_unchanged(db, first[0].id, first[0].attempts):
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
