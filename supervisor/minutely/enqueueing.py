"""Putting jobs in the queue. Inside a transaction, each of these is part of it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import msgspec

from minutely import arguments, times
from minutely.config import PRIORITY_LIMIT, check_name
from minutely.errors import UsageError
from minutely.plan import JobSpec
from minutely.store import events, jobs
from minutely.system import bell

if TYPE_CHECKING:
    from minutely.site import Site

Args = Mapping[str, Any]
FiringRow = tuple[str, Args, str, float, float | None, float | None, float | None, str | None, str | None]
"""job, args, trigger, run_at, due_at, period start, end and label, concurrency key"""

LONGEST_KEY = 500
LAST_TIME = 99_999_999_999


class Options(TypedDict, total=False):
    delay: str | float | timedelta | None
    at: str | datetime | None
    queue: str | None
    priority: int | None
    concurrency_key: str | None
    wake: bool
    """Start a supervisor if none is running, rather than wait for the next tick."""


def enqueue(site: "Site", name: str, args: Args | None, key: str | None, **options: Unpack[Options]) -> int:
    spec = site.spec(name)
    now = site.time()
    queue, priority, run_at = _placing(site, spec, now, options)
    text = arguments.encode_args(name, spec, args)
    shared_key = _key(options.get("concurrency_key") or arguments.concurrency_key(name, spec, args))
    alone = not site.db.in_transaction
    with site.db.transaction() as db:
        db.after_commit(site.wake if options.get("wake") else site.ring)
        if alone and site.has_workers and run_at <= now and not db.shared:
            bell.ring(site.workers_bell)  # An idle worker wakes while we sync, and is next at the write lock.
        return jobs.insert(db, (name, text, queue, priority, run_at, now, _key(key), shared_key), key)


def enqueue_many(
    site: "Site", name: str, each: Iterable[Args | None], **options: Unpack[Options]
) -> list[int]:
    spec = site.spec(name)
    # The iterable is users' code, so it runs before the write lock is taken.
    if spec.concurrency_key and not options.get("concurrency_key"):
        listed = list(each)
        with site.db.transaction():
            return [enqueue(site, name, args, None, **options) for args in listed]
    texts = [arguments.encode_args(name, spec, args) for args in each]
    now = site.time()
    queue, priority, run_at = _placing(site, spec, now, options)
    same = {"name": name, "queue": queue, "priority": priority, "run_at": run_at, "created_at": now}
    with site.db.transaction() as db:
        db.after_commit(site.wake if options.get("wake") else site.ring)
        return jobs.insert_alike(db, same | {"concurrency_key": _key(options.get("concurrency_key"))}, texts)


def enqueue_firings(site: "Site", rows: Iterable[FiringRow]) -> list[int]:
    """A job that is unknown by now is stored all the same, and fails with the cause."""
    ids, now = [], site.time()
    with site.db.transaction() as db:
        db.after_commit(site.ring)
        for name, args, *firing, key in rows:
            spec = site.plan.jobs.get(name) or JobSpec()
            with suppress(UsageError):
                key = arguments.concurrency_key(name, spec, args) or key
            text = msgspec.json.encode(args).decode()
            ids.append(jobs.insert_firing(db, (name, text, spec.queue, spec.priority, now, *firing, key)))
    return ids


def publish(site: "Site", event: events.Event) -> None:
    """Store an event, and queue a call of each hook that wants it."""
    with site.db.transaction() as db:
        events.add(db, event)
        for name, spec in site.plan.jobs.items():
            if event.kind in spec.events:
                enqueue(site, name, {"event": msgspec.structs.asdict(event)}, None)


def _placing(site: "Site", spec: JobSpec, now: float, options: Options) -> tuple[str, int, float]:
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


def _key(key: str | None) -> str | None:
    if key is not None and not (isinstance(key, str) and 0 < len(key) <= LONGEST_KEY and key.isprintable()):
        raise UsageError(f"A key is printable text of 1 to {LONGEST_KEY} characters, not {key!r:.60}.")
    return key
