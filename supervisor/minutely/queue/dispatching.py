"""Which jobs run next."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from minutely.errors import UsageError
from minutely.queue import admission, arguments, pacing, turns
from minutely.queue.admission import Admission
from minutely.site.context import Context
from minutely.site.plan import JobSpec, Plan
from minutely.store import claims, lanes
from minutely.store.lanes import UNROUTED, Head, Locking, ReadyJob, UnroutedJob
from minutely.times import MINUTE

ROUTING_STEP = 5000
ASIDE_STEP = 25_000


def ready(site: Context, most: int, wanted: Mapping[str, int] = {}) -> list[ReadyJob]:
    """Up to `most` jobs that could all start now, in the order they should. It changes nothing.

    For the queues in `wanted`, that number counts in place of `most`.
    """
    return _ready(site, admission.waiting_queues(site), most, wanted)


def _ready(
    site: Context,
    waiting: Iterable[Admission],
    most: int,
    wanted: Mapping[str, int],
    for_one_worker: bool = False,
    locking: Locking = "",
) -> list[ReadyJob]:
    db, now = site.db, site.time()
    queues = {each.first.queue: each for each in waiting if each.first.queue != UNROUTED}
    room = {name: queue.room(site, now, wanted.get(name, most)) for name, queue in queues.items()}

    def due_levels(first: Head) -> Iterator[list[Head]]:
        for level in lanes.levels(db, first) if room[first.queue] > 0 else ():
            if due := [lane for lane in level if lane.run_at <= now]:
                yield due
            if not room[first.queue]:
                return

    each = [due_levels(queue.first) for queue in queues.values()]
    found: list[ReadyJob] = []
    keys: set[str | None] = set()
    for level in turns.in_order(site, each) if len(each) > 1 else chain(*each):
        queue = level[0].queue
        jobs = lanes.ready(db, level, now, room[queue], for_one_worker and queue not in wanted, locking)
        room[queue] -= len(jobs)
        if jobs and not found:
            most = wanted.get(queue, most)
        found += [job for job in jobs if job.concurrency_key not in keys] if keys else jobs
        if len(found) >= most:
            break
        keys |= {job.concurrency_key for job in jobs} - {None}
    return found[:most]


def is_rationed(plan: Plan, queue: str) -> bool:
    """Whether a queue has a limit or a rate."""
    return queue in plan.limits or queue in plan.rates


def reserve(site: Context, most: int, wanted: Mapping[str, int] = {}) -> list[ReadyJob]:
    """`ready` for one worker, which runs jobs with the same concurrency key in a row.

    Until this transaction ends, no other can take the jobs or the room that they need.
    """
    waiting = list(admission.waiting_queues(site))
    if waiting and waiting[0].first.queue == UNROUTED:
        route(site)
        waiting = list(admission.waiting_queues(site))
    if site.db.shared and waiting:
        return _reserve_on_server(site, waiting, most, wanted)
    return _ready(site, waiting, most, wanted, for_one_worker=True)


def _reserve_on_server(
    site: Context, waiting: Sequence[Admission], most: int, wanted: Mapping[str, int]
) -> list[ReadyJob]:
    """Workers claim side by side, unless it is the turn of a job under a limit, a rate or a key."""

    def is_counted(job: ReadyJob) -> bool:
        return job.concurrency_key is not None or is_rationed(site.plan, job.queue)

    if not all(is_rationed(site.plan, queue.first.queue) for queue in waiting):
        first = _ready(site, waiting, 1, {queue: min(1, count) for queue, count in wanted.items()})
        if not first:
            return []
        if not is_counted(first[0]):
            found = _ready(site, waiting, most, wanted, for_one_worker=True, locking="{skip_locked}")
            return [job for job in found if not is_counted(job)]
    # Who counts against a limit, a rate or a key must see all earlier claims, and may pass over no job.
    site.db.lock("limits")
    while True:
        taken = lanes.taken_keys(site.db)
        current = admission.waiting_queues(site)
        found = _ready(site, current, most, wanted, for_one_worker=True, locking="{for_update}")
        # A key that was freed during this look may have older jobs in a lane that had been read by then.
        if taken.isdisjoint(job.concurrency_key for job in found):
            return found


def claim(site: Context, batch: Sequence[ReadyJob], claim: int, slot: str) -> None:
    """Take jobs that this transaction has reserved. Those under a rate are all of one queue."""
    ids = [job.id for job in batch]
    claims.claim(site.db, ids, claim, site.host, slot, site.time())
    pacing.take_seats(site, batch[0].queue, ids, claim)
    turns.take(site, batch[0].queue)


def set_crowds_aside(site: Context) -> bool:
    """Move backlogs that wait for a concurrency key out of other jobs' way. True if more may be left."""
    db, now = site.db, site.time()
    for first in list(lanes.first_heads(db)) if lanes.any_key_is_taken(db) else ():
        for lane, *_ in lanes.levels(db, first):
            if lane.queue != UNROUTED and (crowding := lanes.crowding_keys(db, lane, now)):
                with db.transaction():
                    db.lock("limits")  # A claim must not miss the jobs that are between two lanes.
                    return lanes.set_aside(db, lane, crowding, now, ASIDE_STEP) > 0
    return False


def route(site: Context) -> bool:
    """Give the ready rows of plain INSERTs what their jobs declare. True if more may be left."""
    db, now = site.db, site.time()
    first = next(lanes.first_heads(db), None)
    if first is None or first.queue != UNROUTED:
        return False
    found: list[UnroutedJob] = []
    for lane in lanes.heads(db, first):
        found += lanes.unrouted(db, lane, max(now, time.time()), ROUTING_STEP - len(found))
    routed, refused = [], {}
    for job in found:
        try:
            routed.append(_routed(job, site.plan.jobs.get(job.name) or JobSpec(), now))
        except UsageError as error:
            refused[job.id] = str(error)
    if routed:
        lanes.route(db, routed)
    if refused:
        _fail(site, refused)
    return len(found) == ROUTING_STEP


def _routed(job: UnroutedJob, spec: JobSpec, now: float) -> tuple[str, UnroutedJob]:
    job.priority = job.priority or spec.priority
    if spec.concurrency_key and job.concurrency_key is None:
        job.concurrency_key = _declared_key(job, spec)
    if job.run_at == job.created_at:  # It was given no time, so it is due whatever a sandbox's clock says.
        job.run_at = min(job.run_at, now)
    if spec.expires and job.expires_at is None:
        job.expires_at = job.run_at + spec.expires
    return spec.queue, job


def _declared_key(job: UnroutedJob, spec: JobSpec) -> str | None:
    """Refuses a key that an enqueue would refuse, since the job must not run without one."""
    try:
        args = arguments.decode_args(job.name, job.args)
        arguments.check_names(job.name, spec, args)
    except UsageError:
        return None  # The job fails, with the cause, when it is run.
    return arguments.checked_key(arguments.concurrency_key(job.name, spec, args))


def _fail(site: Context, causes: Mapping[int, str]) -> None:
    """Fail these jobs for good, as a worker would. They stay unrouted, so that a retry is checked again."""
    from minutely.queue.settling import settle

    claim = time.time_ns()
    with site.db.transaction() as db:
        claims.claim(db, list(causes), claim, site.host, "", site.time())
        ours = [job for job in claims.running(db) if job.id in causes and job.claim == claim]
        results = [job.result("raised") for job in ours]
        for result in results:
            result.error, result.hopeless = site.redact(causes[result.job_id]), True
        settle(site, results)


def has_work(site: Context) -> bool:
    """Whether any job is running or ready, on any host, or has only a short wait for its queue's rate."""
    # A look takes several statements, and misses a job that is claimed between two of them.
    return _sees_work(site) or _sees_work(site)


def _sees_work(site: Context) -> bool:
    now = site.time()
    return (
        claims.any_running(site.db)
        or admission.next_seat(site, now) < now + MINUTE
        or any(
            lane.run_at <= (max(now, time.time()) if lane.queue == UNROUTED else site.time())
            for lane in admission.open_lanes(site)
        )
    )
