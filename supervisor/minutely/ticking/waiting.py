"""`tick --wait`: the supervisor's loop in the foreground."""

import time
from contextlib import suppress

from minutely import firing
from minutely.api.site import Site
from minutely.errors import MinutelyError, Unavailable
from minutely.problems import DATABASE, Problem
from minutely.queue import dispatching
from minutely.slots.logs import Log
from minutely.slots.supervisor_slot import SupervisorSlot
from minutely.state import ticks
from minutely.store import claims
from minutely.store.db.database import lock_timeout
from minutely.supervision.pass_state import PassState
from minutely.supervision.reconciler import WRITE_TIMEOUT, stored_problems, wanted_services
from minutely.supervision.supervisor import GIVE_UP_SECONDS, Supervisor, may_have_work, wait_beside
from minutely.ticking.full import STOPPED, begin, conclude


class _Wait:
    """It lasts for so many `seconds`, or else until the work is done or problems keep it from starting."""

    def __init__(self, site: Site, seconds: float | None) -> None:
        self.site = site
        self.until = None if seconds is None else time.monotonic() + seconds
        self.failures: dict[str, Problem] = {}
        self._give_up_at = time.monotonic() + GIVE_UP_SECONDS

    def is_over(self, problems: dict[str, Problem], busy: bool, more_to_do: bool = False) -> bool:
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
    begin(site)
    if site.stopped:
        raise MinutelyError(STOPPED)
    with suppress(Unavailable):  # The passes try again, and report what lasts.
        firing.fire(site, log)
    ticks.note(site.state, site.time())
    try:
        with SupervisorSlot(site, log) as supervisor_slot:
            if wait_beside(
                supervisor_slot, lambda: waiting.is_over(stored_problems(site), bool(claims.running(site.db)))
            ):
                _supervise(supervisor_slot, Supervisor(site, log), waiting)
    except Unavailable as error:
        problem = Problem.of("tick", error)
        waiting.failures = {problem.key: problem}
    return conclude(site, waiting.failures, foreground=True)


def _supervise(supervisor_slot: SupervisorSlot, supervisor: Supervisor, waiting: _Wait) -> None:
    site, reconciler = supervisor_slot.site, supervisor.reconciler

    def go_on(this_pass: PassState) -> bool:
        more_to_do = DATABASE in this_pass.passing_problems or this_pass.pause == 0
        this_pass.no_later_than(0.25 if waiting.until is None else waiting.until - time.monotonic())
        return not waiting.is_over(
            this_pass.passing_problems | this_pass.problems, reconciler.pool.is_busy, more_to_do
        )

    try:
        supervisor.repeat(go_on)
        if waiting.failures:
            return
        supervisor.dismiss_workers()
    except KeyboardInterrupt:
        supervisor_slot.hand_over()
        raise
    if waiting.until is not None or site.stopped:
        supervisor.end_all()
    elif (
        reconciler.services.occupied
        or wanted_services(site)
        or site.config.workers.min
        or dispatching.has_work(site)  # It came while the workers were leaving.
    ):
        supervisor_slot.hand_over()
