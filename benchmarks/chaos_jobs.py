"""The jobs of the chaos run. They keep their own evidence, in kernel locks and an append-only ledger."""

import fcntl
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from minutely import current, job

WORKERS = 4
LIMIT = 2
CHILD = ["sleep", "600"]
PATIENT = {"attempts": 1000, "backoff": 0.001}
FIRST_JOB = Lock()
"""In a shared worker, several may start together."""


def note(line: str) -> None:
    with open(current().site.root / "evidence" / "ledger", "ab", buffering=0) as ledger:
        ledger.write(f"{line}\n".encode())


def take_seat(name: str, seats: int) -> int:
    """A descriptor that holds one of so many locks. Finding them all taken is a breach."""
    for seat in range(seats):
        file = os.open(current().site.root / "evidence" / f"{name}.{seat}", os.O_RDWR | os.O_CREAT)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            os.close(file)
    note(f"crowded {name}")
    return os.open(os.devnull, os.O_RDONLY)


@cache
def take_seat_for_life() -> int:
    return take_seat("workers", WORKERS)


@contextmanager
def witnessed(n: int, shared: str | None = None, seats: int = 1) -> Iterator[int]:
    with FIRST_JOB:
        take_seat_for_life()
    with ExitStack() as held:
        own = take_seat(f"job-{n}", 1)
        held.callback(os.close, own)
        if shared:
            held.callback(os.close, take_seat(shared, seats))
        note(f"start {n}")
        yield own
        note(f"end {n}")


def commit(n: int, seconds: float = 0, then: int | None = None) -> None:
    with current().transaction() as tx:
        tx.execute("INSERT INTO writes VALUES (?)", (n,))
        if then is not None:
            tx.enqueue("short_write", {"n": then})
        time.sleep(seconds / 10)


@job(**PATIENT)
def short(n: int) -> None:
    with witnessed(n):
        pass


@job(**PATIENT)
def short_write(n: int) -> None:
    with witnessed(n):
        commit(n)


@job(**PATIENT)
def short_last(n: int) -> None:
    """Its final transaction is the last thing that it does, and so shares a sync with others."""
    with current().transaction() as tx:  # noqa: SIM117
        with witnessed(n):
            tx.execute("INSERT INTO writes VALUES (?)", (n,))


@job(**PATIENT, concurrency_key="{account}")
def short_keyed(n: int, account: int) -> None:
    with witnessed(n, f"key-{account}"):
        pass


@job(**PATIENT)
def uneven(n: int, seconds: float) -> None:
    """Mostly short, so that a long one turns up in the middle of a batch."""
    with witnessed(n):
        time.sleep(seconds * 4 if n % 10 == 0 else 0)


@job(**PATIENT)
def long(n: int, seconds: float) -> None:
    with witnessed(n):
        time.sleep(seconds)


@job(**PATIENT)
def long_write(n: int, seconds: float) -> None:
    """Leaves time to be killed before, inside and after its final transaction."""
    with witnessed(n):
        time.sleep(seconds / 2)
        commit(n, seconds)
        time.sleep(seconds / 2)


@job(**PATIENT, concurrency_key="{account}")
def keyed(n: int, seconds: float, account: int) -> None:
    with witnessed(n, f"key-{account}"):
        time.sleep(seconds)
        commit(n)


@job(**PATIENT, queue="narrow")
def limited(n: int, seconds: float) -> None:
    with witnessed(n, "queue", LIMIT):
        time.sleep(seconds)


@job(**PATIENT)
def chain(n: int, seconds: float, then: int) -> None:
    with witnessed(n):
        commit(n, seconds, then)
        time.sleep(seconds / 2)


@job(**PATIENT)
def parent(n: int, seconds: float) -> None:
    """If its worker is killed, the child keeps the job's lock until the engine ends it."""
    with witnessed(n) as lock:
        child = subprocess.Popen(CHILD, pass_fds=[lock], start_new_session=n % 2 == 0)
        time.sleep(seconds)
        child.kill()
        child.wait()
