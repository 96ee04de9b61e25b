"""The jobs of the fault run. Each notes its start and its end in a ledger, on a disk that never fills."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from minutely import current, job

ATTEMPTS = 3
OPTIONS = {"attempts": ATTEMPTS, "backoff": 0.5, "timeout": "20s"}
NAMES = ["sleeps", "commits", "saves", "forks", "blames_the_host"]


@contextmanager
def witnessed(n: int, seconds: float) -> Iterator[None]:
    def note(word: str) -> None:
        with open(current().site.root / "ledger", "ab", buffering=0) as ledger:
            ledger.write(f"{word} {n} {current().attempt} {time.monotonic()}\n".encode())

    note("start")
    time.sleep(seconds)
    yield
    note("end")


@job(**OPTIONS, concurrency_key="{account}")
def sleeps(n: int, seconds: float, account: str = "") -> None:
    with witnessed(n, seconds):
        pass


@job(**OPTIONS)
def commits(n: int, seconds: float, account: str = "") -> None:
    with witnessed(n, seconds), current().transaction() as tx:
        tx.execute("INSERT INTO writes VALUES (?)", (n,))


@job(**OPTIONS)
def saves(n: int, seconds: float, account: str = "") -> None:
    with witnessed(n, seconds):
        (current().site.root / "state" / f"saved-{n}").write_bytes(os.urandom(20_000))


@job(**OPTIONS)
def forks(n: int, seconds: float, account: str = "") -> None:
    with witnessed(n, seconds):
        subprocess.run(["true"], check=True)


@job(**OPTIONS)
def blames_the_host(n: int, seconds: float, account: str = "") -> None:
    """Its first attempt meets a full disk that is not the site's, which earns no free rerun."""
    with witnessed(n, seconds):
        if current().attempt == 1:
            Path("/dev/full").write_bytes(b"report")
