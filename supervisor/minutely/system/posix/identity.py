"""Identifying processes by their start, their session and their token, and signalling them."""

import os
import signal
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from minutely.system.process import TOKEN, Place, Process, Unreadable

assert sys.platform != "win32"


@cache
def here() -> Place:
    boot = namespace = ""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return Place(os.uname().nodename, _macos_boot() if sys.platform == "darwin" else boot, namespace)


def _macos_boot() -> str:
    import ctypes

    value, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
    ctypes.CDLL(None).sysctlbyname(
        b"kern.bootsessionuuid", value, ctypes.byref(size), None, ctypes.c_size_t()
    )
    return value.value.decode("ascii")


def find(pid: int) -> Process | None:
    """The live process of that number. A zombie is dead."""
    if sys.platform == "linux":
        # psutil adds the boot time to this figure, and a clock step moves the boot time.
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                fields = file.read(2048).rpartition(b")")[2].split()
        except OSError as error:
            if isinstance(error, PermissionError) or not os.path.exists("/proc/self/stat"):
                raise Unreadable from None
            return None
        return None if not fields or fields[0] in b"ZX" else Process(pid, float(fields[19]))
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else Process(pid, _birth(process))
    except psutil.NoSuchProcess:
        return None
    except (OSError, psutil.Error):
        raise Unreadable from None


def _birth(process: Any) -> float:
    """On these two, psutil shifts its public figure after a clock step, and keeps this one for itself."""
    steady = sys.platform.startswith(("darwin", "netbsd"))
    return float(process._proc.create_time(monotonic=True) if steady else process.create_time())


def may_exist(pid: int) -> bool:
    """For hosts that hide the process table: whether some process leads a session of that number."""
    try:
        return os.getsid(pid) == pid
    except OSError as error:
        return not isinstance(error, ProcessLookupError)


def family(leader: Process, token: str, log: Path, known: Iterable[Process], pinned: bool) -> set[Process]:
    """The live processes that stem from `leader`, itself included.

    Each is proved ours by its token, by its parent, or by the leader's session. The number of a session
    can be reused once all in it are dead, so it counts only while the leader is `pinned` (our unreaped
    child) or another member is proved, for instance by writing to the slot's log.
    """
    ours: set[Process] = set()
    in_session: set[Process] = set()
    parents: dict[Process, int] = {}
    known = {leader, *known}
    for process in _others_born_since(leader.birth):
        import psutil  # Only now: mostly there is none, and the import would delay a restart.

        with suppress(OSError, psutil.Error):
            details, mark = psutil.Process(process.pid), None
            with suppress(OSError, psutil.Error):
                mark = details.environ().get(TOKEN)
            if process in known or mark == token:
                ours.add(process)
            elif mark is None:
                parents[process] = details.ppid()
            if leader.pid and os.getsid(process.pid) == leader.pid:
                in_session.add(process)
                if process not in ours and any(file.path == str(log) for file in details.open_files()):
                    ours.add(process)
    if pinned or ours & in_session:
        ours |= in_session
    while children := {
        child for child in parents.keys() - ours if any(parents[child] == member.pid for member in ours)
    }:
        ours |= children
    return ours


def _others_born_since(birth: float) -> Iterator[Process]:
    find(os.getpid())  # It raises if the table is hidden.
    try:
        pids = _pids()
    except OSError:
        raise Unreadable from None
    for pid in pids:
        with suppress(Unreadable):
            if pid != os.getpid() and (process := find(pid)) and process.birth >= birth:
                yield process


def _pids() -> list[int]:
    if sys.platform == "linux":
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import psutil

    return list(psutil.pids())


def send(processes: Collection[Process], name: str) -> None:
    """Signal each that is still the one that was identified."""
    for process in processes:
        with suppress(ProcessLookupError, PermissionError, Unreadable):
            if find(process.pid) == process:
                os.kill(process.pid, signal.Signals[f"SIG{name}"])


def send_to_child(pid: int, name: str) -> None:
    """Signal the group of an unreaped child, whose number no other process can have."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.Signals[f"SIG{name}"])


def own_peak_memory() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def open_files() -> set[str]:
    """The files that any process we may look at has open."""
    import psutil

    paths: set[str] = set()
    with suppress(OSError, psutil.Error):
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                paths.update(file.path for file in process.open_files())
    return paths
