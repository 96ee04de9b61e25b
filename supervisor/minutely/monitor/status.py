"""How a site stands, as plain values for the screen, for JSON and for the page."""

from typing import Any

import msgspec

from minutely.api.site import Site
from minutely.mail import outbox
from minutely.monitor import health
from minutely.queue import admission, blocked, progress
from minutely.site.cluster import cluster
from minutely.slots.in_flight import so_far
from minutely.slots.slot import Slots
from minutely.state import ticks
from minutely.store import claims, holds, jobs, keys, lanes, triggers, waits
from minutely.store.db.database import lock_timeout
from minutely.times import iso

MOST_BLOCKED = 20
_FIGURES = ("ready", "later", "blocked", "oldest_wait")


@lock_timeout(10)
def describe(site: Site) -> dict[str, Any]:
    """What `tick status --json` prints, but that its problems are not yet text."""
    history = ticks.history(site.state)
    problems = list(health.problems(site).values())
    status = {
        "healthy": not problems,
        "problems": problems,
        "site": str(site.root),
        "now": iso(site.time(), site.zone),
        "stopped": site.stopped,
        "last_tick": iso(history.last, site.zone),
        "tick_gap": history.gap,
        "processes": _processes(site),
        "readable": True,
    }
    try:
        return status | _stored(site)
    except Exception:
        if not problems:
            raise
        return status | {
            "readable": False,
            "hosts": [],
            "queues": [],
            "running": [],
            "blocked": [],
            "failed": 0,
            "paused": [],
            "next_firings": [],
            "mail": None,
        }


def _processes(site: Site) -> list[dict[str, Any]]:
    return [
        {
            "kind": record.kind,
            "name": record.name,
            "pid": record.process.pid,
            "slot": slot.name,
            "host": record.place.host,
            "started_at": iso(record.started_at, site.zone),
        }
        for slot in Slots(site).recorded()
        if (record := slot.read()) and record.kind != "tick" and record.process.pid and slot.is_running()
    ]


def _stored(site: Site) -> dict[str, Any]:
    db = site.db
    return {
        "hosts": cluster(site).describe(),
        "queues": _queues(site),
        "running": [
            {
                "id": job.id,
                "name": job.name,
                "host": job.host,
                "slot": job.slot,
                "seconds": so_far(site, job).seconds,
                "progress": msgspec.to_builtins(progress.of_job(site, job.id, job.claim)),
            }
            for job in claims.running(db)
        ],
        "blocked": [
            {"id": id, "name": name, "waits_for": blocked.awaited(site, id, 3)}
            for id, name in waits.blocked(db, MOST_BLOCKED)
        ],
        "failed": sum(failure.count for failure in jobs.failures(db)),
        "paused": [
            {"kind": hold.kind, "name": hold.name} for hold in holds.every(db) if hold.kind in holds.PAUSES
        ],
        "next_firings": [
            {"trigger": name, "due": iso(due, site.zone)} for name, due in triggers.upcoming(db, 5)
        ],
        "mail": outbox.summary(site),
    }


def _queues(site: Site) -> list[dict[str, Any]]:
    db, now = site.db, site.time()
    queues: dict[str, dict[str, Any]] = {}
    for admitted in admission.waiting_queues(site):
        first = admitted.first
        name = first.queue or "default"
        queue = queues.setdefault(name, {"name": name} | dict.fromkeys(_FIGURES, 0))
        for lane in lanes.heads(db, first):
            queue["ready"] += lanes.depth(db, lane, until=now)
            queue["later"] += lanes.depth(db, lane, after=now, until=keys.BLOCKED_UNTIL - 1)
            queue["blocked"] += lanes.depth(db, lane, after=keys.BLOCKED_UNTIL - 1, until=float("inf"))
            waited = round(now - max(lane.run_at, lane.created_at), 3)
            queue["oldest_wait"] = max(queue["oldest_wait"], waited)
        if first.queue or "waiting_for" not in queue:
            queue |= _wait(site, admitted, bool(queue["ready"]))
    return list(queues.values())


def _wait(site: Site, queue: admission.Admission, has_ready: bool) -> dict[str, str | None]:
    """Why a queue starts no job now: in one word, in a few, and until when."""
    db, now, name = site.db, site.time(), queue.first.queue
    reason: str | None = queue.waits_for(site, now)
    if not reason and has_ready:
        is_free = any(lanes.ready(db, level, now, 1) for level in lanes.levels(db, queue.first))
        reason = "worker" if is_free else "key"
    snooze = holds.find(db, "snooze", name) if reason == "snoozed" else None
    words = {
        "paused": f"paused; see `tick resume {name}`",
        "outage": "waiting for the mail server",
        "snoozed": "snoozed by a job" + (f" ({snooze.reason})" if snooze and snooze.reason else ""),
        "rate": f"at its rate of {site.config.queues[name].rate}" if queue.rate else "",
        "limit": f"at its limit of {queue.limit} at once",
        "key": "waiting for other jobs with the same key",
        "worker": "waiting for a worker",
    }
    until = iso(queue.opens_at, site.zone) if now < queue.opens_at < float("inf") else None
    return {"waiting_for": reason, "why": reason and words[reason], "until": until}
