"""flock, which a child inherits with the descriptor.

This is filelock's one system call. Importing filelock would add a third to the memory of each worker.
"""

import fcntl
import os
import sys
from pathlib import Path

assert sys.platform != "win32"


def take(descriptor: int, path: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def release(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def close(descriptor: int) -> None:
    os.close(descriptor)


def keep_from_children(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
