"""A slot: a lock, and a record of the process that holds it.

It is free only when the lock is free and the recorded process is gone with all that it started. Either
sign alone misleads: a forked child keeps a dead worker's lock, and a command may close its own.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from minutely.outcomes import Outcome
from minutely.processes import logs
from minutely.processes.paths import SlotPaths
from minutely.site import Site
from minutely.system import identity, spawning
from minutely.system.files import private_folder, read_file, remove_file, replace_file
from minutely.system.identity import Place, Process, Unreadable
from minutely.system.locks import Lock

State = Literal["free", "alive", "ending", "dead", "doubt"]


class Verdict(msgspec.Struct):
    """Why a process is being ended. It is stored, so that the next supervisor finishes the work."""

    outcome: Outcome
    why: str
    job_id: int | None = None
    kill_at: float = 0


class Occupant(msgspec.Struct):
    kind: str
    name: str
    stop_signal: str = "TERM"
    grace: float = 0
    recipe: str = ""
    """The settings that it was started with."""
    foreground: bool = False
    early_deaths: int = 0
    token: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())
    place: Place = msgspec.field(default_factory=identity.here)
    process: Process = Process(0, 0)
    started_at: float = msgspec.field(default_factory=time.time)
    clock: float = msgspec.field(default_factory=time.monotonic)
    verdict: Verdict | None = None

    @property
    def age(self) -> float:
        return time.monotonic() - self.clock


class Slot(SlotPaths):
    def __init__(self, site: Site, name: str) -> None:
        super().__init__(site.state, name)
        self.site = site
        self.occupant: Occupant | None = None
        self.child: spawning.Child | None = None
        self.doubt = ""
        self._family: set[Process] = set()
        for folder in (self.lock.parent, self.log.parent):
            private_folder(folder)

    def read(self) -> Occupant | None:
        if self.child is None:
            try:
                stored = msgspec.json.decode(read_file(self.record), type=Occupant)
            except (FileNotFoundError, msgspec.MsgspecError):
                stored = None  # Only a power cut tears a record, and that ended its process too.
            known = self.occupant
            if not (known and stored and known.token == stored.token and known.verdict):
                self.occupant = stored
        return self.occupant

    def look(self) -> State:
        """It signals nobody. "ending" means that the process was told to end, or has left children."""
        occupant = self.read()
        if occupant is None:
            return "free"
        if self.is_running():
            return "ending" if occupant.verdict else "alive"
        if self.child and not occupant.verdict and (stored := Slot(self.site, self.name).read()):
            occupant.verdict = stored.verdict  # A worker that loses its lease passes one on itself.
        if self.family():
            return "ending"
        if occupant.place.host != identity.here().host and not self.site.plan.local:
            self.doubt = (
                f"{self.name} was started on the host {occupant.place.host}, and from here it cannot be told "
                "whether it still runs. Give `tick stop` there or, if that host is gone, "
                "`tick start --take-over` here."
            )
        elif self._is_locked():
            self.doubt = f"The process of {self.name} is gone, but an unknown one holds {self.lock}. End it."
        else:
            return "dead"
        return "doubt"

    def is_running(self) -> bool:
        occupant = self.occupant
        assert occupant
        if self.child:
            return not spawning.has_ended(self.child)
        if not self.is_in_sight:
            return self._is_locked()
        try:
            return identity.find(occupant.process.pid) == occupant.process
        except Unreadable:
            return self._is_locked() or (
                occupant.process.pid > 0 and identity.may_exist(occupant.process.pid)
            )

    @property
    def is_in_sight(self) -> bool:
        """Whether the recorded pid means anything on this host, boot and PID namespace."""
        there = self.occupant.place if self.occupant else ()
        return all(
            ours == theirs or not (ours and theirs)
            for ours, theirs in zip(identity.here(), there, strict=False)
        )

    def _is_locked(self) -> bool:
        with Lock(self.lock) as lock:
            return not lock.take()

    def family(self) -> set[Process]:
        """The occupant and all that stems from it, as far as they are alive and can be proved ours."""
        occupant = self.occupant
        # The supervisor's children have slots of their own, and outlive it by design.
        if occupant and self.is_in_sight and occupant.kind != "supervisor":
            pinned = self.child is not None and self.child.returncode is None
            with suppress(Unreadable):
                self._family = identity.family(
                    occupant.process, occupant.token, self.log, self._family, pinned
                )
        return self._family

    def take(self) -> Lock | None:
        """The lock of a slot that has no occupant."""
        lock = Lock(self.lock)
        try:
            if lock.take() and self.read() is None:
                return lock
        except BaseException:
            lock.close()
            raise
        lock.close()
        return None

    def occupy(self, occupant: Occupant) -> None:
        """Record this very process, which holds the lock."""
        occupant.foreground, occupant.process = True, _identify(os.getpid())
        self.occupant = occupant
        self.save()

    def start(
        self,
        occupant: Occupant,
        lock: Lock,
        command: str | Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        nice: int = 0,
    ) -> int:
        """Start a process that inherits `lock`. The token is recorded first, in case we die in between."""
        self.occupant = occupant
        try:
            self.save()
            marked = {**env, identity.TOKEN: occupant.token}
            self.child = spawning.spawn(command, cwd=cwd, env=marked, log=self.log, lock=lock, nice=nice)
        except BaseException:
            self.clear()
            raise
        occupant.process = _identify(self.child.pid)
        with suppress(OSError):
            self.save()
        return self.child.pid

    def save(self) -> None:
        replace_file(self.record, msgspec.json.encode(self.occupant))

    def retire(self) -> None:
        """Ask a worker to claim nothing more."""
        with suppress(OSError):
            self.retirement.touch()

    def end(self, verdict: Verdict) -> None:
        """Send the stop signal. `press` sends KILL once the grace time is over."""
        if self.occupant and not self.occupant.verdict:
            verdict.kill_at = time.monotonic() + self.occupant.grace
            self.occupant.verdict = verdict
            with suppress(OSError):
                self.save()
            self._signal(self.occupant.stop_signal)

    def press(self) -> None:
        """Go on with a slot that is ending."""
        self.end(Verdict("killed", ""))
        if self.occupant and self.occupant.verdict and time.monotonic() >= self.occupant.verdict.kill_at:
            self._signal("KILL")

    def _signal(self, name: str) -> None:
        family = self.family()
        identity.send(family, name)
        if self.child and self.child.returncode is None and (name == "KILL" or not family):
            identity.send_to_child(self.child.pid, name)

    def exit_code(self) -> int | None:
        """Of a dead process that was our own child."""
        if self.child and self.child.returncode is None:
            identity.send_to_child(self.child.pid, "KILL")  # For leftovers that a hidden table did not show.
        return self.child.wait() if self.child else None

    def last_words(self) -> str:
        """The last line of its log, without secrets."""
        return self.site.redact(logs.output_since(self.log, 0)).strip().rpartition("\n")[2]

    def clear(self) -> None:
        """Forget a dead occupant. The record goes last, so that a half-cleared slot is not taken."""
        if self.scratch.exists():
            import shutil

            shutil.rmtree(self.scratch, ignore_errors=True)
        for file in (self.journal, self.retirement, self.record):
            remove_file(file)
        self.occupant, self.child, self._family = None, None, set()


class Slots:
    """The slots that one process has come across. They remember its children between passes."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._known: dict[str, Slot] = {}

    def __getitem__(self, name: str) -> Slot:
        if name not in self._known:
            self._known[name] = Slot(self._site, name)
        return self._known[name]

    def recorded(self, matches: Callable[[str], bool] = lambda _: True) -> list[Slot]:
        try:
            names = {name[:-5] for name in os.listdir(self._site.state / "slots") if name.endswith(".json")}
        except FileNotFoundError:
            names = set()
        names |= {name for name, slot in self._known.items() if slot.child}
        return [self[name] for name in sorted(names) if matches(name)]


def _identify(pid: int) -> Process:
    with suppress(Unreadable):
        if process := identity.find(pid):
            return process
    return Process(pid, 0)
