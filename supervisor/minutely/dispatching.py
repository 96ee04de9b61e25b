"""Which jobs run next, and recording how they ended."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from random import random

from minutely import arguments, enqueueing
from minutely.errors import UsageError
from minutely.outcomes import Ending, Standing, next_step
from minutely.plan import JobSpec
from minutely.site import Site
from minutely.store import claims, holds, lanes
from minutely.store.database import Row
from minutely.store.events import Event
from minutely.store.lanes import UNROUTED, Head

ROUTING_STEP = 5000


def ready(site: Site, most: int, locking: bool = False) -> list[Row]:
    """Up to `most` jobs that could all start now, in the order they should. It changes nothing."""
    db, now = site.db, site.time()
    found: list[Row] = []
    for first in open_queues(site):
        room = most
        if limit := site.plan.limits.get(first.queue):
            room = min(most, limit - lanes.running_in(db, first.queue))
        if room <= 0 or first.queue == UNROUTED:
            continue
        for lane in lanes.heads(db, first):
            if lane.run_at <= now:
                rows = lanes.ready(db, lane, now, room, locking)
                found += rows
                room -= len(rows)
            if not room:
                break
    if found and found[0]["queue"] != found[-1]["queue"]:
        found.sort(key=lambda row: (-row["priority"], row["run_at"], row["id"]))
    keys: dict[str, Row] = {}
    return [row for row in found if row[4] is None or keys.setdefault(row[4], row) is row][:most]


def is_counted(job: Row, limits: Collection[str]) -> bool:
    """Whether a ready job is under a concurrency key or a queue's limit."""
    return job[4] is not None or job[7] in limits


def reserve(site: Site, most: int) -> list[Row]:
    """`ready`, and until this transaction ends no other can take the jobs or the room that they need."""
    db, limits = site.db, site.plan.limits
    if not db.shared:
        return ready(site, most)

    first = ready(site, 1)
    if first and is_counted(first[0], limits):
        # Who counts against a limit or a key must see all earlier claims, and may pass over no job.
        db.lock("limits")
        while (first := ready(site, 1)) and is_counted(first[0], limits):
            if claims.lock_if_unchanged(db, first[0]["id"], first[0]["attempts"]):
                return first
    return [job for job in ready(site, most, locking=True) if not is_counted(job, limits)] if first else []


def open_queues(site: Site) -> Iterator[Head]:
    """The first head of each queue that has waiting jobs and is not paused."""
    paused: Collection[str] | None = None
    for first in lanes.first_heads(site.db):
        paused = holds.held(site.db, "queue") if paused is None else paused
        if first.queue not in paused:
            yield first


def open_lanes(site: Site) -> Iterator[Head]:
    for first in open_queues(site):
        yield from lanes.heads(site.db, first)


def route(site: Site) -> bool:
    """Give the ready rows of plain INSERTs what their jobs declare. True if more may be left."""
    db, now = site.db, site.time()
    rows: list[tuple[object, ...]] = []
    first = next(lanes.first_heads(db), None)
    if first is None or first.queue != UNROUTED:
        return False
    for lane in lanes.heads(db, first):
        for id, name, args, priority, key, run_at, created_at in lanes.unrouted(
            db, lane, max(now, time.time()), ROUTING_STEP - len(rows)
        ):
            spec = site.plan.jobs.get(name) or JobSpec()
            if spec.concurrency_key and key is None:
                with suppress(UsageError):  # The job fails, with the cause, when it is run.
                    key = arguments.concurrency_key(name, spec, arguments.decode_args(name, args))
            # A row that was given no time is due at once, whatever a sandbox's clock says.
            run_at = min(run_at, now) if run_at == created_at else run_at
            rows.append((spec.queue, priority or spec.priority, key, run_at, id))
    if rows:
        lanes.route(db, rows)
    return len(rows) == ROUTING_STEP


def has_work(site: Site) -> bool:
    """Whether any job is running or ready, on any host."""
    now = site.time()
    return bool(claims.running(site.db)) or any(
        lane.run_at <= (max(now, time.time()) if lane.queue == UNROUTED else now) for lane in open_lanes(site)
    )


def settle(site: Site, endings: Sequence[Ending]) -> None:
    """Record endings. One whose claim no longer stands, or that is recorded already, changes nothing."""
    with site.db.transaction() as db:
        returned = [ending for ending in endings if ending.outcome == "returned"]
        if returned:
            claims.finish(db, returned)
            claims.keep_history(db, returned)
        for ending in endings:
            if ending.outcome != "returned" and (job := claims.standing(db, ending)):
                _step(site, ending, job)


def _step(site: Site, ending: Ending, job: Row) -> None:
    spec, now = site.plan.jobs.get(job["name"]) or JobSpec(), site.time()
    standing = Standing(
        job["used"],
        spec.attempts,
        spec.backoff,
        job["kills"] > 0,
        bool(job["committed"]),
        bool(job["cancelling"]),
    )
    step = next_step(ending, standing, random())
    claims.take_step(site.db, ending, step, now)
    if ending.outcome != "unstarted":
        claims.keep_history(site.db, [ending])
    # A hook that fails must not call itself about it.
    if step.state == "failed" and not spec.events:
        event = Event(
            "job failed", job["name"], now, site.host, job_id=ending.job_id, detail=gist(ending.error)
        )
        enqueueing.publish(site, event)


def gist(error: str | None) -> str:
    """The first line of a stored error, which says what went wrong. Any traceback follows it."""
    return (error or "").strip().partition("\n")[0][:300]
