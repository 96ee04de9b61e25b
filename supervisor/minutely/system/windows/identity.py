"""Identifying processes by their creation time, their job object and their token, and ending them."""

import _winapi
import os
import sys
import winreg
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from minutely.system.process import TOKEN, Place, Process, Unreadable
from minutely.system.windows import api, jobs

assert sys.platform == "win32"

_BOOT_COUNTER = r"SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management\PrefetchParameters"
_TERMINATE = 1
CTRL_C_PATIENCE = 5


@cache
def here() -> Place:
    import socket

    boot = ""
    with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _BOOT_COUNTER) as key:
        boot = str(winreg.QueryValueEx(key, "BootId")[0])
    return Place(socket.gethostname(), boot, "")


def find(pid: int) -> Process | None:
    """The live process of that number. Windows fixes its creation time once, so no clock step moves it."""
    import psutil

    try:
        with api.open_process(pid) as handle:
            if _winapi.WaitForSingleObject(handle, 0) != _winapi.WAIT_TIMEOUT:
                return None
            return Process(pid, psutil.Process(pid).create_time())
    except (PermissionError, psutil.AccessDenied):
        raise Unreadable from None
    except (OSError, psutil.NoSuchProcess):
        return None


def may_exist(pid: int) -> bool:
    """Of a process that we may not look at. It is another account's, so only its lock can speak for it."""
    return False


def family(
    leader: Process, token: str, outputs: Collection[Path], known: Iterable[Process], pinned: bool
) -> set[Process]:
    """The live processes that stem from `leader`, itself included.

    Each is proved ours by its job object, by its token, or by its parent.
    """
    import psutil

    in_job, known = jobs.members(token), {leader, *known}
    ours: set[Process] = set()
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(OSError, psutil.Error, Unreadable):
            if (process := find(pid)) and (
                process in known
                # Asked again, in case the number passed to a stranger meanwhile.
                or (pid in in_job and pid in jobs.members(token))
                or (process.birth >= leader.birth and psutil.Process(pid).environ().get(TOKEN) == token)
            ):
                ours.add(process)
    unvisited = list(ours)
    while unvisited:
        with suppress(OSError, psutil.Error):
            for child in psutil.Process(unvisited.pop().pid).children():
                with suppress(OSError, psutil.Error, Unreadable):
                    process = find(child.pid)
                    if process and process not in ours and TOKEN not in child.environ():
                        ours.add(process)
                        unvisited.append(process)
    return {process for process in ours if not _serves_a_console(process.pid)}


def _serves_a_console(pid: int) -> bool:
    """Such a process leaves with the console's last user."""
    import psutil

    with suppress(OSError, psutil.Error, IndexError):
        return psutil.Process(pid).cmdline()[0].lower().endswith(r"\system32\conhost.exe")
    return False


def send(processes: Collection[Process], name: str) -> None:
    """Kill each that is still the one that was identified. For any other signal, they get Ctrl-C."""
    with ExitStack() as pins:
        handles = {}
        for process in sorted(processes, key=lambda process: process.birth):
            with suppress(OSError, Unreadable):
                handle = pins.enter_context(api.open_process(process.pid, _TERMINATE))
                if find(process.pid) == process:
                    handles[process.pid] = handle
        if name == "KILL":
            for handle in handles.values():
                with suppress(OSError):
                    _winapi.TerminateProcess(handle, api.KILLED)
        elif handles:
            _send_ctrl_c(handles)


def _send_ctrl_c(pids: Iterable[int]) -> None:
    """Only a process on their console can, and we may have a console of our own to keep."""
    import subprocess

    from minutely.system.spawning import host_environment, run_aside

    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("ctrl_c.py")), *map(str, pids)]
    with suppress(OSError, subprocess.TimeoutExpired):
        run_aside(command, host_environment(), CTRL_C_PATIENCE)


def send_to_child(pid: int, name: str) -> None:
    """Kill all that is in the job object of a child."""
    from minutely.system.windows.spawning import CHILDREN

    if name == "KILL" and (child := CHILDREN.get(pid)):
        with suppress(OSError):
            api.kernel.TerminateJobObject(child.job, api.KILLED)


def own_peak_memory() -> int:
    import psutil

    return int(psutil.Process().memory_info().peak_wset)


def open_files() -> set[str]:
    """Those that must be spared from removal. There are none, since Windows refuses that by itself."""
    return set()
