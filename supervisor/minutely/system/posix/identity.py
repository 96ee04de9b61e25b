"""Identifying processes by their start, their session and their token, and signalling them."""

import os
import signal
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from minutely.system.posix import table
from minutely.system.process import Place, Process, Unreadable

assert sys.platform != "win32"

find = table.find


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


def may_exist(pid: int) -> bool:
    """For hosts that hide the process table: whether some process leads a session of that number."""
    try:
        return os.getsid(pid) == pid
    except OSError as error:
        return not isinstance(error, ProcessLookupError)


def family(
    leader: Process, token: str, outputs: Collection[Path], known: Iterable[Process], pinned: bool
) -> set[Process]:
    """The live processes that stem from `leader`, itself included.

    Each is proved ours by its token, by its parent, or by the leader's session. The number of a session
    can be reused once all in it are dead, so it counts only while the leader is `pinned` (our unreaped
    child) or another member is proved, for instance by writing to the slot's `outputs`.
    """
    ours: set[Process] = set()
    in_session: set[Process] = set()
    parents: dict[Process, int] = {}
    known = {leader, *known}
    for process in _others_born_since(leader.birth):
        with suppress(OSError):
            mark = table.token_of(process.pid)
            if process in known or mark == token:
                ours.add(process)
            elif mark is None:
                parents[process] = table.parent_of(process.pid)
            if leader.pid and os.getsid(process.pid) == leader.pid:
                in_session.add(process)
                if process not in ours and table.files_of(process.pid) & set(map(str, outputs)):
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
        pids = table.pids()
    except OSError:
        raise Unreadable from None
    for pid in pids:
        with suppress(Unreadable):
            if pid != os.getpid() and (process := find(pid)) and process.birth >= birth:
                yield process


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
    with suppress(OSError):
        return {path for pid in table.pids() for path in table.files_of(pid)}
    return set()
