"""What root can give each site of the fault run: a user id and a small disk that nothing else uses."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import minutely

CLONE_NEWNS = 0x20000
MOST_PROCESSES = 60
FIRST_USER = 1_000_000_000


def enter(folder: Path) -> bool:
    """Go on with mounts that only this process and its children see. False if that is not allowed.

    In them any user can reach Python and the engine, even if those are in root's home.
    """
    if os.geteuid() or ctypes.CDLL(None).unshare(CLONE_NEWNS):
        return False
    _mount("--make-rprivate", "/")
    needed = [Path(sys.base_prefix), Path(sys.prefix), Path(minutely.__file__).parents[1], folder]
    handles = {path.resolve(): os.open(path, os.O_PATH) for path in needed}
    closed = {
        path: next((up for up in reversed(path.parents) if not up.stat().st_mode & 1), None)
        for path in handles
    }
    for parent in set(closed.values()) - {None}:
        _mount("-t", "tmpfs", "-o", "mode=755", "none", parent)
    for path, handle in handles.items():
        if closed[path]:
            path.mkdir(parents=True, exist_ok=True)
            _mount("--no-canonicalize", "--bind", f"/proc/{os.getpid()}/fd/{handle}", path)
        os.close(handle)
    return True


def user(number: int) -> int:
    """An id that is in no account's range, and differs between runs that go on at once."""
    return FIRST_USER + os.getpid() * 200 + number


@contextmanager
def disk(folder: Path, owner: int) -> Iterator[None]:
    _mount("-t", "tmpfs", "-o", f"size=16m,mode=700,uid={owner},gid={owner}", "none", folder)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def _mount(*args: object) -> None:
    subprocess.run(["mount", *map(str, args)], check=True)
