"""What passes count over time. It is kept in a file, since a supervisor may live for only seconds."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from minutely.problems import Problem
from minutely.site.context import Context
from minutely.state.files import PASS_MEMORY, PASS_PROBLEMS
from minutely.system.files import overwrite_file, read_file


class Doubt(msgspec.Struct):
    """Something that is a problem only if it lasts."""

    about: str
    """While this stays the same, it is the same doubt."""
    since: float
    """On the monotonic clock."""


class Backoff(msgspec.Struct):
    """Restarts are immediate at first, then ever slower, and never stop."""

    crashes: int = 0
    cause: str = ""
    last_words: str = ""
    lived: float = 0
    """How long the last to crash had run."""
    until: float = 0

    def crashed(self, cause: str, last_words: str = "", lived: float = 0) -> None:
        self.crashes, self.cause, self.last_words, self.lived = self.crashes + 1, cause, last_words, lived
        self.until = time.monotonic() + (0 if self.crashes < 3 else min(60, 2 ** min(self.crashes, 10) / 16))

    @property
    def remaining(self) -> float:
        return max(0, self.until - time.monotonic())

    @property
    def looping(self) -> bool:
        return self.crashes >= 4


class Memory(msgspec.Struct, dict=True):
    doubts: dict[str, Doubt] = {}
    services: dict[str, Backoff] = {}
    """By slot and recipe."""
    workers: Backoff = msgspec.field(default_factory=Backoff)
    outgrown: list[int] = []
    """The memory of the latest workers, if each was replaced for it after its first job."""

    @classmethod
    def load(cls, state: Path) -> "Memory":
        try:
            memory = msgspec.json.decode(read_file(state / PASS_MEMORY), type=cls)
        except (OSError, msgspec.MsgspecError):
            memory = cls()
        for backoff in (memory.workers, *memory.services.values()):
            backoff.until = 0  # A new supervisor tries at once.
        memory.__dict__["saved"] = msgspec.json.encode(memory)
        return memory

    def save(self, state: Path) -> None:
        if (content := msgspec.json.encode(self)) != self.__dict__["saved"]:
            with suppress(OSError):
                # It may change with each pass, and ext4 flushes a file that is renamed over another.
                overwrite_file(state / PASS_MEMORY, content)
                self.__dict__["saved"] = content


def stored_problems(site: Context) -> dict[str, Problem]:
    """Those that the last pass found."""
    try:
        return msgspec.json.decode(read_file(site.state / PASS_PROBLEMS), type=dict[str, Problem])
    except (OSError, msgspec.MsgspecError):
        return {}
