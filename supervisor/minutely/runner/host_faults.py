"""Looking at the host, to tell its faults from a job's. An error only says where to look."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Thread, get_ident

from minutely.errors import MinutelyError, Unavailable, UsageError
from minutely.site.context import Context
from minutely.store import postponements
from minutely.store.db.connection import Busy, DatabaseUnavailable, Down, Refused
from minutely.store.db.database import WouldWaitForEver, lock_timeout
from minutely.system.locks import locks_for_writing

ROOM = 256 * 1024
"""A disk that cannot take this much is full. The job may have removed the file that it could not finish."""
LOCK_TIMEOUT = 1

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
NO_PROCESS = (errno.EAGAIN, errno.ENOMEM)


class CannotStart(Exception):
    """None of the job's code has run, by no fault of its own. If `parked`, it waits for its module."""

    def __init__(self, cause: object, parked: bool = False) -> None:
        super().__init__(cause)
        self.parked = parked


class CommandFailed(MinutelyError):
    """A command says no more than that it failed."""


def behind(site: Context, error: BaseException, deadline: float) -> str | None:
    """The fault of the host that explains a job's error, if one can be seen before the job times out."""
    for each in _chain(error):
        code = each.errno if isinstance(each, OSError) else None
        fault = None
        if isinstance(each, Down) and site.shared:
            fault = str(each)  # Our own connection has met it, and the server may be back by now.
        elif isinstance(each, DatabaseUnavailable) and not isinstance(each, Refused):
            fault = _of_database(site, (deadline - time.monotonic()) / 4) or _of_disk(site)
        elif code in _NO_ROOM or isinstance(each, CommandFailed):
            fault = _of_disk(site)
        elif code in NO_PROCESS:
            fault = _of_processes()
        elif type(each) is RuntimeError:
            fault = _of_threads()
        if fault:
            return fault
    return None


def may_be_a_neighbours(error: BaseException) -> bool:
    """Whether a job that shares its worker met a lock that another job there may hold, or its own.

    Only running it alone can tell.
    """
    return any(isinstance(each, Busy | WouldWaitForEver) for each in _chain(error))


def lasting(site: Context) -> str | None:
    """What still keeps a postponed job from running. That it was claimed shows that the database works."""
    return _of_disk(site) or _of_threads() or _of_processes()


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Libraries wrap the errors that they meet."""
    found = [error]
    for each in found:
        yield each
        inner = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        found += [
            other
            for other in (each.__cause__ or each.__context__, *inner)
            if other is not None and len(found) < 20
        ]


def _of_disk(site: Context) -> str | None:
    probe = Path(site.state, f".probe.{os.getpid()}.{get_ident()}.tmp")
    try:
        probe.write_bytes(os.urandom(ROOM))  # Zeros would take no room on a disk that compresses.
    except OSError as error:
        if error.errno in _NO_ROOM:
            return f"Cannot write in {site.state}: {error.strerror}."
    finally:
        with suppress(OSError):
            probe.unlink()
    return None


def _of_processes() -> str | None:
    from minutely.system.spawning import run_aside

    try:
        run_aside([sys.executable, "-ISc", ""], os.environ, timeout=60)
    except OSError as error:
        if error.errno in NO_PROCESS:
            return f"The host refuses to start a process: {error.strerror}."
    return None


def _of_threads() -> str | None:
    thread = Thread()
    try:
        thread.start()
    except RuntimeError:
        return "The host refuses to start a thread."
    thread.join()
    return None


def _of_database(site: Context, patience: float) -> str | None:
    try:
        with lock_timeout(max(0.01, min(LOCK_TIMEOUT, patience))):
            postponements.try_writing(site.db)
    except Busy as error:
        return None if locks_for_writing(site.db.name) else str(error)
    except Unavailable as error:
        return str(error)
    except UsageError:  # The job has left a transaction open.
        pass
    return None
