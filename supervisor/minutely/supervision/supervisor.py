"""The supervisor: the pass, repeated while there is something to watch."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from minutely.errors import MinutelyError, Unavailable
from minutely.problems import DATABASE
from minutely.queue import dispatching
from minutely.runner.leases import Keeper
from minutely.site.context import Context
from minutely.site.plan import ENGINE_FILE
from minutely.slots.logs import Log
from minutely.slots.slot import Slot
from minutely.slots.supervisor_slot import SupervisorSlot, beat
from minutely.state import stamps
from minutely.store.db.migrations import TooNew
from minutely.supervision.pass_state import POLL, PassState
from minutely.supervision.reconciler import Reconciler
from minutely.system import locks, signals
from minutely.system.bell import Bell

LONGEST_PAUSE = 30
"""Between the passes of a supervisor whose glances show nothing new."""
GATHERING = 0.01
"""After a ring, a moment for the worker to claim first and for more rings to gather."""
GIVE_UP_SECONDS = 15
RECOVERY_SECONDS = 5
STEADY = 10
"""A supervisor that has lived so long shows that the host does not kill what ticks leave."""


class Supervisor:
    """Repeats the pass. The process must hold the supervisor's slot."""

    def __init__(self, site: Context, log: Log) -> None:
        self.site = site
        self.log = log
        self._said: set[str] = set()
        self._saying: set[str] = set()
        self.reconciler = Reconciler(site, self._say)

    def _say(self, line: str) -> None:
        """What was true in the pass before is not said again."""
        self._saying.add(line)
        if line not in self._said:
            self.log(line)
            beat(self.site)

    def repeat(
        self,
        go_on: Callable[[PassState], bool],
        *,
        winding_up: bool = False,
        stopping: bool = False,
        services: bool = True,
    ) -> PassState:
        """Make passes for as long as `go_on` says so of the last, and return that one."""
        site, last_activity = self.site, time.monotonic()
        kept_for = None
        with closing(Bell(site.supervisor_bell)) as bell, ExitStack() as keeping:
            bell.hear_children()
            signals.let_children_hear()
            while True:
                site.follow_clock()
                this_pass = self.reconciler.run(winding_up=winding_up, stopping=stopping, services=services)
                self._said, self._saying = self._saying, set()
                beat(site)
                if not go_on(this_pass):
                    return this_pass
                settings = site.location, site.config.lease
                if kept_for != settings and DATABASE not in this_pass.passing_problems:
                    keeping.close()
                    with suppress(MinutelyError, RuntimeError):  # A thread may be refused until a later pass.
                        if site.shared and not stopping:
                            keeping.callback(Keeper(site, site.supervisor_bell).close)
                        kept_for = settings
                # Things come in bursts, so look again soon after one, and ever later while nothing does.
                poll_interval = 0.02 if winding_up or stopping else max(0.1, time.monotonic() - last_activity)
                if self._sleep(bell, this_pass, poll_interval):
                    if not self.reconciler.slots.has_dead_child():
                        time.sleep(GATHERING)
                    if this_pass.pause < POLL or may_have_work(site):
                        last_activity = time.monotonic()

    def _sleep(self, bell: Bell, this_pass: PassState, poll_interval: float) -> bool:
        """Wait until the next pass is needed. True if a ring or a death woke us."""
        longest = LONGEST_PAUSE if this_pass.is_calm and poll_interval > POLL else min(poll_interval, POLL)
        seconds = min(this_pass.pause, longest)
        until = time.time() + seconds  # Triggers go by this clock, which may be set meanwhile.
        while True:
            asleep_at = time.monotonic()
            if bell.wait(min(seconds, POLL), tuple(this_pass.adopted)):
                return True
            seconds = until - time.time()
            # A bell that cannot hear everything cuts the wait short, and then only a pass can tell.
            was_short = time.monotonic() - asleep_at < POLL
            if was_short or not 0 < seconds < LONGEST_PAUSE or self.reconciler.glance():
                return False
            beat(self.site)

    def end_all(self, workers: bool = True) -> None:
        """End every service, and every worker too unless they are spared, and wait for them."""
        reconciler, began = self.reconciler, time.monotonic()
        patience = self.site.config.longest_grace + GIVE_UP_SECONDS

        def remaining(this_pass: PassState) -> list[str]:
            """Not the dead whose jobs cannot be recovered now. The next tick sees to those."""
            names = [*(reconciler.pool.occupied if workers else ()), *reconciler.services.occupied]
            return [name for name in names if name in this_pass.living or name in this_pass.passing_problems]

        def go_on(this_pass: PassState) -> bool:
            waited = time.monotonic() - began
            unsettled = workers and reconciler.pool.occupied and DATABASE in this_pass.passing_problems
            return waited < (patience if remaining(this_pass) else RECOVERY_SECONDS if unsettled else 0)

        this_pass = self.repeat(go_on, winding_up=True, stopping=workers, services=False)
        if names := remaining(this_pass):
            causes = " ".join(map(str, (this_pass.passing_problems | this_pass.problems).values()))
            causes = causes or "They cannot be signalled from here; run the command where they were started."
            raise Unavailable(f"Could not end {', '.join(names)}. {causes}")


def may_have_work(site: Context) -> bool:
    """Whether a job is ready or running, or the database cannot say."""
    with suppress(Exception):  # The pass tells it.
        return dispatching.has_work(site)
    return True


def wait_beside(supervisor_slot: SupervisorSlot, done: Callable[[], bool], urgent: bool = True) -> bool:
    """While another supervisor is at work, wait until `done`. True once the slot is ours instead."""
    pause = 0.02
    while not supervisor_slot.take(timeout=0, urgent=urgent):
        with suppress(MinutelyError):
            if done():
                return False
        time.sleep(pause)
        pause = min(0.25, pause * 1.3)
    supervisor_slot.supervise_here()
    return True


def main(root: str, lock: str) -> None:
    """Supervise for as long as there is something to watch, and then free the slot."""
    locks.keep_from_children(int(lock))
    site = Context(root)
    slot, engine = Slot(site, "supervisor"), stamps.take([ENGINE_FILE])
    supervisor = Supervisor(site, _log)
    steady_at = time.monotonic() + STEADY

    def go_on(this_pass: PassState) -> bool:
        nonlocal steady_at
        if time.monotonic() > steady_at:
            steady_at = float("inf")
            if (record := slot.read()) and record.early_deaths:
                record.early_deaths = 0
                with suppress(OSError):
                    slot.save()
        # After an upgrade or a move, the next tick starts a supervisor that fits, which adopts the rest.
        outdated = stamps.changed(engine) or not (site.root / "tick.toml").exists()
        outdated = outdated or TooNew.problem_key in this_pass.problems
        # What is left for a stopped site to mend can wait, and `tick stop` is waiting for us.
        wanted = bool(this_pass.living) if this_pass.stopping else this_pass.watch
        return wanted and not outdated and (site.root / "state").resolve() == site.state

    # Work that came just before the bell fell silent was left to us, so look once more after it has.
    while True:
        supervisor.repeat(go_on)
        if not (site.root / "tick.toml").exists() or not go_on(supervisor.reconciler.run()):
            break
    site.close()
    slot.clear()


def _log(line: str) -> None:
    with suppress(OSError):
        sys.stdout.write(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {line}\n")
