"""The main thread's part while jobs share the worker: supplying the crew, and taking its results."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from minutely.api.site import Site
from minutely.errors import Unavailable
from minutely.outcomes import AttemptResult
from minutely.queue import admission, enqueueing, pacing
from minutely.runner.choosing import LONGEST_PAUSE, Chooser
from minutely.runner.crew import Crew
from minutely.runner.execution import Interrupted
from minutely.runner.isolation import Isolation
from minutely.slots.paths import SlotPaths
from minutely.store.events import Event
from minutely.store.lanes import ReadyJob


class Worker(Protocol):
    site: Site
    slot: SlotPaths
    chooser: Chooser
    told_to_end: bool

    def exchange(
        self, results: Sequence[AttemptResult], may_go_on: Callable[[], bool]
    ) -> Sequence[ReadyJob]: ...


class Sharing:
    def __init__(self, worker: Worker, crew: Crew, isolation: Isolation) -> None:
        self._worker, self._site, self._chooser = worker, worker.site, worker.chooser
        self.crew, self._isolation = crew, isolation
        self.has_retired = False
        self._timeouts: list[Event] = []

    def run(self, batch: Sequence[ReadyJob], may_go_on: Callable[[], bool]) -> Sequence[ReadyJob]:
        """Run jobs side by side, claiming more as they end. Returns the first batch that is not for that."""
        crew, chooser, claimed_at = self.crew, self._chooser, time.monotonic()
        self._isolation.begin(1)

        def may_take_more() -> bool:
            if crew.enforcer.is_spoilt or (crew.is_busy and self._isolation.is_disturbed) or not may_go_on():
                self._retire()
            return not (self.has_retired or crew.enforcer.is_lingering)

        try:
            while crew.is_busy or (batch and chooser.is_shared):
                crew.shorten_journal()
                if batch:
                    crew.take_on(batch, chooser.claim, chooser.troubles)
                    claimed_at = time.monotonic()
                has_room = not self.has_retired and any(crew.room().values())
                # One claim takes one queue's jobs, and one for each concurrency key, so more may be ready.
                pause = 0 if has_room and batch else self._pause(time.monotonic() - claimed_at, has_room)
                results = self.gather(pause, listens=has_room and not chooser.is_passing_on)
                batch = self._worker.exchange(results, may_take_more)
        except BaseException:
            crew.abandon("Its worker was told to end.", self._site.config.workers.grace * 0.8)
            raise
        return batch

    def _pause(self, since_claim: float, has_room: bool) -> float:
        """Until the next look at the queue, if no job ends and no bell rings."""
        site = self._site
        if self._chooser.is_passing_on or self.crew.enforcer.is_lingering:
            return min(1, 0.01 + since_claim / 4)
        if not site.plan.rates:
            return LONGEST_PAUSE
        are_dated = all(flight.is_dated for flight in self.crew.flights())
        pause = LONGEST_PAUSE if are_dated else 0.02 + since_claim
        if not has_room:
            return pause
        try:
            return min(pause, admission.next_seat(site, self._chooser.looked_at) - site.time())
        except Unavailable:
            return 1

    def gather(self, seconds: float, listens: bool = False) -> list[AttemptResult]:
        """The results of the jobs that end within `seconds`."""
        site, worker = self._site, self._worker
        landed = [] if worker.told_to_end else self.crew.gather(seconds, listens)
        for flight in landed:
            name, result = flight.job.name, flight.result
            if result.outcome == "raised":
                self._chooser.note_failure(name, result.job_id, time.monotonic())
            elif result.outcome == "returned":
                self._chooser.forget_failures(name)  # Whatever broke is not in this process.
            elif result.outcome == "timed out":
                where = site.time(), site.host, os.getpid()
                self._timeouts.append(
                    Event("process timed out", name, *where, result.job_id, result.error or "")
                )
        if worker.told_to_end:
            raise Interrupted
        if landed and not self.crew.is_busy:
            self._isolation.after_job()
            self.crew.rest()
        return [flight.result for flight in landed]

    def record(self) -> None:
        """In the worker's transaction: tell of timeouts, and date the seats of jobs that have begun."""
        site = self._site
        for event in self._timeouts:
            enqueueing.publish(site, event)
        site.db.after_commit(self._timeouts.clear)
        begun = [
            flight
            for flight in (self.crew.flights() if site.plan.rates else ())
            if not flight.is_dated and flight.result.started_at != flight.start.started_at
        ]
        pacing.note_starts(site, [flight.result for flight in begun])
        for flight in begun:
            flight.is_dated = True

    def _retire(self) -> None:
        """So that no supervisor counts on the room that it has."""
        if not self.has_retired:
            self.has_retired = True
            with suppress(OSError):
                self._worker.slot.retirement.touch()
