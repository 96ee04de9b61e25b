"""Waiting for jobs in async code. One thread watches all that a process awaits on a site."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from threading import Lock, Thread

from minutely.queue.watching import LONGEST_SLEEP, Watcher
from minutely.site.context import Context
from minutely.store import jobs
from minutely.store.jobs import Standing
from minutely.system import bell

Awaited = dict["Future[Standing | None]", int]

_lock = Lock()
_watched: dict[tuple[int, Context], tuple[Watcher, Awaited]] = {}
"""By pid too, since no thread survives a fork."""


async def ending(site: Context, id: int, check: Callable[[], object] | None = None) -> Standing | None:
    """The job once it has ended, or None if there is no such job. `check` is called now and then."""
    future: Future[Standing | None] = Future()
    key = os.getpid(), site
    with _lock:
        if key not in _watched:
            watch = Watcher(site), Awaited()
            Thread(target=_watch, args=(site, *watch), name="minutely-await", daemon=True).start()
            _watched[key] = watch
        watcher, awaited = _watched[key]
        awaited[future] = id
        bell.ring(watcher.path)
    ended = asyncio.wrap_future(future)
    try:
        while check and not (await asyncio.wait([ended], timeout=LONGEST_SLEEP))[0]:
            check()
        return await ended
    finally:
        ended.cancel()


def _watch(site: Context, watcher: Watcher, awaited: Awaited) -> None:
    with closing(watcher):
        while True:
            with _lock:
                for future in [future for future in awaited if future.done()]:
                    del awaited[future]
                if not (pending := awaited.copy()):
                    _watched.pop((os.getpid(), site), None)
                    return
            _answer(site, pending)
            if not all(future.done() for future in pending):
                watcher.sleep()


def _answer(site: Context, pending: Awaited) -> None:
    try:
        found = {job.id: job for job in jobs.standing(site.db, [*pending.values()])}
    except Exception as error:
        for future in pending:
            if future.set_running_or_notify_cancel():
                future.set_exception(error)
        return
    for future, id in pending.items():
        if (id not in found or found[id].has_ended) and future.set_running_or_notify_cancel():
            future.set_result(found.get(id))
