"""What each queue's jobs do, and how its enqueues are timed. It runs in the subject's own folder."""

import os
import time
from collections.abc import Callable

PING_GAP = 0.2


def note(name: str, value: object) -> None:
    with open(name, "a", encoding="ascii") as file:
        file.write(f"{value}\n")


def small(n: int) -> None:
    """Jobs count down, so 0 is the last in the queue."""
    if n == 0:
        note("last", os.getpid())


def ping(sent: float) -> None:
    note("pings", time.monotonic() - sent)


def produce(action: str, count: str, small: Callable[[int], object], ping: Callable[[float], object]) -> None:
    """Prints the seconds that it took."""
    began = time.monotonic()
    for n in reversed(range(int(count))):
        if action == "ping":
            time.sleep(PING_GAP)
            ping(time.monotonic())
        else:
            small(n)
    print(time.monotonic() - began)
