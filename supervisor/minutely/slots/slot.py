"""A slot: a lock, and a record of the process that holds it.

It is free only when the lock is free and the recorded process is gone with all that it started. Either
sign alone misleads: a forked child keeps a dead worker's lock, and a command may close its own.
"""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Literal

import msgspec

from minutely.config.environment import child_environment
from minutely.outcomes import Outcome
from minutely.problems import Problem
from minutely.site.context import Context
from minutely.slots import logs
from minutely.slots.paths import SlotPaths
from minutely.state.files import SLOTS
from minutely.system import identity, spawning
from minutely.system.files import private_folder, read_file, remove_file, replace_file
from minutely.system.locks import Lock
from minutely.system.process import TOKEN, Place, Process, Unreadable
from minutely.system.relay import Relay
from minutely.system.short_paths import remove_short_path, short_path_to

State = Literal["free", "alive", "ending", "dead", "doubt"]


class StopRequest(msgspec.Struct):
    """Why a process is being ended. It is stored, so that the next supervisor finishes the work."""

    outcome: Outcome
    reason: str = msgspec.field(name="why")
    job_id: int | None = None
    kill_at: float = 0


class SlotRecord(msgspec.Struct):
    """All that another supervisor needs in order to adopt the slot's process, or to finish ending it."""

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
    stop_request: StopRequest | None = msgspec.field(default=None, name="verdict")

    @property
    def age(self) -> float:
        return time.monotonic() - self.clock


class Slot(SlotPaths):
    """Starts, watches and ends the process of one slot, whether that is our `child` or was adopted."""

    def __init__(self, site: Context, name: str) -> None:
        super().__init__(site.state, name)
        self.site = site
        self.record: SlotRecord | None = None
        self.child: spawning.Child | None = None
        self.relay = Relay(self.pipe, self.log)
        self.doubt = Problem(name, "")
        """Why `look` last said "doubt"."""
        self._family: set[Process] = set()
        for folder in (self.lock.parent, self.log.parent):
            private_folder(folder)

    def read(self) -> SlotRecord | None:
        """The record, if any. What we know of our own child, or of a stop request, outranks the file."""
        if self.child is None:
            try:
                stored = msgspec.json.decode(read_file(self.record_file), type=SlotRecord)
            except (FileNotFoundError, msgspec.MsgspecError):
                stored = None  # Only a power cut tears a record, and that ended its process too.
            known = self.record
            if not (known and stored and known.token == stored.token and known.stop_request):
                self.record = stored
        return self.record

    def look(self) -> State:
        """How the slot stands. It is "ending" if its process was told to end, or has left children."""
        record = self.read()
        if record is None:
            return "free"
        if self.is_running():
            return "ending" if record.stop_request else "alive"
        if self.child and not record.stop_request and (stored := Slot(self.site, self.name).read()):
            record.stop_request = stored.stop_request  # A worker that loses its lease passes one on itself.
        if self.family():
            return "ending"
        if not identity.is_this_host(record.place) and not self.site.plan.local:
            self.doubt = Problem(
                self.name,
                f"{self.name} was started on the host {record.place.host}, and from here it cannot be told "
                "whether it still runs.",
                "Run `tick stop` there or, if that host is gone, `tick start --take-over` here.",
            )
        elif self._is_locked():
            cause = f"The process of {self.name} is gone, but an unknown one holds {self.lock}."
            self.doubt = Problem(self.name, cause, "End it.")
        else:
            return "dead"
        return "doubt"

    def is_running(self) -> bool:
        """Whether the recorded process itself is alive."""
        record = self.record
        assert record
        if self.child:
            return not spawning.has_ended(self.child)
        if not self.is_in_sight:
            return self._is_locked()
        try:
            return identity.find(record.process.pid) == record.process
        except Unreadable:
            return self._is_locked() or (record.process.pid > 0 and identity.may_exist(record.process.pid))

    @property
    def is_in_sight(self) -> bool:
        """Whether the recorded pid means anything on this host, boot and PID namespace."""
        if not self.record:
            return True
        ours, there = identity.here(), self.record.place
        pairs = ((ours.boot, there.boot), (ours.namespace, there.namespace))
        return identity.is_this_host(there) and all(a == b or not (a and b) for a, b in pairs)

    def _is_locked(self) -> bool:
        with Lock(self.lock) as lock:
            return not lock.take()

    def family(self) -> set[Process]:
        """The process and all that stems from it, as far as they are alive and can be proved ours."""
        record = self.record
        # The supervisor's children have slots of their own, and outlive it by design.
        if record and self.is_in_sight and record.kind != "supervisor":
            pinned = self.child is not None and self.child.returncode is None
            outputs = self.log, self.pipe
            with suppress(Unreadable):
                self._family = identity.family(record.process, record.token, outputs, self._family, pinned)
        return self._family

    def take(self) -> Lock | None:
        """The lock of a slot that is free."""
        with ExitStack() as unless_taken:
            lock = unless_taken.enter_context(Lock(self.lock))
            if lock.take() and self.read() is None:
                unless_taken.pop_all()
                return lock
        return None

    def occupy(self, record: SlotRecord) -> None:
        """Record this very process, which holds the lock."""
        record.foreground, record.process = True, _identify(os.getpid())
        self.record = record
        self.save()

    def start(
        self,
        record: SlotRecord,
        lock: Lock,
        command: str | Sequence[str],
        env: Mapping[str, str],
        cwd: str = ".",
        nice: int = 0,
    ) -> int:
        """Start the slot's process. Its token is recorded first, in case we die in between."""
        self.record = record
        try:
            self.save()
            if record.kind == "worker":
                env = {**self._scratch_variables(record), **env}
            with self.relay.opened() if record.kind == "service" else nullcontext(self.log) as output:
                self.child = self.spawn(command, lock, {**env, TOKEN: record.token}, cwd, nice, output)
        except BaseException:
            self.clear()
            raise
        record.process = _identify(self.child.pid)
        with suppress(OSError):
            self.save()
        return self.child.pid

    def _scratch_variables(self, record: SlotRecord) -> dict[str, str]:
        """A temporary folder of its own, unless the site has set one."""
        if folder := self.site.env.get("TMPDIR"):
            chosen = self.site.root / os.path.expanduser(folder)
            chosen.mkdir(0o700, parents=True, exist_ok=True)  # Python would silently use another.
            return spawning.scratch_variables(chosen)
        return spawning.scratch_variables(short_path_to(private_folder(self.scratch), record.token))

    def spawn(
        self,
        command: str | Sequence[str],
        lock: Lock,
        env: Mapping[str, str],
        cwd: str = ".",
        nice: int = 0,
        output: Path | None = None,
    ) -> spawning.Child:
        """Start a process that inherits `lock` and writes to `output` or the log, with no record of it."""
        site = self.site
        env = {**child_environment(site.root, site.known.config.pass_env), **env}
        return spawning.spawn(
            command, cwd=Path(site.known.root, cwd), env=env, log=output or self.log, lock=lock, nice=nice
        )

    def python_command(self, lock: Lock, module: str, *args: str) -> list[str]:
        """What runs `main(site, lock, *args)` of one of the engine's modules."""
        return spawning.python_command(module, str(self.site.root), str(lock.descriptor), *args)

    def save(self) -> None:
        replace_file(self.record_file, msgspec.json.encode(self.record))

    def retire(self) -> None:
        """Ask a worker to claim nothing more."""
        with suppress(OSError):
            self.retirement.touch()

    def end(self, stop_request: StopRequest) -> None:
        """Send the stop signal. `kill_if_overdue` sends KILL once the grace time is over."""
        if self.record and not self.record.stop_request:
            stop_request.kill_at = time.monotonic() + self.record.grace
            self.record.stop_request = stop_request
            with suppress(OSError):
                self.save()
            self._signal(self.record.stop_signal)

    def kill_if_overdue(self) -> None:
        """For a slot that is ending: send KILL if its grace time is over."""
        self.end(StopRequest("killed", ""))
        if self.record and self.record.stop_request and time.monotonic() >= self.record.stop_request.kill_at:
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
        """Forget a dead process. The record goes last, so that a half-cleared slot is not taken."""
        if self.record and self.record.kind == "worker":
            remove_short_path(self.record.token)
        self.relay.close()
        with suppress(OSError):
            self.scratch.rmdir()  # It is mostly empty, and then we are spared a large import.
        if self.scratch.exists():
            import shutil

            shutil.rmtree(self.scratch, ignore_errors=True)
        for file in (self.journal, self.retirement, self.record_file):
            remove_file(file)
        self.record, self.child, self._family = None, None, set()


class Slots:
    """The slots that one process has come across. They remember its children between passes."""

    def __init__(self, site: Context) -> None:
        self._site = site
        self._known: dict[str, Slot] = {}

    def __getitem__(self, name: str) -> Slot:
        if name not in self._known:
            self._known[name] = Slot(self._site, name)
        return self._known[name]

    def recorded(self, kind: str = "") -> list[Slot]:
        """Those that have a record: all, or the workers' or the services'."""
        try:
            names = {name[:-5] for name in os.listdir(self._site.state / SLOTS) if name.endswith(".json")}
        except FileNotFoundError:
            names = set()
        names |= {name for name, slot in self._known.items() if slot.child}
        return [self[name] for name in sorted(names) if name.startswith(kind)]

    def has_dead_child(self) -> bool:
        """Whether one of our children has ended, and is yet to be cleared."""
        return any(slot.child and not slot.is_running() for slot in self._known.values())


def _identify(pid: int) -> Process:
    with suppress(Unreadable):
        if process := identity.find(pid):
            return process
    return Process(pid, 0)
