"""Running several jobs at once: async ones on the event loop, and plain ones in threads.

The worker's main thread runs none of them. It claims jobs, records results and enforces timeouts. It also
gives the places of jobs that have returned to those on standby, as does the loop, which need not wait for it.
"""

import gc
import os
import time
from collections import Counter, deque
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any

from minutely.api.running import RunningJob
from minutely.api.site import Site
from minutely.errors import Unavailable
from minutely.outcomes import POSTPONE_SECONDS
from minutely.runner import batches, flights
from minutely.runner.enforcing import LOOK_EVERY, Enforcer
from minutely.runner.execution import Executor, Interrupted, where_interrupted
from minutely.runner.flights import FLYING, Flight
from minutely.runner.isolation import Isolation
from minutely.runner.standby import Claimed, Standby
from minutely.slots import logs
from minutely.slots.journal import Journal, Note, Start
from minutely.slots.paths import SlotPaths
from minutely.store import claims
from minutely.store.db.database import lock_timeout
from minutely.store.lanes import ReadyJob
from minutely.store.postponements import Troubles
from minutely.system import bell

if TYPE_CHECKING:
    from minutely.runner.shared_loop import SharedLoop

LAST_WORDS = 1
"""For the `finally` blocks of jobs that are ended because of a neighbour."""
CRAMPED_SECONDS = 30
"""After the host has refused a thread, no more are asked for in so long."""
NO_THREAD = "The host refuses to start a thread."


class Crew:
    def __init__(
        self, site: Site, slot: SlotPaths, executor: Executor, journal: Journal, isolation: Isolation
    ) -> None:
        self._site, self._slot, self._executor, self._journal = site, slot, executor, journal
        self._isolation, self._standby = isolation, Standby(site.plan)
        self.enforcer = Enforcer(journal, site.config.workers.grace)
        self._returned: deque[Flight] = deque()
        self._mutex = Lock()
        """For FLYING, the journal, and all that follows."""
        self._counts: Counter[str] = Counter()
        self._landed: list[Flight] = []
        self._gather_at = 0.0
        self._rung: SimpleQueue[bool] = SimpleQueue()
        """Wakes the main thread. True ends its wait."""
        self._handed_out: SimpleQueue[Flight] = SimpleQueue()
        self._is_ending = self._is_loop_due = self._is_snoozing = False
        self._threads = 0
        self._threaded: set[Flight] = set()
        self._cramped_until = 0.0
        self._loop: SharedLoop | None = None
        self._listening: Event | None = None
        gc.freeze()  # Jobs in flight set off full collections, which need not walk all that was imported.
        flights.follow_output()
        executor.in_company = self._wait_on_loop

    @property
    def is_busy(self) -> bool:
        """Whether it has jobs that have not been gathered."""
        with self._mutex:
            return bool(FLYING or self._landed)

    def flights(self) -> list[Flight]:
        return list(FLYING.values())

    def room(self) -> dict[str, int]:
        """How many more of each queue's jobs it would take. Nothing, if each has to be run alone."""
        with self._mutex:
            most = 10**6
            if time.monotonic() < self._cramped_until:
                if not (self._threads or FLYING or self._landed):
                    return {}
                most = self._threads - len(self._threaded)
            return {
                name: max(0, min(most, places - self._counts[name] + self._standby.room(name)))
                for name, places in self._site.plan.per_worker.items()
            }

    def take_on(self, batch: Sequence[ReadyJob], claim: int, troubles: Troubles) -> None:
        """Start as many as have a place, and keep the others on standby."""
        for name in {job.name for job in batch}:
            self._executor.is_async(name)  # The first time, this loads it.
        with self._mutex:
            self._standby.add(batch, claim, troubles)
            self._go_on()

    def _go_on(self) -> None:
        """Note the jobs that have returned, and fill the free places from the standby."""
        standby, enforcer, returned = self._standby, self.enforcer, self._returned
        ended = [flight.result for _ in range(len(returned)) if self._close(flight := returned.popleft())]
        if standby.until < inf and (
            time.monotonic() > standby.until
            or self._is_ending
            or enforcer.is_spoilt
            or enforcer.is_lingering
            or self._is_snoozing
            or (ended and self._isolation.seems_disturbed)
        ):
            self._hand_back()
        new = [
            self._new_flight(claimed)
            for queue, places in self._site.plan.per_worker.items()
            for claimed in standby.take(queue, places - self._counts[queue])
        ]
        if ended or new:
            self._journal.note(*ended, *[flight.start for flight in new])
        # Noted first and checked after, since the signal may be on its way: see Pool._end_between_jobs.
        if new and len(new) == len(FLYING) and self._slot.retirement.exists():
            self._hand_back(new)
        elif new:
            self._launch(new)
        if self._landed and self._gather_at and standby.is_low(self._landed[-1].ready.queue):
            self._gather_at = 0
            self._rung.put(False)

    def _new_flight(self, claimed: Claimed) -> Flight:
        site, (ready, claim, troubles, _), clock = self._site, claimed, time.monotonic()
        timeout = site.plan.timeout(ready.name)
        job = RunningJob(site, ready.id, ready.name, ready.attempts + 1, claim, clock + timeout)
        start = Start(ready.id, claim, site.time(), clock, timeout, 0, 0, False, ready.queue)
        FLYING[job] = flight = Flight(self._slot, ready, job, start)
        flight.was_postponed, flight.is_retry = ready.id in troubles.postponed, ready.id in troubles.stopped
        flight.is_async = self._executor.is_async(ready.name)
        if job.deadline < self.enforcer.look_at:
            self.enforcer.look_at = job.deadline
            self._rung.put(False)
        self._counts[ready.queue] += 1
        return flight

    def _launch(self, new: list[Flight]) -> None:
        on_loop = [each for each in new if each.is_async]
        in_threads = [each for each in new if not each.is_async]
        try:
            if on_loop:
                self._shared_loop().launch(on_loop, self._run_on_loop, self._land_on_loop)
                on_loop = []
            while in_threads:
                if len(self._threaded) == self._threads:
                    Thread(target=self._serve, name="minutely-job", daemon=True).start()
                    self._threads += 1
                self._threaded.add(flight := in_threads.pop(0))
                self._handed_out.put(flight)
        except RuntimeError:
            # One is postponed, so that the user is told. The others wait only for room.
            self._cramped_until = time.monotonic() + CRAMPED_SECONDS
            self._hand_back(refused := [*on_loop, *in_threads])
            told = refused[-1].result
            told.outcome, told.error, told.delay = "postponed", NO_THREAD, POSTPONE_SECONDS

    def _hand_back(self, unstarted: Sequence[Flight] = ()) -> None:
        """These, and all on standby."""
        unstarted = [*unstarted, *map(self._new_flight, self._standby.give_up())]
        for flight in unstarted:
            flight.result.outcome, flight.result.started_at = "unstarted", None
            self._remove(flight)
        self._journal.note(*[flight.result for flight in unstarted])

    def _shared_loop(self) -> "SharedLoop":
        if not self._loop:
            from minutely.runner.shared_loop import SharedLoop

            self._loop = SharedLoop()
        return self._loop

    def _wait_on_loop(self, coroutine: Coroutine[Any, Any, object]) -> object:
        flight = flights.calling_flight()
        assert flight
        with self._mutex:
            loop = self._shared_loop()
        return loop.wait_for(flight, coroutine)

    def _serve(self) -> None:
        while True:
            flight = self._handed_out.get()
            try:
                flight.call_interruptibly(self._run)
            except BaseException as error:
                _note_place(flight, error)
            self._land(flight)
            self._rung.put(False)

    def _run(self, flight: Flight) -> None:
        args = flight.ready.args or b""
        flight.has_run = self._executor.run(flight.job, args, flight.result, flight.was_postponed)

    async def _run_on_loop(self, flight: Flight) -> None:
        args = flight.ready.args or b""
        try:
            flight.has_run = await self._executor.arun(flight.job, args, flight.result, flight.was_postponed)
        except BaseException as error:
            _note_place(flight, error)

    def _land(self, flight: Flight) -> None:
        """In the thread that ran it."""
        result, flight.job.is_running = flight.result, False
        if flight.has_run:
            result.finished_at, result.seconds = self._site.time(), time.monotonic() - flight.start.clock
        elif result.outcome == "returned":  # Its task was cancelled before it began, or the engine failed.
            result.outcome, result.error = "interrupted", "It was cut short while it shared its worker."
        self._returned.append(flight)

    def _land_on_loop(self, flight: Flight) -> None:
        """All that return in one round of the loop are dealt with together."""
        self._land(flight)
        if self._loop and not self._is_loop_due:
            self._is_loop_due = True
            self._loop.call_soon(self._go_on_from_loop)

    def _go_on_from_loop(self) -> None:
        self._is_loop_due = False
        with self._mutex:
            self._go_on()

    def _close(self, flight: Flight) -> bool:
        """False if it is being ended, and has left something running that no retry may overlap."""
        result, verdict, flight.has_returned = flight.result, flight.verdict, True
        self._threaded.discard(flight)
        if (self._is_ending and result.outcome != "returned") or (verdict and flight.has_leftovers):
            return False
        if verdict and not flight.has_run:
            result.outcome, result.error = verdict.outcome, verdict.reason
            result.finished_at, result.seconds = self._site.time(), time.monotonic() - flight.start.clock
        if flight.has_printed:
            result.output = self._site.redact(flight.pass_on_output()) or None
        if result.seconds is not None:
            self._standby.learn(flight.ready.queue, result.seconds)
        self._is_snoozing = self._is_snoozing or result.holds_queue
        self._remove(flight)
        return True

    def _remove(self, flight: Flight) -> None:
        """Leave it to be gathered within a batch's time."""
        del FLYING[flight.job]
        self._counts[flight.ready.queue] -= 1
        if not self._landed:
            self._gather_at = time.monotonic() + batches.BUDGET
            self._rung.put(False)
        self._landed.append(flight)

    def gather(self, seconds: float, listens: bool) -> list[Flight]:
        """Wait for jobs to end, for up to `seconds`. If it `listens`, the workers' bell ends the wait."""
        until = time.monotonic() + seconds
        if listens and not self._listen():
            until = min(until, time.monotonic() + LOOK_EVERY)
        while True:
            if time.monotonic() >= self.enforcer.look_at:
                self._look()
            with self._mutex:
                self._go_on()
                now = time.monotonic()
                until = min(until, self._gather_at) if self._landed else until
                if now >= until or not FLYING:
                    landed, self._landed, self._is_snoozing = self._landed, [], False
                    break
                wake_at = min(until, self.enforcer.look_at, self._standby.until)
            with suppress(Empty):
                is_called = self._rung.get(timeout=max(0, wake_at - now))
                while True:
                    until = 0 if is_called else until
                    is_called = self._rung.get_nowait()
        if self._listening and not (listens and FLYING):
            self._listening.clear()
        return landed

    def shorten_journal(self) -> None:
        """When all that was gathered has been recorded."""

        def still_true() -> list[Note]:
            notes = (note for flight in FLYING.values() for note in (flight.start, flight.verdict))
            return [*filter(None, notes), *(flight.result for flight in self._landed)]

        with self._mutex:
            self._journal.make_room(still_true, len(FLYING) + len(self._landed))

    def expect_end(self) -> None:
        """From a signal's handler. A job that fails from now on does so because it is being ended."""
        self._is_ending = True
        self._rung.put(True)

    def _look(self) -> None:
        """Enforce timeouts and cancels. Raises Interrupted if the process has to end."""
        site, cancelled = self._site, set[int]()
        with suppress(Unavailable), lock_timeout(LOOK_EVERY):
            cancelled = claims.cancelling(site.db)
        if self._loop:
            self._loop.look_for_blocking()
        with self._mutex:
            for flight in self.flights():
                if flight.has_returned:
                    self._returned.append(flight)  # What it had left may have ended by now.
                elif flight.has_printed:
                    logs.rotate(flight.output, site.config.retention.log_size)
            self._go_on()
            culprit = self.enforcer.look(cancelled)
        if culprit:
            why = f"Its worker was ended because of job {culprit.job.id} ({culprit.job.name})."
            self.abandon(why, min(site.config.workers.grace, LAST_WORDS), blameless=True)
            raise Interrupted

    def abandon(self, reason: str, patience: float, blameless: bool = False) -> None:
        """Before the process ends, let the jobs run their `finally` blocks. They are left to recovery."""
        with self._mutex:
            self._is_ending = True
            ended = self.enforcer.end_all(reason, blameless)
        until = time.monotonic() + patience
        while any(flight.job.is_running for flight in ended) and time.monotonic() < until:
            time.sleep(0.01)
        with self._mutex:
            for flight in FLYING.values():
                if flight.has_run and flight.result.outcome == "returned":
                    flight.result.output = self._site.redact(flight.pass_on_output()) or None
                    self._journal.note(flight.result)

    def rest(self) -> None:
        """With none in flight, give up the event loop, since a job that runs alone needs it."""
        if self._loop and not self._loop.close(self._site.config.workers.grace + 1):
            raise Interrupted
        self._loop, self.enforcer.is_lingering = None, False

    def _listen(self) -> bool:
        if self._listening is None:
            listening = Event()
            try:
                Thread(target=self._pass_on_rings, args=(listening,), daemon=True).start()
            except RuntimeError:
                return False
            self._listening = listening
        self._listening.set()
        return True

    def _pass_on_rings(self, listening: Event) -> None:
        rung = bell.Bell(self._site.workers_bell)
        while listening.wait():
            if not rung.wait(3600):
                continue
            if listening.is_set():
                listening.clear()
                self._rung.put(True)
            else:
                bell.ring(self._site.workers_bell)  # It was meant for a worker that has room.


def _note_place(flight: Flight, error: BaseException) -> None:
    if isinstance(error, Interrupted) and (place := where_interrupted(error)):
        with suppress(OSError), flights.opened(flight) as file:
            os.write(file, place.encode(errors="replace"))
