"""A full tick, for when the idle gate found something to do."""

import time
from collections.abc import Mapping
from contextlib import suppress

from minutely import firing
from minutely.api.site import Site
from minutely.errors import Unavailable
from minutely.firing import definitions
from minutely.monitor import alerts, chores, health
from minutely.problems import DATABASE, Problem
from minutely.site import plan as plans
from minutely.site.cluster import cluster
from minutely.slots.logs import Log
from minutely.slots.slot import Slots
from minutely.slots.supervisor_slot import SupervisorSlot, ensure_supervisor
from minutely.state import idle, ticks
from minutely.store.db.connection import Busy
from minutely.store.db.database import lock_timeout
from minutely.supervision.reconciler import WRITE_TIMEOUT, Reconciler, refresh
from minutely.ticking import gate_note

STOPPED = "The site is stopped: nothing is fired or started until `tick start`."


def dry_run(site: Site, log: Log) -> None:
    """Log what a pass would do."""
    site.forbid_writes("A dry run changes nothing.")
    if site.stopped:
        log(STOPPED)
    watch = Reconciler(site, log, acts=False, starts=False).run().watch
    log("a supervisor would be left to watch" if watch else "nothing to watch: no supervisor is needed")


def tick(site: Site, log: Log) -> bool:
    """One pass, leaving a supervisor behind if there is something to watch. False if it could not work."""
    try:
        if cannot_await_survey(site):
            ensure_supervisor(site)
        one_pass(site, log, detach=True)
    except Unavailable as error:
        log(str(error))
        problem = Problem.of("tick", error)
        return conclude(site, {problem.key: problem})
    return conclude(site, {})


def cannot_await_survey(site: Site) -> bool:
    """Whether one is needed, which may be slow, while processes run whose timeouts nobody enforces."""
    return (
        (site.is_behind or site.known.is_doubtful)
        and any(slot.name != "supervisor" for slot in Slots(site).recorded())
        and not site.ring_here()
    )


@lock_timeout(WRITE_TIMEOUT)
def begin(site: Site, survey: bool = True) -> None:
    """Open the site for a tick. Without `survey` it goes by the plan as last made."""
    site.require_writable()
    with suppress(Unavailable):
        if survey:
            refresh(site)
        else:
            site.take_up(site.known)
        site.db  # noqa: B018  (a database of a newer release is refused before anything is started)
        cluster(site).check_in(definitions.digest(site))
    site.share_clock()


def one_pass(site: Site, log: Log, *, detach: bool) -> None:
    """Make the pass, or have a supervisor that is at work make it."""
    begin(site)
    if site.stopped:
        log(STOPPED)
    with SupervisorSlot(site, log) as supervisor_slot:
        try:
            if not supervisor_slot.take(timeout=0.3):
                log("supervisor: at work, and woken")
                if not site.stopped:
                    with suppress(Busy), lock_timeout(WRITE_TIMEOUT):
                        firing.fire(site, log)
                return
            watch = Reconciler(site, log, starts=False).run().watch
        finally:
            ticks.note(site.state, site.time())
        if not watch:
            log("nothing to watch: no supervisor is left")
        elif detach:
            handed_over = time.monotonic()
            log(f"supervisor: started as pid {supervisor_slot.hand_over()}")
            # Its first pass may find a problem, which only this tick can report before the next.
            while (waited := time.monotonic() - handed_over) < 0.4 and idle.beat_age(site.state) > waited:
                time.sleep(0.005)


@lock_timeout(WRITE_TIMEOUT)
def conclude(site: Site, failures: Mapping[str, Problem], foreground: bool = False) -> bool:
    """Tell how the site stands, and leave the gate its note. False if the tick has failed."""
    watched = gate_note.settled_stamps(site)  # First, so that no later change is missed.
    found, next_look = tell(site, failures, foreground)
    if failures or DATABASE in found:
        return False
    if watched and next_look > site.time():
        with suppress(OSError, Unavailable):
            gate_note.leave(site, watched, next_look)
    return True


@lock_timeout(WRITE_TIMEOUT)
def tell(
    site: Site, failures: Mapping[str, Problem], foreground: bool = False
) -> tuple[dict[str, Problem], float]:
    """Report what is new and start the chores. Returns the problems, and when a tick must look again."""
    _follow_plan(site)
    try:
        found = health.problems(site)
    except Busy:  # Nothing is known, so there is no news and no heartbeat until the passes see it last.
        return {}, 0
    if DATABASE not in found:  # If it is, a failed tick is the same news in other words.
        found |= failures
    reported = site.stopped or alerts.report(site, found)
    reported = alerts.tell_outputs(site) and reported
    chores_due = chores.start_due(site, healthy=not found, wait=foreground)
    return found, chores_due if reported else 0


def _follow_plan(site: Site) -> None:
    """While we waited, another tick may have told by a newer plan. Ours would take its news back."""
    if site.known.broken or not plans.is_fresh(site.known, site.root):
        stored = plans.read_own(site.state)
        if stored and stored != site.known and plans.is_fresh(stored, site.root):
            site.take_up(stored)
