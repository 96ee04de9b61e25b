"""Stopping, starting and pausing."""

import time
from contextlib import suppress

from minutely import clock, dispatching, ticks
from minutely.errors import Unavailable, UsageError, suggestion
from minutely.processes.batches import Notes
from minutely.processes.recovery import is_ours
from minutely.processes.slots import Slots
from minutely.processes.summoning import STUCK_SECONDS, Office
from minutely.processes.supervisor import Supervisor, wait_beside
from minutely.site import Site
from minutely.store import claims, holds, hosts, lanes
from minutely.system.files import remove_file

KINDS = ("trigger", "queue", "service")


def hold_site(site: Site) -> None:
    site.require_writable()
    (site.state / "stopped").touch()  # Empty, so that a site on a full disk can be stopped.


def stop(site: Site) -> None:
    """Hold the site, end all its processes and wait for them. Their jobs keep their attempts."""
    hold_site(site)
    site.share_clock()
    _tell_hosts(site)
    deadline, office = time.monotonic() + site.config.longest_grace + 2 * STUCK_SECONDS, Office(site)
    try:
        if not wait_beside(office, lambda: time.monotonic() > deadline):
            raise Unavailable("The site is held, but its supervisor has not ended. See `tick status`.")
        Supervisor(site, lambda _: None).end_all()
    finally:
        office.leave()


def start(site: Site, take_over: bool = False) -> bool:
    """Lift the hold. True if this also confirmed a clock that was in doubt."""
    site.require_writable()
    if take_over:
        _take_over(site)
    confirmed = bool(holds.held(site.db, "clock"))
    if confirmed:
        ticks.note(str(site.state), site.time())
        holds.lift(site.db, "clock", "")
    _lift_hold(site)
    return confirmed


def _lift_hold(site: Site) -> None:
    remove_file(site.state / "stopped")
    _tell_hosts(site)


def _tell_hosts(site: Site) -> None:
    if site.shared:
        with suppress(Unavailable):  # The next tick tells them too.
            hosts.note_stopped(site.db, site.host, site.stopped)


def restart(site: Site) -> bool:
    """False if the site was stopped, as it then stays."""
    if site.stopped:
        stop(site)
        return False
    try:
        stop(site)
    finally:
        _lift_hold(site)
    site.wake()
    return True


def _take_over(site: Site) -> None:
    """On the user's word, take the processes of another host or folder for dead."""
    for slot in Slots(site).recorded():
        if slot.read() and not slot.is_in_sight:
            remove_file(slot.record)
    if not site.shared:
        foreign = [job for job in claims.running(site.db) if not is_ours(site, job)]
        dispatching.settle(site, Notes(None).endings(foreign))


def set_paused(site: Site, name: str, kind: str | None, paused: bool) -> str:
    """Pause or resume, and return the kind of thing that `name` is."""
    kind = _kind_of(site, name, kind)
    if kind == "trigger" and not site.stopped:
        clock.fire_owed(site)  # What fell due until now is fired, or skipped, as things stood then.
    if paused:
        holds.hold(site.db, kind, name, site.time())
    else:
        holds.lift(site.db, kind, name)
    site.ring()
    return kind


def _kind_of(site: Site, name: str, kind: str | None) -> str:
    specs = site.plan.jobs
    queues = {"default", *site.config.queues, *(spec.queue for spec in specs.values())}
    names = {
        "trigger": {*site.config.triggers, *(job for job, spec in specs.items() if spec.scheduled)},
        "queue": queues | {head.queue for head in lanes.first_heads(site.db) if head.queue},
        "service": set(site.config.services),
    }
    for held_kind, held_name in holds.every(site.db):
        names.get(held_kind, set()).add(held_name)
    kinds = [each for each in KINDS if name in names[each] and kind in (None, each)]
    if len(kinds) > 1:
        raise UsageError(f"{name} is both a {' and a '.join(kinds)}. Say which, with --kind {kinds[0]}.")
    if not kinds:
        hint = suggestion(name, set().union(*names.values()))
        raise UsageError(f"There is no {kind or 'trigger, queue or service'} named {name!r}.{hint}")
    return kinds[0]
