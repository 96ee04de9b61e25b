"""The supervisor: the pass, repeated while there is something to watch."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from minutely import dispatching, stamps
from minutely.errors import MinutelyError, Unavailable
from minutely.plan import ENGINE_FILE
from minutely.processes.leases import Keeper
from minutely.processes.passes import Passes
from minutely.processes.slots import Slot
from minutely.processes.summoning import Office, beat
from minutely.processes.turn import Log, Turn
from minutely.site import Site
from minutely.system import locks, signals
from minutely.system.bell import Bell

LONGEST_PAUSE = 5
GATHERING = 0.01
"""After a ring, a moment for the worker to claim first and for more rings to gather."""
GIVE_UP_SECONDS = 15


class Supervisor:
    """Needs the supervisor's slot."""

    def __init__(self, site: Site, log: Log) -> None:
        self.site = site
        self._log = log
        self._said: set[str] = set()
        self._saying: set[str] = set()
        self.passes = Passes(site, self._say)

    def _say(self, line: str) -> None:
        """What was true in the pass before is not said again."""
        self._saying.add(line)
        if line not in self._said:
            self._log(line)
            beat(self.site)

    def repeat(
        self, go_on: Callable[[Turn], bool], *, winding_up: bool = False, stopping: bool = False
    ) -> Turn:
        site, stirred = self.site, time.monotonic()
        kept_for = None
        with closing(Bell(site.supervisor_bell)) as bell, ExitStack() as keeping:
            bell.hear_children()
            signals.let_children_hear()
            while True:
                site.follow_clock()
                turn = self.passes.run(winding_up=winding_up, stopping=stopping)
                self._said, self._saying = self._saying, set()
                beat(site)
                if not go_on(turn):
                    return turn
                if kept_for != (settings := (site.location, site.config.lease)):
                    keeping.close()
                    kept_for = settings
                    if site.shared and not stopping:
                        with suppress(MinutelyError):  # The pass has told it.
                            keeping.callback(Keeper(site, site.supervisor_bell).close)
                # Things come in bursts, so look again soon after one, and ever later while nothing does.
                calm = 0.02 if winding_up or stopping else max(0.1, time.monotonic() - stirred)
                if bell.wait(min(turn.pause, calm, LONGEST_PAUSE), tuple(turn.adopted)):
                    time.sleep(GATHERING)
                    stirred = time.monotonic() if turn.pause < LONGEST_PAUSE or self._has_work() else stirred

    def _has_work(self) -> bool:
        with suppress(MinutelyError):
            return dispatching.has_work(self.site)
        return True

    def finish_work(self, until: float | None) -> None:
        """Until no job is ready or running, or until the monotonic clock reaches `until`."""
        hope = time.monotonic() + GIVE_UP_SECONDS

        def go_on(turn: Turn) -> bool:
            nonlocal hope
            now = time.monotonic()
            if turn.stopping:
                return False
            if until is not None:
                turn.pause = min(turn.pause, until - now)
                return now < until
            if not (turn.troubles or turn.passing_troubles) or self.passes.pool.is_busy:
                hope = now + GIVE_UP_SECONDS
            if now > hope and self._has_work():
                raise Unavailable(" ".join((turn.passing_troubles | turn.troubles).values()))
            turn.pause = min(turn.pause, 0.25)
            return "database" in turn.passing_troubles or turn.pause == 0 or self._has_work()

        self.repeat(go_on)

    def dismiss_workers(self) -> None:
        """No new claims, and running jobs finish."""
        pool = self.passes.pool
        self.repeat(
            lambda _: any(slot.look() != "doubt" and not _is_inline(slot) for slot in pool.occupied.values()),
            winding_up=True,
        )

    def end_all(self) -> None:
        """End every worker and service, and wait for them."""
        passes = self.passes
        deadline = time.monotonic() + self.site.config.longest_grace + GIVE_UP_SECONDS

        def remaining() -> list[str]:
            return [*passes.pool.occupied, *passes.services.occupied]

        turn = self.repeat(lambda _: bool(remaining()) and time.monotonic() < deadline, stopping=True)
        if remaining():
            causes = " ".join((turn.passing_troubles | turn.troubles).values())
            causes = causes or "They cannot be signalled from here; give the command where they were started."
            raise Unavailable(f"Could not end {', '.join(remaining())}. {causes}")


def _is_inline(slot: Slot) -> bool:
    return slot.occupant is not None and slot.occupant.foreground


def wait_beside(office: Office, done: Callable[[], bool]) -> bool:
    """While another supervisor is at work, wait until `done`. True once the slot is ours instead."""
    pause = 0.02
    while not office.take(patience=0):
        with suppress(Unavailable):
            if done():
                return False
        time.sleep(pause)
        pause = min(0.25, pause * 1.3)
    office.supervise_here()
    return True


def main(root: str, lock: str) -> None:
    locks.keep_from_children(int(lock))
    site = Site(root)
    slot, engine = Slot(site, "supervisor"), stamps.take([ENGINE_FILE])
    supervisor = Supervisor(site, _log)
    born = time.monotonic()

    def go_on(turn: Turn) -> bool:
        nonlocal born
        if born and time.monotonic() - born > 10:
            born = 0
            if (record := slot.read()) and record.early_deaths:
                record.early_deaths = 0
                with suppress(OSError):
                    slot.save()
        # After an upgrade or a move, the next tick starts a supervisor that fits, which adopts the rest.
        outdated = stamps.changed(engine) or not (site.root / "tick.toml").exists()
        return turn.watch and not outdated and (site.root / "state").resolve() == site.state

    # Work that came just before the bell fell silent was left to us, so look once more after it has.
    while True:
        supervisor.repeat(go_on)
        if not (site.root / "tick.toml").exists() or not go_on(supervisor.passes.run()):
            break
    site.close()
    slot.clear()


def _log(line: str) -> None:
    with suppress(OSError):
        sys.stdout.write(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {line}\n")
