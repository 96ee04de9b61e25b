"""What the steps of one pass share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from minutely.errors import MinutelyError
from minutely.problems import Problem
from minutely.slots.logs import Log
from minutely.slots.slot import Slot, SlotRecord
from minutely.store.db.connection import Busy, Down
from minutely.supervision.memory import Doubt, Memory
from minutely.system.locks import Lock

POLL = 5
"""How soon a supervisor notices what rings no bell, such as a plain INSERT."""
DYING_POLL = 0.03
LASTING = 30
"""A doubt that has lasted for so many seconds is a problem."""

Visit = Callable[["PassState", Slot, SlotRecord], object]


class PassState:
    """One pass: what it may do, what it has found, and when the next is due."""

    def __init__(
        self, log: Log, memory: Memory, *, acts: bool, starts: bool, stopping: bool, winding_up: bool
    ) -> None:
        self.log = log
        self.memory = memory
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
        self.doubts: dict[str, Doubt] = {}
        self.living: dict[str, SlotRecord] = {}
        """By slot, the processes that are alive or ending."""
        self.watch = False
        """Whether anything needs a supervisor."""
        self.pause = float("inf")
        """The most seconds until the next pass."""
        self.adopted: list[int] = []
        """The pids of the living that are not our children."""

    @property
    def is_calm(self) -> bool:
        """Whether nothing was found that time alone could change."""
        return not (self.problems or self.doubts or self.winding_up)

    def no_later_than(self, seconds: float) -> None:
        """If there is a next pass, make it within so many seconds."""
        self.pause = min(self.pause, max(seconds, 0))

    def again_in(self, seconds: float) -> None:
        """See to it that there is a next pass, within so many seconds."""
        self.watch = True
        self.no_later_than(seconds)

    def report(self, problem: Problem, passing: bool = False) -> None:
        """Note a problem. One that may be `passing` counts only once it has lasted."""
        if passing:
            self.passing_problems[problem.key] = problem
        if not passing or self.doubt(problem.key) > LASTING:
            self.problems[problem.key] = problem

    def doubt(self, key: str, about: str = "") -> float:
        """For how long every pass has had this doubt."""
        now, earlier = time.monotonic(), self.memory.doubts.get(key)
        same = earlier and earlier.about == about and earlier.since <= now
        self.doubts[key] = earlier if earlier and same else Doubt(about, now)
        return now - self.doubts[key].since

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """A step that fails is tried again in the next pass, and does not stop the other steps."""
        try:
            yield
        except Exception as error:
            if isinstance(error, MinutelyError):
                problem = Problem.of(name, error)
            elif isinstance(error, OSError):
                problem = Problem(name, f"Cannot {name}: {error}.")
            else:
                problem = Problem.unforeseen(name, f"Cannot {name}.", error)
            self.report(problem, passing=isinstance(error, Busy | Down))
            self.log(str(problem))
            self.again_in(1)

    def visit(self, slots: list[Slot], step: str, *, alive: Visit, dead: Visit) -> dict[str, Slot]:
        """Do for each slot what its state needs, and return those that are still occupied."""
        occupied = {slot.name: slot for slot in slots}
        for slot in slots:
            with self.step(step):
                state, record = slot.look(), slot.record
                if record and state in ("alive", "ending"):
                    self.living[slot.name] = record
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
                    if not slot.is_in_sight:
                        self.no_later_than(POLL)  # Only its lock shows that it has ended.
                    elif not slot.child:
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
