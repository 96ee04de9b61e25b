"""What each queue's jobs do, and how its enqueues are timed. It runs in the subject's own folder."""

import os
import time
from collections.abc import Callable
from functools import cache

PING_GAP = 0.2


def note(name: str, value: object) -> None:
    with open(name, "a", encoding="ascii") as file:
        file.write(f"{value}\n")


def small(n: int) -> None:
    """Jobs count down, so 0 is the last in the queue."""
    if n == 0:
        note("last", os.getpid())


def nap(ms: int) -> None:
    time.sleep(ms / 1000)
    end_nap()


def end_nap() -> None:
    os.write(_naps(), b"%f\n" % time.monotonic())


@cache
def _naps() -> int:
    return os.open("naps", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def ping(sent: float) -> None:
    note("pings", time.monotonic() - sent)


def echo(n: int) -> int:
    return n


def round_trips(count: str, call: Callable[[int], object]) -> None:
    """Prints the median seconds from an enqueue to its result."""
    took = []
    for n in range(int(count)):
        time.sleep(PING_GAP)
        began = time.monotonic()
        assert call(n) == n
        took.append(time.monotonic() - began)
    print(sorted(took)[len(took) // 2])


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
