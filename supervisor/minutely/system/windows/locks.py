"""filelock's lock on a byte, and a baton for handing it over.

Windows ties a byte's lock to the process that took it. So before the parent lets go, it opens a second file,
the baton, in a way that admits no other writer, and gives the child that handle. Whoever takes the byte's
lock next finds the baton held, and backs off. The child's death closes the handle.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from minutely.system.windows import api

assert sys.platform == "win32"

_WRITE, _SHARE_READ = 0x40000000, 1


def take(descriptor: int, path: Path) -> bool:
    import filelock

    if not filelock.lock_descriptor(descriptor, blocking=False):
        return False
    try:
        os.close(os.open(_baton(path), os.O_WRONLY))
    except FileNotFoundError:
        pass  # It was never handed over.
    except PermissionError:
        release(descriptor)
        return False
    return True


def release(descriptor: int) -> None:
    import filelock

    with suppress(OSError):  # It is an error here to release what was not taken.
        filelock.unlock_descriptor(descriptor)


def close(descriptor: int) -> None:
    """Closing alone would free the lock only when Windows gets round to it."""
    if "filelock" in sys.modules:
        release(descriptor)
    os.close(descriptor)


def hand_over(path: Path, process: int) -> None:
    """Of a lock that is held."""
    with api.open_file(_baton(path), _WRITE, _SHARE_READ) as baton:
        baton.give_to(process)


def keep_from_children(descriptor: int) -> None:
    """The descriptor was the parent's own, and the baton is not inherited."""


def _baton(path: Path) -> str:
    return f"{path}.baton"
