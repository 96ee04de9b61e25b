"""`tick --wait`: the supervisor's loop in the foreground."""

import time
from contextlib import suppress

from minutely import firing
from minutely.api.site import Site
from minutely.errors import MinutelyError, Unavailable
from minutely.monitor import health
from minutely.problems import DATABASE, Problem
from minutely.queue import dispatching
from minutely.site import plan as plans
from minutely.slots.logs import Log
from minutely.slots.supervisor_slot import WINDING_DOWN, SupervisorSlot
from minutely.state import ticks
from minutely.store import claims
from minutely.store.db.database import lock_timeout
from minutely.store.db.migrations import TooNew
from minutely.supervision.memory import stored_problems
from minutely.supervision.pass_state import POLL, PassState
from minutely.supervision.progress import PATIENCE, STALLED
from minutely.supervision.reconciler import WRITE_TIMEOUT, wanted_services
from minutely.supervision.supervisor import GIVE_UP_SECONDS, Supervisor, may_have_work, wait_beside
from minutely.system import spawning
from minutely.ticking.full import STOPPED, begin, cannot_await_survey, conclude, tell

TELL_EVERY = 10
NO_ROOM_SECONDS = 10


class _Wait:
    """It lasts for so many `seconds`, or else until the work is done or problems keep it from starting."""

    def __init__(self, site: Site, seconds: float | None) -> None:
        self.site = site
        self.until = None if seconds is None else time.monotonic() + seconds
        self.failures: dict[str, Problem] = {}
        self._give_up_at = time.monotonic() + GIVE_UP_SECONDS
        self._tell_at = time.monotonic() + TELL_EVERY
        self._patient_until = time.monotonic() + PATIENCE
        self._stalls: set[str | None] = set()

    def awaits_first_start(self, this_pass: PassState) -> bool:
        """Whether to stay on for the first job: a time shorter than a worker's start would let none run."""
        if self.until is None or time.monotonic() > self._patient_until or self.site.stopped:
            return False
        stall = this_pass.doubts.get(STALLED)
        self._stalls.add(stall.about if stall else None)
        return bool(stall) and len(self._stalls) == 1

    def stand_in_for_ticks(self) -> None:
        """Tell problems and keep the heartbeat going, however long the wait lasts."""
        site = self.site
        if time.monotonic() > self._tell_at:
            self._tell_at = time.monotonic() + TELL_EVERY
            if ticks.history(site.state).has_stopped(site.time() + 6 * TELL_EVERY):
                ticks.note(site.state, site.time())
            with suppress(OSError):  # The workers still need looking after.
                tell(site, {})

    def is_over(self, problems: dict[str, Problem], busy: bool, more_to_do: bool = False) -> bool:
        """Whether to stop waiting. Problems that have kept work from starting become `failures`."""
        self.stand_in_for_ticks()
        now = time.monotonic()
        if self.site.stopped or self.until is not None:
            return self.site.stopped or now >= (self.until or 0)
        if busy or not problems:
            self._give_up_at = now + GIVE_UP_SECONDS
        elif now > self._give_up_at and may_have_work(self.site):
            self.failures = problems
        return bool(self.failures) or not (more_to_do or may_have_work(self.site))


@lock_timeout(WRITE_TIMEOUT)
def wait(site: Site, log: Log, seconds: float | None) -> bool:
    """Supervise until the work is done, or for so many `seconds`. False if it could not work."""
    waiting = _Wait(site, seconds)
    hurried = cannot_await_survey(site)  # Then the passes see to both the survey and the triggers.
    begin(site, survey=not hurried)
    if site.stopped:
        raise MinutelyError(STOPPED)
    if not hurried:
        with suppress(Exception):  # The passes try again, and report what lasts.
            firing.fire(site, log)
    ticks.note(site.state, site.time())
    try:
        with SupervisorSlot(site, log) as supervisor_slot:
            if wait_beside(supervisor_slot, lambda: waiting.is_over(stored_problems(site), _is_busy(site))):
                _supervise(supervisor_slot, Supervisor(site, log), waiting)
    except Unavailable as error:
        problem = Problem.of("tick", error)
        waiting.failures = {problem.key: problem}
    return conclude(site, waiting.failures, foreground=True)


def _is_busy(site: Site) -> bool:
    with suppress(Exception):  # The supervisor's pass tells it.
        return claims.any_running(site.db) and DATABASE not in stored_problems(site)
    return False


def _supervise(supervisor_slot: SupervisorSlot, supervisor: Supervisor, waiting: _Wait) -> None:
    """Make passes until the wait is over, and then end or hand over what still runs."""
    site, reconciler = supervisor_slot.site, supervisor.reconciler

    def go_on(this_pass: PassState) -> bool:
        if too_new := this_pass.problems.get(TooNew.problem_key):
            raise TooNew(too_new.cause, too_new.cure)
        more_to_do = DATABASE in this_pass.passing_problems or this_pass.pause == 0
        if waiting.awaits_first_start(this_pass):
            this_pass.no_later_than(0.1)
            return True
        this_pass.no_later_than(
            0.25 if waiting.until is None else min(POLL, waiting.until - time.monotonic())
        )
        problems = this_pass.passing_problems | this_pass.problems
        more_to_do = more_to_do or not (problems or plans.is_fresh(site.known, site.root))
        return not waiting.is_over(problems, reconciler.pool.is_working(this_pass), more_to_do)

    try:
        supervisor.repeat(go_on)
        if waiting.failures or not (last := _wind_down(supervisor_slot, supervisor, waiting)):
            return
    except KeyboardInterrupt:
        if supervisor_slot.lock:
            supervisor_slot.hand_over()
        raise
    if waiting.until is not None or site.stopped:
        last.end_all(workers=site.stopped)
    elif (
        last.reconciler.services.occupied
        or last.reconciler.pool.occupied
        or wanted_services(site)
        or site.config.workers.min
        or dispatching.has_work(site)  # It came while the workers were leaving.
    ):
        supervisor_slot.hand_over()


def _wind_down(supervisor_slot: SupervisorSlot, supervisor: Supervisor, waiting: _Wait) -> Supervisor | None:
    """Let our workers finish their jobs and leave, since the host may kill them when we end.

    Meanwhile the next tick may have the slot. Returns our supervisor, or None if the slot is another's now.
    """
    site, slots = waiting.site, supervisor.reconciler.pool.occupied.values()
    ours = {
        slot.record.token: slot.child
        for slot in slots
        # With no time limit we have waited for the jobs of adopted workers too.
        if slot.record and (slot.child or not (waiting.until or slot.record.foreground))
    }
    had_room_at = time.monotonic()

    def remain(this_pass: PassState) -> bool:
        return any(record.token in ours for record in this_pass.living.values())

    def go_on(this_pass: PassState) -> bool:
        nonlocal had_room_at
        waiting.stand_in_for_ticks()
        if time.monotonic() - had_room_at > 1 and not health.of_disk(site):
            had_room_at = time.monotonic()
        full = time.monotonic() - had_room_at > NO_ROOM_SECONDS
        return remain(this_pass) and not (full or supervisor_slot.is_asked_for)

    while True:
        supervisor_slot.supervise_here(WINDING_DOWN)
        if not remain(supervisor.repeat(go_on, winding_up=True)):
            return supervisor
        if not supervisor_slot.is_asked_for:
            supervisor.end_all()  # On a full disk, not even a journal says whether a job still runs.
            return supervisor
        supervisor_slot.release()
        time.sleep(0.5)
        if not wait_beside(
            supervisor_slot,
            lambda: all(child is None or spawning.has_ended(child) for child in ours.values()),
            urgent=False,
        ):
            return None
        supervisor = Supervisor(site, supervisor.log)  # Slots have changed hands.
        had_room_at = time.monotonic()
