"""How a site stands, as plain values for the screen, for JSON and for the page."""

from typing import Any

from minutely import firing, health, hosts, ticks
from minutely.errors import Unavailable
from minutely.mail import outbox
from minutely.processes.slots import Slots
from minutely.site import Site
from minutely.store import claims, holds, jobs, lanes
from minutely.times import iso


def describe(site: Site) -> dict[str, Any]:
    history = ticks.recent(str(site.state))
    problems = list(health.problems(site).values())
    status = {
        "healthy": not problems,
        "problems": problems,
        "site": str(site.root),
        "now": iso(site.time(), site.zone),
        "stopped": site.stopped,
        "last_tick": iso(history[-1] if history else None, site.zone),
        "tick_gap": ticks.usual_gap(history),
        "processes": _processes(site),
    }
    try:
        return status | _stored(site)
    except Unavailable:
        return status | {
            "hosts": [],
            "queues": [],
            "running": [],
            "failed": 0,
            "paused": [],
            "next_firings": [],
            "mail": None,
        }


def _processes(site: Site) -> list[dict[str, Any]]:
    return [
        {
            "kind": occupant.kind,
            "name": occupant.name,
            "pid": occupant.process.pid,
            "slot": slot.name,
            "host": occupant.place.host,
            "started_at": iso(occupant.started_at, site.zone),
        }
        for slot in Slots(site).recorded()
        if (occupant := slot.read())
        and occupant.kind != "tick"
        and occupant.process.pid
        and slot.is_running()
    ]


def _stored(site: Site) -> dict[str, Any]:
    db = site.db
    return {
        "hosts": hosts.describe(site) if site.shared else [],
        "queues": _queues(site),
        "running": [{key: job[key] for key in ("id", "name", "host", "slot")} for job in claims.running(db)],
        "failed": sum(failure["count"] for failure in jobs.failures(db)),
        "paused": [{"kind": kind, "name": name} for kind, name in sorted(holds.every(db)) if kind != "clock"],
        "next_firings": [
            {"trigger": name, "due": iso(due, site.zone)} for name, due in firing.upcoming(site, 5)
        ],
        "mail": outbox.summary(site),
    }


def _queues(site: Site) -> list[dict[str, Any]]:
    db, now = site.db, site.time()
    queues: dict[str, dict[str, Any]] = {}
    for first in lanes.first_heads(db):
        name = first.queue or "default"
        queue = queues.setdefault(name, {"name": name, "ready": 0, "later": 0, "oldest_wait": 0})
        for lane in lanes.heads(db, first):
            queue["ready"] += lanes.depth(db, lane, until=now)
            queue["later"] += lanes.depth(db, lane, after=now, until=float("inf"))
            queue["oldest_wait"] = max(
                queue["oldest_wait"], round(now - max(lane.run_at, lane.created_at), 3)
            )
    return list(queues.values())
