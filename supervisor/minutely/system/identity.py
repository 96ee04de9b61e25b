"""Telling our processes from all others, so that no signal reaches a stranger."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from minutely.system.files import read_file, replace_file
from minutely.system.process import Place, Process

if sys.platform == "win32":
    from minutely.system.windows.identity import *
else:
    from minutely.system.posix.identity import *


def is_this_host(place: Place) -> bool:
    """A laptop changes its name with each network, but no two machines share the id of a boot."""
    ours = here()
    has_id = bool(ours.boot) and sys.platform != "win32"  # Windows only counts its boots.
    return place.host == ours.host or (has_id and place.boot == ours.boot)


def steady_name(note: Path) -> str:
    """The name that this host had when it first asked, since it or its container started."""
    ours = here()
    with suppress(OSError, ValueError, TypeError):
        noted = Place(*read_file(note).decode().split("\n"))
        if is_this_host(noted) and (noted.boot, noted.namespace) == (ours.boot, ours.namespace):
            return noted.host
    with suppress(OSError):
        replace_file(note, "\n".join(ours).encode(errors="replace"))
    return ours.host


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
