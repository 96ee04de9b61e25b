"""A site's processes as Linux's process table shows them, whatever the engine's own records say."""

import os
import select
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

KINDS = {
    b"minutely.runner.worker": "worker",
    b"minutely.supervision.supervisor": "supervisor",
    b"\0-m\0minutely\0": "tick",
    b"sleep\x00600\0": "child",
}
FORKED_WITHOUT_EXEC = 0x40


class Process(NamedTuple):
    kind: str
    pid: int
    birth: int


def identify(pid: int, root: Path) -> Process | None:
    """The live process of that number, if it is one of the engine's and works in the folder `root`."""
    with suppress(OSError):
        if os.readlink(f"/proc/{pid}/cwd") == str(root):
            stat = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            command = Path(f"/proc/{pid}/cmdline").read_bytes()
            # Until its exec, a child looks like a second copy of its parent.
            if stat and stat[0] not in b"ZX" and not int(stat[6]) & FORKED_WITHOUT_EXEC:
                for mark, kind in KINDS.items():
                    if mark in command:
                        return Process(kind, pid, int(stat[19]))
    return None


def census(root: Path) -> list[Process]:
    """Each is looked at twice, so all were alive at the instant between the two rounds."""
    seen = [identify(int(name), root) for name in os.listdir("/proc") if name.isdigit()]
    return [process for process in seen if process and identify(process.pid, root) == process]


def kill(process: Process, root: Path) -> bool:
    """Send SIGKILL and see it die. False if it was gone already."""
    return send(process, root, signal.SIGKILL)


def send(process: Process, root: Path, number: signal.Signals) -> bool:
    """Signal that very process, and never another that has its pid by now. False if it is gone."""
    try:
        handle = os.pidfd_open(process.pid)
    except ProcessLookupError:
        return False
    try:
        if identify(process.pid, root) != process:
            return False
        signal.pidfd_send_signal(handle, number)
        if number == signal.SIGKILL:
            select.select([handle], [], [])
        return True
    except ProcessLookupError:
        return False
    finally:
        os.close(handle)
