"""Kernel locks, which the death of their holder frees. A lock file is never deleted."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from minutely.errors import Unavailable

if sys.platform == "win32":
    from minutely.system.windows import locks as native
else:
    from minutely.system.posix import locks as native


class Lock:
    """A lock that is only ever tried, and that a child can be handed without being free in between."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def take(self) -> bool:
        try:
            return native.take(self.descriptor, self.path)
        except OSError as error:
            raise _no_locks(self.path, error) from None

    def release(self) -> None:
        native.release(self.descriptor)

    def close(self) -> None:
        """Let go. A child that was handed the lock keeps it."""
        native.close(self.descriptor)

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def keep_from_children(descriptor: int) -> None:
    """Hold a lock that was handed over, without handing it further."""
    native.keep_from_children(descriptor)


@contextmanager
def exclusively(path: Path, timeout: float) -> Iterator[None]:
    """Wait for a lock, and hold it through the block."""
    import filelock

    lock = filelock.FileLock(path, mode=0o600, fallback_to_soft=False)
    try:
        lock.acquire(timeout=timeout, poll_interval=0.01)
    except filelock.Timeout:
        raise Unavailable(f"Another process has held {path} for {timeout:g} seconds.", "End it.") from None
    except (OSError, NotImplementedError) as error:
        raise _no_locks(path, error) from None
    try:
        yield
    finally:
        lock.release()


def _no_locks(path: Path, error: Exception) -> Unavailable:
    refusal = Unavailable(
        f"Cannot lock {path} ({error}).",
        "Without locks the number of processes cannot be bounded, so none is started. "
        "Put the site on a local disk.",
    )
    refusal.problem_key = "locks"
    return refusal


def locks_for_writing(prefix: str) -> bool:
    """Whether this very process has a POSIX write lock on a file whose path begins so. Only Linux tells."""
    real = os.path.realpath(prefix)
    for info in Path("/proc/self/fdinfo").glob("*"):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{info.name}").startswith(real) and any(
                {"POSIX", "WRITE"} <= set(line.split()) for line in info.read_text("ascii").splitlines()
            ):
                return True
    return False
