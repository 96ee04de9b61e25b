"""The one event loop of a process's life, to which a module's async clients and pools become bound."""

import asyncio
import atexit
import os
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any

from minutely.site import loading
from minutely.site.declarations import Fail, Snooze

LOOP = asyncio.new_event_loop()
_pid = os.getpid()
_job: "asyncio.Task[object] | None" = None


def run(coroutine: Coroutine[Any, Any, object]) -> object:
    """Run a job, and then cancel the tasks of the user's own that it has left.

    A library's tasks stay, since a connection pool needs them for the next job.
    """
    global _job
    asyncio.set_event_loop(LOOP)
    _job = job = LOOP.create_task(coroutine)
    try:
        return LOOP.run_until_complete(job)
    except ExceptionGroup as group:
        raise unwrapped(group) from group.__cause__
    finally:
        _job = None
        try:
            _cancel(task for task in asyncio.all_tasks(LOOP) if task is job or is_users(task))
        finally:
            asyncio.set_event_loop(None)  # Or a plain job could get hold of it, and close it.


def unwrapped(group: ExceptionGroup[Exception]) -> Exception:
    """A TaskGroup wraps the Fail or Snooze of its tasks. A Fail counts for more."""
    if group.split((Fail, Snooze))[1]:
        return group
    first: Exception = group.subgroup(Fail) or group
    while isinstance(first, ExceptionGroup):
        first = first.exceptions[0]
    return first


def interrupt() -> bool:
    """From a signal's handler: cancel the job. False if only an exception can end the code that runs now."""
    job, busy = _job, asyncio.current_task(LOOP)
    if job and busy:
        busy.add_done_callback(lambda _: job.cancel())  # Any sooner would cut its `finally` short.
    elif job:
        LOOP.call_soon_threadsafe(job.cancel)
    return job is not None and busy is None


def is_users(task: "asyncio.Task[Any]") -> bool:
    code = getattr(task.get_coro(), "cr_code", None)
    return code is not None and loading.is_users(code.co_filename)


def _cancel(tasks: "Iterable[asyncio.Task[Any]]", timeout: float | None = None) -> None:
    if cancelled := [task for task in tasks if task.cancel()]:
        LOOP.run_until_complete(asyncio.wait(cancelled, timeout=timeout))


@atexit.register
def _close() -> None:
    if os.getpid() == _pid:
        with suppress(RuntimeError):
            _cancel(asyncio.all_tasks(LOOP), timeout=1)
            LOOP.run_until_complete(LOOP.shutdown_asyncgens())
        LOOP.close()
