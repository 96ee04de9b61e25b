"""The process table. On Linux it is read from /proc, since psutil's import would delay each restart."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from minutely.system.process import TOKEN, Process, Unreadable

assert sys.platform != "win32"


def pids() -> list[int]:
    if sys.platform == "linux":
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import psutil

    return list(psutil.pids())


def find(pid: int) -> Process | None:
    """The live process of that number. A zombie is dead."""
    if sys.platform == "linux":
        # psutil adds the boot time to this figure, and a clock step moves the boot time.
        try:
            fields = _stat(pid)
        except OSError as error:
            if isinstance(error, PermissionError) or not os.path.exists("/proc/self/stat"):
                raise Unreadable from None
            return None
        return None if not fields or fields[0] in b"ZX" else Process(pid, float(fields[19]))
    try:
        with _details(pid) as process:
            return None if process.status() == "zombie" else Process(pid, _birth(process))
    except ProcessLookupError:
        return None
    except OSError:
        raise Unreadable from None


def parent_of(pid: int) -> int:
    if sys.platform == "linux":
        return int(fields[1]) if (fields := _stat(pid)) else 0
    with _details(pid) as process:
        return int(process.ppid())


def token_of(pid: int) -> str | None:
    """None if its environment has none, or is closed to us."""
    with suppress(OSError):
        if sys.platform == "linux":
            with open(f"/proc/{pid}/environ", "rb") as file:
                variables = [os.fsdecode(each).partition("=") for each in file.read().split(b"\0")]
            return next((value for name, _, value in variables if name == TOKEN), None)
        with _details(pid) as process:
            return str(process.environ().get(TOKEN, "")) or None
    return None


def files_of(pid: int) -> set[str]:
    """The paths that it has open, as far as we may see them."""
    paths = set()
    with suppress(OSError):
        if sys.platform == "linux":
            for number in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    paths.add(os.readlink(f"/proc/{pid}/fd/{number}"))
        else:
            with _details(pid) as process:
                paths = {file.path for file in process.open_files()}
    return paths


def _stat(pid: int) -> list[bytes]:
    """The fields that follow its name."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return file.read(2048).rpartition(b")")[2].split()


@contextmanager
def _details(pid: int) -> Iterator[Any]:
    """psutil's view of a process, with its errors raised as OSError."""
    import psutil

    try:
        yield psutil.Process(pid)
    except psutil.NoSuchProcess:
        raise ProcessLookupError from None
    except psutil.Error:
        raise PermissionError from None


def _birth(process: Any) -> float:
    """On these two, psutil shifts its public figure after a clock step, and keeps this one for itself."""
    steady = sys.platform.startswith(("darwin", "netbsd"))
    return float(process._proc.create_time(monotonic=True) if steady else process.create_time())
