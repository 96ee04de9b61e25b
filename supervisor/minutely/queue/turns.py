"""At equal priority, queues take turns: the one that this host has left waiting longest goes next.

The turns are kept in a file, because a worker may live for only one job. If it is lost, so is one turn.
"""

from collections.abc import Iterator
from contextlib import suppress
from heapq import merge
from itertools import chain
from pathlib import Path

from minutely.site.context import Context
from minutely.state.files import TURNS
from minutely.store.lanes import Head
from minutely.system.files import overwrite_file

KEPT = 1000
MAIL = "mail"

_last_taken: dict[Path, str] = {}
"""A process that stays with one queue writes nothing."""


def in_order(site: Context, queues: list[Iterator[list[Head]]]) -> Iterator[list[Head]]:
    """The levels of several queues, merged. Mail takes turns with the most urgent of them."""
    served = {queue: place for place, queue in enumerate(_served(site))}
    _last_taken.pop(site.state, None)
    begun = [(first, rest) for rest in queues if (first := next(rest, None))]
    highest = max((first[0].priority for first, _ in begun), default=0)

    def order(level: list[Head]) -> tuple[int, int, float, int]:
        lane = level[0]
        return (
            -(highest if lane.queue == MAIL else lane.priority),
            served.get(lane.queue, -1),
            lane.run_at,
            lane.id,
        )

    return merge(*(chain([first], rest) for first, rest in begun), key=order)


def take(site: Context, queue: str) -> None:
    """Send a queue to the back."""
    if _last_taken.get(site.state) != queue:
        _last_taken[site.state], served = queue, _served(site)
        if served[-1:] != [queue]:
            names = [*(other for other in served[-KEPT:] if other != queue), queue]
            with suppress(OSError):
                overwrite_file(site.state / TURNS, "".join(f"{name}\0" for name in names).encode())


def _served(site: Context) -> list[str]:
    try:
        with open(f"{site.state}/{TURNS}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace").split("\0")[:-1]
    except OSError:
        return []
