"""Telling our processes from all others, so that no signal reaches a stranger."""

import sys
from collections.abc import Iterable
from contextlib import suppress

from minutely.system.process import Process

if sys.platform == "win32":
    from minutely.system.windows.identity import *
else:
    from minutely.system.posix.identity import *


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
