"""Putting jobs in the queue. Inside a transaction, each of these is part of it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, Protocol, TypedDict

import msgspec

from minutely import times
from minutely.config.sections import PRIORITY_LIMIT, check_name
from minutely.errors import UsageError
from minutely.queue import arguments, outer, watching
from minutely.site.context import Context, calling_job
from minutely.site.frameworks import FRAMEWORKS
from minutely.site.plan import JobSpec
from minutely.store import events, jobs, keys, reservations, waits
from minutely.store.db.database import Database, in_transaction
from minutely.store.jobs import FiredJob, KeyedJob, NewJob
from minutely.store.lanes import UNROUTED
from minutely.store.strays import LAST_TIME
from minutely.store.waits import After
from minutely.system import bell

Args = Mapping[str, Any]
Notify = Callable[[], object]
"""Tells the site's processes of new work, once it is committed."""


class Enqueued(Protocol):
    """A Handle, as this layer knows it."""

    id: int
    _site: Context


class Options(TypedDict, total=False):
    after: Iterable[Enqueued | int] | Enqueued | int | None
    even_if_failed: bool
    expires: str | float | timedelta | None
    once: bool
    delay: str | float | timedelta | None
    at: str | datetime | None
    queue: str | None
    priority: int | None
    concurrency_key: str | None
    wake: bool


class Fired(NamedTuple):
    """The job that a trigger's firing asks for. One that `tick run` makes has no `due_at`."""

    job: str
    args: Args
    concurrency_key: str | None
    trigger_name: str
    due_at: float | None
    period_start: float
    period_end: float
    period_label: str


def enqueue(
    site: Context, name: str, args: Args | None, key: str | None, options: Options, notify: Notify
) -> int:
    spec = site.spec(name)
    try:
        text = arguments.encode_args(name, spec, args)
    except UsageError:  # An edit may have changed its parameters, or they were given as options.
        _placing(site, spec, 0, options)
        text = arguments.encode_args(name, spec := site.spec(name, exact=True), args)
    return enqueue_encoded(site, name, spec, text, key, options, notify)


def enqueue_encoded(
    site: Context, name: str, spec: JobSpec, text: str, key: str | None, options: Options, notify: Notify
) -> int:
    """`enqueue`, for args that have been checked and written as JSON."""
    now = site.time()
    queue, priority, run_at = _placing(site, spec, now, options)
    expires_at, shared_key, after, once = _expiry(spec, run_at, options), None, None, 0
    if options or key is not None:
        shared_key = arguments.checked_key(options.get("concurrency_key") or None)
        after, once = _after(site, options), _once(key, options)
    if site.is_behind and key is None and _awaits_routing(name, options):
        queue, priority = UNROUTED, options.get("priority") or 0
    elif spec.concurrency_key and not shared_key:
        declared = arguments.concurrency_key(name, spec, arguments.decode_args(name, text))
        shared_key = arguments.checked_key(declared)
    fields = name, text, queue, priority, run_at, now, shared_key, expires_at
    job = NewJob(*fields) if key is None else KeyedJob(*fields, key, once)
    if FRAMEWORKS and (outers := outer.transactions(site)):
        write, reserve = partial(_store, site, job, after, notify), partial(_reserve, site.db, job, after)
        return outer.store(site, outers, write, reserve)
    return _store(site, job, after, notify)


def _store(site: Context, job: NewJob, after: After | None, notify: Notify, id: int = 0) -> int:
    db = site.db
    # On a server, only a transaction checks that the calling job has not been taken over.
    is_alone = not (in_transaction(db.scope) or (db.shared and calling_job()))
    hurry = is_alone and not db.shared and site.has_workers and job.run_at <= job.created_at
    if is_alone and type(job) is NewJob and after is None and not (hurry or id):  # It is one statement.
        id = jobs.insert_and_announce(db, job) if db.shared else jobs.insert(db, job)
        (site.ring_here if db.shared and notify == site.ring else notify)()
        return id
    with db.transaction():
        db.after_commit(notify)
        if hurry:
            bell.ring(site.workers_bell)  # An idle worker wakes while we sync, and is next at the write lock.
        states = waits.lock_parents(db, after.parents) if after else {}
        if isinstance(job, KeyedJob):
            id, is_changed = _gather(site, job, id)
            after = after if is_changed else None
            if after and (circle := waits.descendants(db, id).intersection(after.parents)):
                raise UsageError(
                    f"Job {id} has that key, so it would wait for itself, by way of job {max(circle)}."
                )
        else:
            id = (id and reservations.insert(db, job, id)) or jobs.insert(db, job)
        if after:
            waits.add(db, id, after, states, job.created_at)
        return id


def _reserve(db: Database, job: NewJob, after: After | None) -> int:
    """The id that a job will have when it is stored: a new one, or that of the job that has its key now."""
    if isinstance(job, KeyedJob) and (found := keys.latest(db, job.name, job.unique_key)):  # noqa: SIM102
        if (found.once or job.once or found.gathers) and not found.is_too_late(job.created_at):
            return found.id
    id = reservations.new_id(db)
    if after and (last := max(after.parents)) >= id:  # A lower one may itself be only reserved so far.
        raise UsageError(f"There is no job {last} to wait for.")
    return id


def _gather(site: Context, new: KeyedJob, reserved: int) -> tuple[int, bool]:
    """The id of the job that stands for `new`, perhaps itself, and whether it has taken the new args."""
    db, id = site.db, 0
    while not id:  # On PostgreSQL another process may add or claim a job between two statements.
        found = keys.latest(db, new.name, new.unique_key)
        if found and found.is_too_late(new.created_at):  # It will never run, though no tick has said so yet.
            watching.tell_watchers(site)
            jobs.expire(db, new.created_at, jobs.Filter([found.id]))
        elif found and (found.once or new.once):
            return found.id, False
        elif found and found.gathers:
            found.run_at, found.priority = min(found.run_at, new.run_at), max(found.priority, new.priority)
            id = found.id if keys.gather(db, found, new.args, new.concurrency_key, new.expires_at) else 0
        else:
            id = (reserved and reservations.insert(db, new, reserved)) or jobs.insert_keyed(db, new)
    if found:
        keys.put_off_follow_ups(db, new.unique_key)
    return id, True


def enqueue_many(
    site: Context, name: str, each: Iterable[Args | None], options: Options, notify: Notify
) -> list[int]:
    spec = site.spec(name)
    _once(None, options)
    # The iterable is users' code, so it runs before the write lock is taken.
    outers = outer.transactions(site)
    if after := _after(site, options):
        options = options | {"after": after.parents}
    if outers or after or (spec.concurrency_key and not options.get("concurrency_key")):
        listed = list(each)
        for args in listed if outers else ():  # All or none, though the caller goes on to commit.
            arguments.encode_args(name, spec, args)
        with nullcontext() if outers else site.db.transaction():
            return [enqueue(site, name, args, None, options, notify) for args in listed]
    texts = []
    for args in each:
        try:
            texts.append(arguments.encode_args(name, spec, args))
        except UsageError:
            texts.append(arguments.encode_args(name, spec := site.spec(name, exact=True), args))
    now = site.time()
    queue, priority, run_at = _placing(site, spec, now, options)
    if site.is_behind and _awaits_routing(name, options):
        queue, priority = UNROUTED, options.get("priority") or 0
    like = NewJob(
        name,
        "",
        queue,
        priority,
        run_at,
        now,
        arguments.checked_key(options.get("concurrency_key")),
        _expiry(spec, run_at, options),
    )
    with site.db.transaction() as db:
        db.after_commit(notify)
        return jobs.insert_alike(db, like, texts)


def enqueue_fired(site: Context, firings: Iterable[Fired]) -> list[int]:
    """Store the jobs of firings. One that is unknown by now is stored too, and fails with the cause."""
    ids, now = [], site.time()
    with site.db.transaction() as db:
        db.after_commit(site.ring)
        for fired in firings:
            fields = fired._asdict()
            name, args = fields.pop("job"), fields.pop("args")
            spec = site.plan.jobs.get(name) or JobSpec()
            with suppress(UsageError):  # One job's key must not stop the firing of the others.
                declared = arguments.checked_key(arguments.concurrency_key(name, spec, args))
                fields["concurrency_key"] = declared or fired.concurrency_key
            text = msgspec.json.encode(args).decode()
            due = fired.due_at or now
            fields["expires_at"] = _expiry(spec, due, {})
            job = FiredJob(name, text, spec.queue, spec.priority, due, now, **fields)
            ids.append(jobs.insert_fired(db, job))
    return ids


def publish(site: Context, event: events.Event) -> None:
    """Store an event, and queue a call of each hook that wants it."""
    with site.db.transaction() as db:
        events.add(db, event)
        for name, spec in site.plan.jobs.items():
            if event.kind in spec.events:
                enqueue(site, name, {"event": msgspec.structs.asdict(event)}, None, {}, site.ring)


def _awaits_routing(name: str, options: Options) -> bool:
    """An edit may have changed the job's options. Like a plain INSERT, it can get them once it is ready."""
    return not (name.startswith("minutely.") or options.get("queue") or options.get("priority") == 0)


def _placing(site: Context, spec: JobSpec, now: float, options: Options) -> tuple[str, int, float]:
    if not options:
        return spec.queue, spec.priority, now
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"enqueue takes no option {unknown.pop()!r}. Give a job's args as a dict.")
    delay, at = options.get("delay"), options.get("at")
    queue, priority = options.get("queue"), options.get("priority")
    if delay is not None and at is not None:
        raise UsageError("Give a delay or a time, not both.")
    run_at = now + times.seconds(delay or 0) if at is None else times.instant(at, site.zone).timestamp()
    if not 0 <= run_at <= LAST_TIME:
        raise UsageError(f"{at} is before 1970 or after the year 5000.")
    if priority is not None and not (isinstance(priority, int) and abs(priority) <= PRIORITY_LIMIT):
        raise UsageError(f"A priority is a whole number within ±{PRIORITY_LIMIT:,}, not {priority!r}.")
    if queue is not None:
        check_name("queue", queue)
    return queue or spec.queue, spec.priority if priority is None else priority, run_at


def _expiry(spec: JobSpec, run_at: float, options: Options) -> float | None:
    if (given := options.get("expires")) is None:
        return spec.expires and run_at + spec.expires
    if not (length := times.seconds(given)):
        raise UsageError("`expires` must be longer than 0, or the job could never start.")
    return run_at + length


def _after(site: Context, options: Options) -> After | None:
    """A job that is named twice counts once."""
    if (given := options.get("after")) is None:
        if options.get("even_if_failed"):
            raise UsageError("`even_if_failed` needs `after`, which says what to wait for.")
        return None
    ids = []
    for each in given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]:
        if (home := getattr(each, "_site", None)) and home.state != site.state:
            raise UsageError(
                f"{each!r} is of the site {home.root}, and a job can wait only for its own site's."
            )
        id = getattr(each, "id", None) if home else each
        if type(id) is not int or not 0 < id < 2**63:
            raise UsageError(f"`after` takes the handles or ids of jobs, not {each!r:.60}.")
        ids.append(id)
    return After(list(dict.fromkeys(ids)), bool(options.get("even_if_failed"))) if ids else None


def _once(key: str | None, options: Options) -> int:
    if arguments.checked_key(key) is None and options.get("once"):
        raise UsageError("`once` needs a key, which says what is to happen only once.")
    return int(bool(options.get("once")))
