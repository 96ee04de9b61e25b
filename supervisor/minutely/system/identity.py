"""Telling our processes from all others, so that no signal reaches a stranger."""

import sys
from collections.abc import Iterable
from contextlib import suppress

from minutely.system.process import TOKEN, Place, Process, Unreadable

if sys.platform == "win32":
    from minutely.system.windows.identity import (
        family,
        find,
        here,
        may_exist,
        open_files,
        own_peak_memory,
        send,
        send_to_child,
    )
else:
    from minutely.system.posix.identity import (
        family,
        find,
        here,
        may_exist,
        open_files,
        own_peak_memory,
        send,
        send_to_child,
    )

__all__ = [
    "TOKEN",
    "Place",
    "Process",
    "Unreadable",
    "family",
    "find",
    "here",
    "is_frozen",
    "may_exist",
    "memory_of",
    "open_files",
    "own_peak_memory",
    "send",
    "send_to_child",
]


def is_frozen(process: Process) -> bool:
    import psutil

    with suppress(OSError, psutil.Error):
        return bool(psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    return False


def memory_of(processes: Iterable[Process]) -> int:
    """Resident bytes."""
    import psutil

    total = 0
    for process in processes:
        with suppress(OSError, psutil.Error):
            total += psutil.Process(process.pid).memory_info().rss
    return total
