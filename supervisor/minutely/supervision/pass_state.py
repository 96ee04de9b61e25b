"""What the steps of one pass share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from minutely.errors import MinutelyError
from minutely.problems import Problem
from minutely.slots.logs import Log
from minutely.slots.slot import Slot, SlotRecord
from minutely.store.db.connection import Busy, Down
from minutely.system.locks import Lock

DYING_POLL = 0.03

Visit = Callable[["PassState", Slot, SlotRecord], object]


class PassState:
    def __init__(self, log: Log, *, acts: bool, starts: bool, stopping: bool, winding_up: bool) -> None:
        self.log = log
        self.acts = acts
        """False in a dry run."""
        self.starts = starts
        """Only a supervisor starts workers and services, since only a parent learns how they end."""
        self.stopping = stopping
        self.winding_up = winding_up or stopping
        """No new claims and no new processes."""
        self.problems: dict[str, Problem] = {}
        self.passing_problems: dict[str, Problem] = {}
        """Those that are worth reporting only if they last."""
        self.watch = False
        """Whether anything needs a supervisor."""
        self.pause = float("inf")
        self.adopted: list[int] = []

    def no_later_than(self, seconds: float) -> None:
        """If there is a next pass, make it within so many seconds."""
        self.pause = min(self.pause, max(seconds, 0))

    def again_in(self, seconds: float) -> None:
        self.watch = True
        self.no_later_than(seconds)

    def report(self, problem: Problem, passing: bool = False) -> None:
        (self.passing_problems if passing else self.problems)[problem.key] = problem

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """A step that fails is tried again in the next pass, and does not stop the other steps."""
        try:
            yield
        except (MinutelyError, OSError) as error:
            problem = (
                Problem.of(name, error)
                if isinstance(error, MinutelyError)
                else Problem(name, f"Cannot {name}: {error}.")
            )
            self.report(problem, passing=isinstance(error, Busy | Down))
            self.log(str(problem))
            self.again_in(1)

    def visit(self, slots: list[Slot], step: str, *, alive: Visit, dead: Visit) -> dict[str, Slot]:
        """Do for each slot what its state needs, and return those that are still occupied."""
        occupied = {slot.name: slot for slot in slots}
        for slot in slots:
            with self.step(step):
                state, record = slot.look(), slot.record
                if state == "doubt":
                    self.report(slot.doubt, passing=True)
                    self.log(str(slot.doubt))
                    self.again_in(0.2)
                elif state == "ending":
                    self.log(f"{slot.name}: waiting for its processes to end")
                    self.again_in(DYING_POLL)
                    if self.acts:
                        slot.kill_if_overdue()
                elif record and state == "alive":
                    self.watch = True
                    if not slot.child and slot.is_in_sight:
                        self.adopted.append(record.process.pid)
                    alive(self, slot, record)
                else:
                    if record:
                        dead(self, slot, record)
                    del occupied[slot.name]
        return occupied

    def take(self, slot: Slot) -> Lock | None:
        """The lock of a slot that is to be filled. If someone holds it, the next pass comes soon."""
        lock = slot.take()
        if lock is None:
            self.report(Problem(slot.name, f"An unknown process holds {slot.lock}.", "End it."), passing=True)
            self.again_in(0.05)
        return lock


class Backoff:
    """Restarts are immediate at first, then ever slower, and never stop."""

    def __init__(self) -> None:
        self.crashes = 0
        self.cause = self.last_words = ""
        self._until = 0.0

    def crashed(self, cause: str, last_words: str = "") -> None:
        self.crashes, self.cause, self.last_words = self.crashes + 1, cause, last_words
        self._until = time.monotonic() + (0 if self.crashes < 3 else min(60, 2 ** min(self.crashes, 10) / 16))

    @property
    def remaining(self) -> float:
        return max(0, self._until - time.monotonic())

    @property
    def looping(self) -> bool:
        return self.crashes >= 4
