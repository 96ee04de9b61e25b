"""Stopping, starting and pausing."""

import time
from contextlib import suppress

from minutely import firing
from minutely.api.site import Site
from minutely.errors import MinutelyError, Unavailable, UsageError, suggestion
from minutely.firing import definitions
from minutely.queue.settling import settle
from minutely.site.cluster import cluster
from minutely.slots.slot import Slots
from minutely.slots.supervisor_slot import STUCK_SECONDS, SupervisorSlot
from minutely.state import ticks
from minutely.state.files import STOPPED
from minutely.store import claims, holds, lanes, schedules
from minutely.supervision import draining
from minutely.system.files import remove_file


def hold_site(site: Site) -> None:
    site.require_writable()
    (site.state / STOPPED).touch()  # Empty, so that a site on a full disk can be stopped.


def drain(site: Site, seconds: float, hold: bool) -> bool:
    """Start nothing, and wait for running jobs. False if some still run. `stop` or `restart` comes next."""
    from minutely.supervision.supervisor import Supervisor, wait_beside

    site.require_writable()

    def has_jobs() -> bool:
        with suppress(MinutelyError):
            return any(map(cluster(site).is_ours, claims.running(site.db)))
        return True

    unfinished = has_jobs()
    draining.begin(site, seconds)
    if hold:
        hold_site(site)
    site.share_clock()

    def over() -> bool:
        nonlocal unfinished
        busy = any(slot.look() in ("alive", "ending") for slot in Slots(site).recorded("worker-"))
        left = busy and has_jobs()
        # Asked last: once the time is up, the supervisor ends jobs, and they would seem to have finished.
        if not draining.lasts(site):
            return True
        unfinished = left
        return not busy

    try:
        with SupervisorSlot(site) as supervisor_slot:
            if wait_beside(supervisor_slot, over):  # Timeouts still hold, so somebody must make passes.
                Supervisor(site, lambda _: None).repeat(lambda _: not over())
    except KeyboardInterrupt:
        if not hold:
            draining.end(site)
        raise
    if hold and not site.stopped:
        raise MinutelyError("The site was started again while it drained, so it was not stopped.")
    return not unfinished


def stop(site: Site) -> None:
    """Hold the site, end all its processes and wait for them. Their jobs use up no attempt."""
    from minutely.supervision.supervisor import Supervisor, wait_beside  # Slow, and `pause` needs none.

    hold_site(site)
    draining.end(site)
    site.share_clock()
    with suppress(MinutelyError):  # No database is needed to stop.
        cluster(site).note_stopped()
    deadline = time.monotonic() + site.known.config.longest_grace + 2 * STUCK_SECONDS
    with SupervisorSlot(site) as supervisor_slot:
        if not wait_beside(supervisor_slot, lambda: time.monotonic() > deadline):
            raise Unavailable("The site is held, but its supervisor has not ended.", "See `tick status`.")
        Supervisor(site, lambda _: None).end_all()


def start(site: Site, take_over: bool = False) -> bool:
    """Lift the hold. True if this also confirmed a clock that was in doubt."""
    site.require_writable()
    if take_over:
        _take_over(site)
    confirmed = bool(holds.held(site.db, "clock"))
    if confirmed:
        ticks.note(site.state, site.time())
        holds.lift(site.db, "clock", "")
    _lift_hold(site)
    return confirmed


def _lift_hold(site: Site) -> None:
    remove_file(site.state / STOPPED)
    draining.end(site)
    cluster(site).note_stopped()


def restart(site: Site) -> bool:
    """End all processes and start afresh. False if the site was stopped, as it then stays."""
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
            remove_file(slot.record_file)
    if not site.shared:
        foreign = [job for job in claims.running(site.db) if not cluster(site).is_ours(job)]
        settle(site, [job.result("unstarted") for job in foreign])


def set_paused(site: Site, name: str, kind: str | None, paused: bool) -> str:
    """Pause or resume, and return the kind of thing that `name` is."""
    kind = _kind_of(site, name, kind)
    if kind == "trigger" and not site.stopped:
        # What fell due until now is fired, or skipped, as things stood then.
        firing.fire(site, lambda _: None)
    if paused:
        holds.hold(site.db, kind, name, site.time())
    else:
        holds.lift(site.db, kind, name)
        if kind == "queue":
            holds.lift(site.db, "snooze", name)
    site.ring()
    return kind


def _kind_of(site: Site, name: str, kind: str | None) -> str:
    specs = site.plan.jobs
    queues = {"default", *site.config.queues, *(spec.queue for spec in specs.values())}
    names = {
        "trigger": {*definitions.declared(site), *([name] if schedules.definition(site.db, name) else [])},
        "queue": queues | {head.queue for head in lanes.first_heads(site.db) if head.queue},
        "service": set(site.config.services),
    }
    for hold in holds.every(site.db):
        names.get(hold.kind, set()).add(hold.name)
    kinds = [each for each in holds.PAUSES if name in names[each] and kind in (None, each)]
    if len(kinds) > 1:
        raise UsageError(f"{name} is both a {' and a '.join(kinds)}. Say which, with --kind {kinds[0]}.")
    if not kinds:
        hint = suggestion(name, set().union(*names.values()))
        raise UsageError(f"There is no {kind or 'trigger, queue or service'} named {name!r}.{hint}")
    return kinds[0]
