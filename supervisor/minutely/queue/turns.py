"""At equal priority, queues take turns: the one that this host has left waiting longest goes next.

The turns are kept in a file, because a worker may live for only one job. If it is lost, so is one turn.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from minutely.site.context import Context
from minutely.state.files import TURNS
from minutely.store.lanes import Head
from minutely.system.files import overwrite_file

KEPT = 1000

_last_taken: dict[Path, str] = {}
"""A process that stays with one queue writes nothing."""


def order(site: Context) -> Callable[[list[Head]], tuple[int, int, float, int]]:
    """The key by which the levels of different queues are sorted."""
    served = {queue: place for place, queue in enumerate(_served(site))}
    _last_taken.pop(site.state, None)
    return lambda level: (-level[0].priority, served.get(level[0].queue, -1), level[0].run_at, level[0].id)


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
