"""What is wrong with a site, each problem under a key that stays the same while it lasts."""

import os
from contextlib import suppress

from minutely import clock, dispatching, firing, hosts, ticks
from minutely.errors import Unavailable
from minutely.processes.passes import stored_troubles
from minutely.processes.slots import Slots
from minutely.site import Site
from minutely.store import holds, jobs
from minutely.store.database import Busy
from minutely.system import identity
from minutely.times import MINUTE, readable, spell

EARLY_DEATHS = 3
MOST_FAILURES = 20


def problems(site: Site) -> dict[str, str]:
    found = {}
    if site.plan.config_error:
        found[f"config {site.plan.config_error}"] = (
            f"{site.plan.config_error} The site goes on with the last good config."
        )
    found |= {f"module {cause}": cause for cause in site.plan.broken.values()}
    found |= _of_ticks(site) | _of_disk(site) | _of_processes(site)
    try:
        found |= _of_work(site) | site.problems()
        if site.shared:
            found = hosts.problems(site) | found
    except Busy:
        raise
    except Unavailable as error:
        found = {key: text for key, text in found.items() if text != str(error)} | {"database": str(error)}
    return found


def _of_ticks(site: Site) -> dict[str, str]:
    history = ticks.recent(str(site.state))
    gap = ticks.usual_gap(history)
    if not history or site.time() - history[-1] <= (max(10 * MINUTE, 2.5 * gap) if gap else 20 * MINUTE):
        return {}
    return {
        "ticks": f"Ticks have stopped: the last was at {readable(history[-1], site.zone)}, "
        f"{spell(site.time() - history[-1])} ago. Check the crontab line with `tick doctor`."
    }


def _of_disk(site: Site) -> dict[str, str]:
    """Only a write shows a quota, and those who met the full disk first had no room to say so."""
    probe = site.state / f".probe.{os.getpid()}.tmp"
    try:
        probe.write_bytes(bytes(4096))
    except OSError as error:
        return {"disk": f"Cannot write in {site.state}: {error.strerror}. Jobs wait until the disk has room."}
    finally:
        with suppress(OSError):
            probe.unlink()
    return {}


def _of_processes(site: Site) -> dict[str, str]:
    found = stored_troubles(site)
    for slot in Slots(site).recorded():
        occupant = slot.read()
        if occupant and occupant.place.host != identity.here().host and slot.look() != "dead":
            found["second host"] = (
                f"The host {occupant.place.host} runs processes from this same state folder. "
                "Tick a site from one host only, or give each its own folder and use PostgreSQL."
            )
        if occupant and occupant.early_deaths >= EARLY_DEATHS:
            found["detached"] = (
                "The supervisor and its workers keep dying as soon as the tick ends. This host seems to kill "
                "what a tick leaves behind: have it run `tick --wait --for 50s` instead."
            )
    return found


def _of_work(site: Site) -> dict[str, str]:
    found, now, history = {}, site.time(), ticks.recent(str(site.state))
    gap = ticks.usual_gap(history)
    if (since := holds.held(site.db, "clock").get("")) is not None:
        found["clock"] = clock.held_message(site, since)
    else:
        found |= firing.problems(site, gap)
    patience = site.config.alerts.overdue + (gap or 0)
    for lane in dispatching.open_lanes(site):
        ready_at, queue = max(lane.run_at, lane.created_at), lane.queue or "default"
        # Work that a tick has only just come across is being started, however long it had to wait for one.
        just_seen = now - next((tick for tick in history if tick >= ready_at), 0) < MINUTE / 2
        if (waited := now - ready_at) > patience and (site.stopped or not just_seen):
            cure = (
                "The site is stopped; see `tick start`."
                if site.stopped
                else "See `tick status` and `tick -v`."
            )
            found.setdefault(
                f"overdue {queue}",
                f"Work is overdue: job {lane.id} in the queue {queue} has been ready "
                f"for {spell(waited)}. {cure}",
            )
    if job := jobs.postponed(site.db):
        found["postponed"] = (
            f"Job {job['id']} ({job['name']}) is held up by the host: {dispatching.gist(job['error'])}. It "
            "goes on by itself once there is disk space, and room in the account's limit of processes."
        )
    for name, count, id, error, _ in jobs.failures(site.db)[:MOST_FAILURES]:
        which = f"Job {id} ({name}) has" if count == 1 else f"{count} {name} jobs, the last being {id}, have"
        target = id if count == 1 else f"--name {name}"
        found[f"failed {name}"] = (
            f"{which} failed for good: {dispatching.gist(error).rstrip('.')}. "
            f"See `tick show {id}`, then `tick retry {target}` or `tick dismiss {target}`."
        )
    return found
