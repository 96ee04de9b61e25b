"""What hosts that share a database know of each other. Leases are in processes/leases.py."""

import time
from typing import TYPE_CHECKING, Any

from minutely import ticks
from minutely.firing import definitions
from minutely.store import hosts as store
from minutely.times import DAY, HOUR, MINUTE, iso, readable, spell

if TYPE_CHECKING:
    from minutely.site import Site

WRONG_CLOCK = 30
"""Each host fires triggers and starts jobs by its own clock."""


def check_in(site: "Site") -> None:
    """Record a tick. A new host, such as a fresh disk, takes the others' ticks for its own history."""
    db, state = site.db, str(site.state)
    history = ticks.recent(state)
    if not history or site.time() - history[-1] > DAY:
        for at in store.last_ticks(db, history[-1] if history else -1, ticks.KEPT):
            ticks.note(state, at)
        history = ticks.recent(state)
    gap = ticks.usual_gap(history)
    silent_after = max(2.5 * gap if gap else 20 * MINUTE, site.config.lease)
    store.note_tick(db, site.host, site.time(), time.time(), silent_after, site.stopped)
    store.note_release(db, site.host, definitions.digest(site), site.plan.jobs)


def newer_triggers(site: "Site") -> str | None:
    """The host, if any, whose triggers differ from ours and changed after them. Only its like may fire."""
    digest = definitions.digest(site)
    if not site.db.refusal:
        store.note_release(site.db, site.host, digest, site.plan.jobs)
    latest = store.latest_release(site.db)
    return latest["name"] if latest and latest["digest"] != digest and latest["name"] != site.host else None


def share_news(site: "Site", problems: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Of this host's problems, those that no host has told; and those that this host is to tell cleared.

    A problem may be one host's own, so it is left to the host that saw it last, unless that host is gone.
    """
    db = site.db
    # A key or a text may quote a bad setting, which an index or a text column could refuse.
    problems = {repr(key)[:500]: text.replace("\0", "\ufffd") for key, text in problems.items()}
    if not (problems or store.told(db)):
        return {}, {}
    with db.transaction():
        db.lock("told")
        told = store.told(db)
        cleared = {
            key: text
            for key, text, host, returning in told
            if key not in problems and (host == site.host or not returning)
        }
        store.note_told(db, site.host, problems, cleared)
    known = {row[0] for row in told}
    return {key: text for key, text in problems.items() if key not in known}, cleared


def describe(site: "Site") -> list[dict[str, Any]]:
    """Each host, but for those that came for one tick and have gone."""
    rows = store.every(site.db)
    latest = store.latest_release(site.db)
    last_tick = max((row["ticked_at"] or 0 for row in rows), default=0)
    return [
        {
            "name": row["name"],
            "this": row["name"] == site.host,
            "state": "stopped" if row["stopped"] else "ticking" if row["present"] else "silent",
            "last_tick": iso(row["ticked_at"], site.zone),
            "lease_left": round(row["lease_left"], 1) if leased else None,
            "running": row["running"],
            "clock_ahead": row["clock_ahead"] and round(row["clock_ahead"], 1),
            "outdated": bool(latest and row["digest"] not in ("", latest["digest"])),
        }
        for row in rows
        if (leased := row["lease_left"] > 0 and not row["doubted"])
        or row["ticks"] > 1
        or row["running"]
        or row["ticked_at"] == last_tick
    ]


def in_words(host: dict[str, Any]) -> str:
    """One entry of `describe`."""
    parts = [host["state"]]
    if host["last_tick"]:
        parts.append(f"last tick {host['last_tick'][:19].replace('T', ' ')}")
    if host["running"]:
        lease = "its lease has lapsed" if host["lease_left"] is None else "under its lease"
        parts.append(f"{host['running']} running, {lease}")
    if host["outdated"]:
        parts.append("fires nothing: its triggers are older than another host's")
    return f"{host['name']}{' (this one)' * host['this']}: {'; '.join(parts)}"


def problems(site: "Site") -> dict[str, str]:
    rows = [row for row in store.every(site.db) if row["ticked_at"] is not None]
    found = {
        f"clock of {row['name']}": f"The clock of the host {row['name']} is {spell(abs(round(ahead)))} "
        f"{'ahead of' if ahead > 0 else 'behind'} the database's. Set them both right."
        for row in rows
        if row["present"] and abs(ahead := row["clock_ahead"]) > WRONG_CLOCK
    }
    if rows and not any(row["present"] for row in rows):
        last = max(row["ticked_at"] for row in rows)
        found["ticks"] = (
            f"Ticks have stopped on every host: the last was at {readable(last, site.zone)}. "
            "Check their crontab lines with `tick doctor`."
        )
    return found


def prune(site: "Site") -> None:
    store.prune(site.db, steady=7 * DAY, passing=4 * HOUR)
