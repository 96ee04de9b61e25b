"""What the steps of one pass share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from minutely.errors import MinutelyError
from minutely.processes.slots import Slot, State
from minutely.store.database import Busy, Down
from minutely.system.locks import Lock

Log = Callable[[str], object]

DYING_POLL = 0.03


class Turn:
    def __init__(self, log: Log, *, acts: bool, starts: bool) -> None:
        self.log = log
        self.acts = acts
        """False in a dry run."""
        self.starts = starts
        """Only a supervisor starts workers and services, since only a parent learns how they end."""
        self.stopping = False
        self.winding_up = False
        """No new claims and no new processes."""
        self.troubles: dict[str, str] = {}
        self.passing_troubles: dict[str, str] = {}
        """Those that are worth telling only if they last."""
        self.watch = False
        """Whether anything needs a supervisor."""
        self.pause = float("inf")
        self.adopted: list[int] = []

    def again_in(self, seconds: float) -> None:
        self.watch, self.pause = True, min(self.pause, max(seconds, 0))

    @contextmanager
    def step(self, key: str) -> Iterator[None]:
        """A step that fails is tried again in the next pass, and does not stop the other steps."""
        try:
            yield
        except (MinutelyError, OSError) as error:
            text = str(error) if isinstance(error, MinutelyError) else f"Cannot {key}: {error}."
            known = text in self.troubles.values()
            if isinstance(error, Busy | Down):
                self.passing_troubles["database"] = text
            elif not known:
                self.troubles[key] = text
            self.log(text)
            self.again_in(1)

    def look(self, slot: Slot) -> State:
        """A slot's state, after doing what any slot in that state needs."""
        state = slot.look()
        if state == "doubt":
            self.passing_troubles[slot.name] = slot.doubt
            self.log(slot.doubt)
            self.again_in(0.2)
        elif state == "ending":
            self.log(f"{slot.name}: waiting for its processes to end")
            self.again_in(DYING_POLL)
            if self.acts:
                slot.press()
        elif state == "alive" and slot.occupant:
            self.watch = True
            if not slot.child and slot.is_in_sight:
                self.adopted.append(slot.occupant.process.pid)
        return state

    def take(self, slot: Slot) -> Lock | None:
        """The lock of a slot that is to be filled. If someone holds it, the next pass comes soon."""
        lock = slot.take()
        if lock is None:
            self.passing_troubles[slot.name] = f"An unknown process holds {slot.lock}. End it."
            self.again_in(0.05)
        return lock


class Backoff:
    """Restarts are immediate at first, then ever slower, and never stop."""

    def __init__(self) -> None:
        self.crashes = 0
        self.cause = ""
        self._until = 0.0

    def crashed(self, cause: str) -> None:
        self.crashes, self.cause = self.crashes + 1, cause
        self._until = time.monotonic() + (0 if self.crashes < 3 else min(60, 2 ** min(self.crashes, 10) / 16))

    @property
    def remaining(self) -> float:
        return max(0, self._until - time.monotonic())

    @property
    def looping(self) -> bool:
        return self.crashes >= 4
