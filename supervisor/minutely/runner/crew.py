"""Running several jobs at once: async ones on the event loop, and plain ones in threads.

The worker's main thread runs none of them. It keeps the journal, and enforces timeouts and cancels. A job
that cannot be ended by itself costs the process, and is recorded only once the process is gone.
"""

import os
import time
from collections import Counter
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any

from minutely.api.running import RunningJob
from minutely.api.site import Site
from minutely.errors import Unavailable
from minutely.outcomes import POSTPONE_SECONDS, Outcome
from minutely.runner import flights
from minutely.runner.execution import Executor, Interrupted, where_interrupted
from minutely.runner.flights import FLYING, Flight
from minutely.slots import logs
from minutely.slots.journal import Journal, Start, Verdict
from minutely.slots.paths import SlotPaths
from minutely.store import claims
from minutely.store.db.database import lock_timeout
from minutely.store.lanes import ReadyJob
from minutely.store.postponements import Troubles
from minutely.system import bell
from minutely.times import format_duration

if TYPE_CHECKING:
    from minutely.runner.shared_loop import SharedLoop

LOOK_EVERY = 0.2
LAST_WORDS = 1
"""For the `finally` blocks of jobs that are ended because of a neighbour."""
CRAMPED_SECONDS = 30
"""After the host has refused a thread, no more are asked for in so long."""
NO_THREAD = "The host refuses to start a thread."


class Crew:
    def __init__(self, site: Site, slot: SlotPaths, executor: Executor, journal: Journal) -> None:
        self._site, self._slot, self._executor, self._journal = site, slot, executor, journal
        self.flights = FLYING.values()
        self.is_spoilt = False
        """Whether a job has been cut short in a way that may have left anything behind."""
        self.is_lingering = False
        """Whether a job is slow to end, so that the process may have to."""
        self._counts: Counter[str] = Counter()
        self._events: SimpleQueue[Flight | None] = SimpleQueue()
        self._handed_out: SimpleQueue[Flight] = SimpleQueue()
        self._is_ending = False
        self._threads = 0
        self._threaded: set[Flight] = set()
        self._cramped_until = self._look_at = 0.0
        self._loop: SharedLoop | None = None
        self._starting = Lock()
        self._listening: Event | None = None
        flights.follow_output()
        executor.in_company = self._wait_on_loop

    def room(self) -> dict[str, int]:
        """How many more of each queue's jobs it would take. Nothing, if each has to be run alone."""
        most = 10**6
        if time.monotonic() < self._cramped_until:
            if not (self._threads or FLYING):
                return {}
            most = self._threads - len(self._threaded)
        return {name: min(most, n - self._counts[name]) for name, n in self._site.plan.per_worker.items()}

    def launch(self, batch: Sequence[ReadyJob], claim: int, troubles: Troubles) -> None:
        site, specs, new = self._site, self._site.plan.jobs, []
        at, clock = site.time(), time.monotonic()
        for ready in batch:
            timeout = float(specs[ready.name].timeout) if ready.name in specs else 60.0
            job = RunningJob(site, ready.id, ready.name, ready.attempts + 1, claim, clock + timeout)
            start = Start(ready.id, claim, at, clock, timeout, 0, 0, False, ready.queue)
            FLYING[job] = flight = Flight(self._slot, ready, job, start)
            flight.was_postponed = ready.id in troubles.postponed
            flight.is_retry = ready.id in troubles.stopped
            flight.is_async = self._executor.is_async(ready.name)
            self._look_at = min(self._look_at, job.deadline)
            new.append(flight)
        self._counts[batch[0].queue] += len(batch)
        self._journal.note(*(flight.start for flight in new))
        if self._slot.retirement.exists():  # The signal may be on its way: see Pool._end_between_jobs.
            for flight in new:
                flight.result.outcome, flight.result.started_at = "unstarted", None
                self._events.put(flight)
            return
        on_loop, in_threads = (
            [each for each in new if each.is_async],
            [each for each in new if not each.is_async],
        )
        try:
            if on_loop:
                self._shared_loop().launch(on_loop, self._run_on_loop, self._land)
                on_loop = []
            while in_threads:
                if len(self._threaded) == self._threads:
                    Thread(target=self._serve, name="minutely-job", daemon=True).start()
                    self._threads += 1
                self._threaded.add(flight := in_threads.pop(0))
                self._handed_out.put(flight)
        except RuntimeError:
            self._hand_back([*on_loop, *in_threads])

    def _hand_back(self, refused: list[Flight]) -> None:
        """One is postponed, so that the user is told. The others wait only for room."""
        self._cramped_until = time.monotonic() + CRAMPED_SECONDS
        for flight in refused:
            flight.result.outcome, flight.result.started_at = "unstarted", None
        told = refused[-1].result
        told.outcome, told.error, told.delay = "postponed", NO_THREAD, POSTPONE_SECONDS
        for flight in refused:
            self._events.put(flight)

    def _shared_loop(self) -> "SharedLoop":
        from minutely.runner.shared_loop import SharedLoop

        with self._starting:
            self._loop = self._loop or SharedLoop()
            return self._loop

    def _wait_on_loop(self, coroutine: Coroutine[Any, Any, object]) -> object:
        flight = flights.calling_flight()
        assert flight
        return self._shared_loop().wait_for(flight, coroutine)

    def _serve(self) -> None:
        while True:
            flight = self._handed_out.get()
            try:
                flight.call_interruptibly(self._run)
            except BaseException as error:
                _note_place(flight, error)
            self._land(flight)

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
        self._events.put(flight)

    def gather(self, seconds: float, listens: bool) -> list[Flight]:
        """Wait for jobs to end, for up to `seconds`. If it `listens`, the workers' bell ends the wait."""
        until, landed = time.monotonic() + seconds, list[Flight]()
        if listens and not self._listen():
            until = min(until, time.monotonic() + LOOK_EVERY)
        while FLYING:
            if (now := time.monotonic()) >= self._look_at:
                self._look(now)
            with suppress(Empty):
                event = self._events.get(timeout=max(0, min(until, self._look_at) - time.monotonic()))
                while True:
                    if event is None:
                        until = 0
                    elif self._take(event):
                        landed.append(event)
                    event = self._events.get_nowait()
            if landed or time.monotonic() >= until:
                break
        if self._listening and not (listens and FLYING):
            self._listening.clear()
        if landed:
            self._journal.note(*(flight.result for flight in landed))
        return landed

    def expect_end(self) -> None:
        """From a signal's handler. A job that fails from now on does so because it is being ended."""
        self._is_ending = True
        self._events.put(None)

    def _take(self, flight: Flight) -> bool:
        """False if it is being ended, and has left something running that no retry may overlap."""
        flight.has_returned, result = True, flight.result
        self._threaded.discard(flight)
        if self._is_ending and result.outcome != "returned":
            return False
        if verdict := flight.verdict:
            if flight.has_leftovers:
                return False
            if not flight.has_run:
                result.outcome, result.error = verdict.outcome, verdict.reason
                result.finished_at, result.seconds = self._site.time(), time.monotonic() - flight.start.clock
        del FLYING[flight.job]
        self._counts[flight.ready.queue] -= 1
        if flight.has_printed:
            result.output = self._site.redact(flight.pass_on_output()) or None
        return True

    def _look(self, now: float) -> None:
        """Enforce timeouts and cancels. Raises Interrupted if the process has to end."""
        site, grace, cancelled = self._site, self._site.config.workers.grace, set[int]()
        self._look_at = now + LOOK_EVERY
        with suppress(Unavailable), lock_timeout(LOOK_EVERY):
            cancelled = claims.cancelling(site.db)
        if self._loop:
            self._loop.look_for_blocking()
        for flight in self.flights:
            if flight.has_printed:
                logs.rotate(flight.output, site.config.retention.log_size)
            if flight.verdict:
                if flight.has_returned and not flight.has_leftovers:
                    flight.has_returned = False
                    self._events.put(flight)
            elif not flight.job.is_running:
                continue
            elif flight.job.id in cancelled:
                self._end(flight, "cancelled", "Cancelled while it ran.")
            elif now < flight.job.deadline:
                self._look_at = min(self._look_at, flight.job.deadline)
            elif flight.held_up > flight.start.timeout / 10:
                self._end(flight, "interrupted", "Another job kept the event loop blocked.")
            else:
                self._end(flight, "timed out", f"Timed out after {format_duration(flight.start.timeout)}.")
        judged = [flight for flight in self.flights if flight.verdict]
        if first := min(judged, key=lambda flight: flight.judged_at, default=None):
            lasted = now - first.judged_at
            only_children = all(flight.has_returned and flight.had_children for flight in self.flights)
            if lasted > grace + LOOK_EVERY / 2 or only_children:
                why = f"Its worker was ended because of job {first.job.id} ({first.job.name})."
                self.abandon(why, min(grace, LAST_WORDS), blameless=True)
                raise Interrupted
        self.is_lingering = bool(first and now - first.judged_at > LOOK_EVERY)

    def _end(self, flight: Flight, outcome: Outcome, reason: str) -> None:
        job = flight.job
        flight.verdict, flight.judged_at = Verdict(job.id, job.claim, outcome, reason), time.monotonic()
        self._journal.note(flight.verdict)
        self._interrupt(flight)

    def _interrupt(self, flight: Flight) -> None:
        self._executor.interrupted.add(flight.job)
        self.is_spoilt = self.is_spoilt or flight.had_children
        if flight.is_async and self._loop:
            self._loop.cancel(flight)
        elif flight.interrupt_thread():
            self.is_spoilt = True
        for child in flight.children:
            with suppress(OSError):
                child.terminate()

    def abandon(self, reason: str, patience: float, blameless: bool = False) -> None:
        """Before the process ends, let the jobs run their `finally` blocks. They are left to recovery."""
        others = [each for each in self.flights if each.job.is_running and not each.verdict]
        for flight in others:
            if blameless:
                # One that has had trouble before goes alone next, or neighbours could end it for ever.
                alone = flight.is_retry or flight.held_up > 0
                self._end(flight, "interrupted" if alone else "stopped", reason)
            else:
                flight.verdict = Verdict(flight.job.id, flight.job.claim, "stopped", reason)
                self._interrupt(flight)
        until = time.monotonic() + patience
        while any(flight.job.is_running for flight in others) and time.monotonic() < until:
            time.sleep(0.01)
        for flight in self.flights:
            if flight.has_run and flight.result.outcome == "returned":
                flight.result.output = self._site.redact(flight.pass_on_output()) or None
                self._journal.note(flight.result)

    def notes(self) -> list[Start | Verdict]:
        """What the journal has to keep of the jobs in flight."""
        return [note for flight in self.flights for note in (flight.start, flight.verdict) if note]

    def rest(self) -> None:
        """With none in flight, give up the event loop, since a job that runs alone needs it."""
        if self._loop and not self._loop.close(self._site.config.workers.grace + 1):
            raise Interrupted
        self._loop, self.is_lingering = None, False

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
                self._events.put(None)
            else:
                bell.ring(self._site.workers_bell)  # It was meant for a worker that has room.


def _note_place(flight: Flight, error: BaseException) -> None:
    if isinstance(error, Interrupted) and (place := where_interrupted(error)):
        with suppress(OSError), flights.opened(flight) as file:
            os.write(file, place.encode(errors="replace"))
