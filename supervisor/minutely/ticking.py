"""A full tick, for when the idle gate found something to do, and the note that lets the next ones pass."""

import os
import time
from contextlib import suppress

from minutely import alerts, clock, dispatching, gate, health, hosts, stamps, ticks, tidying
from minutely.errors import MinutelyError, Unavailable
from minutely.hosting import chores
from minutely.outcomes import Ending
from minutely.processes import passes
from minutely.processes.passes import Passes
from minutely.processes.slots import Slots
from minutely.processes.summoning import Office
from minutely.processes.supervisor import GIVE_UP_SECONDS, Supervisor, wait_beside
from minutely.processes.turn import Log
from minutely.site import Site
from minutely.store import claims
from minutely.store.database import Busy
from minutely.system.files import DATES_EVERY_WRITE, TIME_GRAIN, remove_file, replace_file
from minutely.times import HOUR

STOPPED = "The site is stopped: nothing is fired or started until `tick start`."


def dry_run(site: Site, log: Log) -> None:
    site.db.refusal = "A dry run changes nothing."
    if site.stopped:
        log(STOPPED)
    turn = Passes(site, log, acts=False, starts=False).run()
    log("a supervisor would be left to watch" if turn.watch else "nothing to watch: no supervisor is needed")


def tick(site: Site, log: Log, *, detach: bool = True) -> bool:
    """One pass, leaving a supervisor behind if there is something to watch. False if it could not work."""
    begin(site)
    office, troubles = Office(site, log), {}
    try:
        _tick(office, log, detach)
    except Unavailable as error:
        if not detach:
            raise
        troubles["tick"] = str(error)
        log(str(error))
    finally:
        office.leave()
        if not detach:
            site.close()  # The caller goes on to use the database, with the usual patience.
    return not detach or conclude(site, troubles)


def begin(site: Site) -> None:
    site.require_writable()
    with suppress(Unavailable):
        passes.refresh(site)
        site.db.patience = passes.WRITE_PATIENCE
        if site.shared:
            hosts.check_in(site)
    site.share_clock()


def _tick(office: Office, log: Log, detach: bool) -> None:
    site = office.site
    if site.stopped:
        log(STOPPED)
    try:
        if not office.take(patience=0.3):
            log("supervisor: at work, and woken")
            if not site.stopped:
                with suppress(Busy):
                    clock.fire_owed(site, log)
            return
        turn = Passes(site, log, starts=False).run()
    finally:
        ticks.note(str(site.state), site.time())
    if not turn.watch:
        log("nothing to watch: no supervisor is left")
    elif detach:
        handed_over = time.monotonic()
        log(f"supervisor: started as pid {office.hand_over()}")
        # Its first pass may find trouble, which only this tick can tell before the next.
        while (waited := time.monotonic() - handed_over) < 0.4 and gate.beat_age(str(site.state)) > waited:
            time.sleep(0.005)


def wait(site: Site, log: Log, seconds: float | None) -> bool:
    """The supervisor's loop in the foreground, until the work is done or for so many `seconds`."""
    until = None if seconds is None else time.monotonic() + seconds
    begin(site)
    office, troubles = Office(site, log), {}

    hope = time.monotonic() + GIVE_UP_SECONDS

    def done() -> bool:
        if site.stopped or until is not None:
            return site.stopped or time.monotonic() >= (until or 0)
        nonlocal hope
        if not (stuck := passes.stored_troubles(site)) or claims.running(site.db):
            hope = time.monotonic() + GIVE_UP_SECONDS
        elif time.monotonic() > hope:
            troubles.update(stuck)
        return bool(troubles) or not dispatching.has_work(site)

    try:
        if site.stopped:
            raise MinutelyError(STOPPED)
        with suppress(Unavailable):  # The passes try again, and tell what lasts.
            clock.fire_owed(site, log)
        ticks.note(str(site.state), site.time())
        if wait_beside(office, done):
            _supervise(office, Supervisor(site, log), until)
    except Unavailable as error:
        troubles["tick"] = str(error)
    finally:
        office.leave()
    return conclude(site, troubles, foreground=True)


def inline(site: Site, log: Log, report: Log) -> bool:
    """A pass that starts nothing, and then the ready jobs in this process."""
    from minutely.processes.inline import run_ready

    def on_ending(name: str, ending: Ending) -> None:
        report(
            f"job {ending.job_id} ({name}): {ending.outcome} {ending.error or ending.result or ''}".rstrip()
        )

    if site.stopped:
        raise MinutelyError(STOPPED)
    tick(site, log, detach=False)
    run_ready(site, on_ending)
    return conclude(site, {}, foreground=True)


def _supervise(office: Office, supervisor: Supervisor, until: float | None) -> None:
    site = office.site
    try:
        supervisor.finish_work(until)
        supervisor.dismiss_workers()
    except KeyboardInterrupt:
        office.hand_over()
        raise
    if until is not None or site.stopped:
        supervisor.end_all()
    elif (
        supervisor.passes.services.occupied
        or passes.wanted_services(site)
        or site.config.workers.min
        or dispatching.has_work(site)  # It came while the workers were leaving.
    ):
        office.hand_over()


def conclude(site: Site, troubles: dict[str, str], foreground: bool = False) -> bool:
    """Tell what is new, and leave the gate its note. The stamps come first, so no later change is missed."""
    watched = _settled_stamps(site)
    with suppress(Busy):
        found = health.problems(site)
        if "database" not in found:  # If it is, a failed tick is the same news in other words.
            found |= {key: text for key, text in troubles.items() if text not in found.values()}
        told = site.stopped or alerts.tell(site, found)
        chores_due = chores.start_due(site, healthy=not found, wait=foreground)
        if watched and told and not troubles and "database" not in found:
            with suppress(OSError):
                _leave_note(site, watched, chores_due)
        return not troubles and "database" not in found
    return not troubles


def _settled_stamps(site: Site) -> stamps.Stamps | None:
    """Stamps that any later write will change, if they can be had."""
    state = site.state
    remove_file(state / "gate")
    with suppress(Unavailable):
        db = site.db
        if site.frozen_at is not None or not db.files() or dispatching.has_work(site):
            return None
        db.close()  # The last connection to close checkpoints, which changes the files.
        paths = [
            *db.files(),
            *(str(state / name) for name in ("stopped", "troubles.json", "plan.json", "clock")),
        ]
        time.sleep(min(TIME_GRAIN + 0.005, max(0, _settling(paths))))
        db.patience = 0.05
        with db.transaction():  # So that no commit is half-way between written and visible.
            if _settling(paths) <= 0:
                return stamps.take(paths) | site.plan.watched
    return None


def _settling(paths: list[str]) -> float:
    """How long until a write is sure to get a later time than these files have. Some disks count seconds."""
    left = 0.0
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            if status.st_size and path.endswith("-wal") and not DATES_EVERY_WRITE:
                return float("inf")  # Some program has the database open.
            grain = TIME_GRAIN if status.st_mtime_ns % 10**9 else 2.1
            left = max(left, status.st_mtime + grain - time.time() if status.st_size else 0)
    return left


def _leave_note(site: Site, watched: stamps.Stamps, chores_due: float) -> None:
    until = [chores_due, site.time() + (passes.RESURVEY_SECONDS if site.plan.broken else HOUR)]
    supervised = any(slot.read() for slot in Slots(site).recorded())
    if not site.stopped:
        if dispatching.has_work(site):
            return
        due = clock.next_due(site)
        until += [tidying.due_at(site), *([] if due is None else [clock.watch_from(site, due)])]
        supervised = supervised or bool(site.config.workers.min or passes.wanted_services(site))
    replace_file(site.state / "gate", gate.note(str(site.root), min(until), supervised, watched))
