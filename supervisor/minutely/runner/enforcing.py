"""Enforcing timeouts and cancels on jobs that share a worker.

A job that cannot be ended by itself costs the process, and is recorded only once the process is gone.
"""

import time
from collections.abc import Collection
from contextlib import suppress

from minutely.outcomes import Outcome
from minutely.runner.flights import FLYING, Flight
from minutely.slots.journal import Journal, Verdict
from minutely.times import format_duration

LOOK_EVERY = 0.2


class Enforcer:
    def __init__(self, journal: Journal, grace: float) -> None:
        self._journal, self._grace = journal, grace
        self.look_at = 0.0
        self.is_spoilt = False
        """Whether a job has been cut short in a way that may have left anything behind."""
        self.is_lingering = False
        """Whether a job is slow to end, so that the process may have to."""

    def look(self, cancelled: Collection[int]) -> Flight | None:
        """End the jobs that are cancelled or overdue. Returns one for which the process has to end."""
        now, flights = time.monotonic(), FLYING.values()
        self.look_at = now + LOOK_EVERY
        for flight in flights:
            if flight.verdict or not flight.job.is_running:
                continue
            if flight.job.id in cancelled:
                self._end(flight, "cancelled", "Cancelled while it ran.")
            elif now < flight.job.deadline:
                self.look_at = min(self.look_at, flight.job.deadline)
            elif flight.held_up > flight.start.timeout / 10:
                self._end(flight, "interrupted", "Another job kept the event loop blocked.")
            else:
                self._end(flight, "timed out", f"Timed out after {format_duration(flight.start.timeout)}.")
        first = min((each for each in flights if each.verdict), key=lambda each: each.judged_at, default=None)
        lasted = now - first.judged_at if first else 0
        self.is_lingering = lasted > LOOK_EVERY
        only_children = all(flight.has_returned and flight.had_children for flight in flights)
        return first if lasted > self._grace + LOOK_EVERY / 2 or only_children else None

    def end_all(self, reason: str, blameless: bool) -> list[Flight]:
        """End the jobs that are still undisturbed, since the process is ending. Returns them."""
        others = [each for each in FLYING.values() if each.job.is_running and not each.verdict]
        for flight in others:
            if blameless:
                # One that has had trouble before goes alone next, or neighbours could end it for ever.
                alone = flight.is_retry or flight.held_up > 0
                self._end(flight, "interrupted" if alone else "stopped", reason)
            else:  # The outcome is for whoever has ended the worker to say.
                self._end(flight, "stopped", reason, is_noted=False)
        return others

    def _end(self, flight: Flight, outcome: Outcome, reason: str, is_noted: bool = True) -> None:
        job = flight.job
        flight.verdict, flight.judged_at = Verdict(job.id, job.claim, outcome, reason), time.monotonic()
        if is_noted:
            self._journal.note(flight.verdict)
        job.is_interrupted = True
        self.is_spoilt = self.is_spoilt or flight.had_children
        if flight.is_async:
            flight.cancel_task()
        elif flight.interrupt_thread():
            self.is_spoilt = True
        for child in flight.children:
            with suppress(OSError):
                child.terminate()
