"""Letting the threads that a job starts know whose they are, as tasks do by themselves."""

import sys
from collections.abc import Callable
from functools import cache
from threading import Thread, get_ident
from typing import Any

from minutely.site.context import CALLING_JOB, THREADS_JOB, Claim, calling_job

AT_WORK: dict[int, Claim | None] = {}
"""For whom each thread of a pool is working now."""


@cache
def follow_jobs() -> None:
    start = Thread.start

    def start_for_job(self: Thread) -> None:
        setattr(self, THREADS_JOB, calling_job())
        if "concurrent.futures.thread" in sys.modules:  # It is slow to import, and a pool starts a thread.
            _follow_into_pools()
        start(self)

    Thread.start = start_for_job  # type: ignore[method-assign]


@cache
def _follow_into_pools() -> None:
    """A pool's threads outlive the job that started them, and then work for whichever job submits."""
    pool = sys.modules["concurrent.futures.thread"].ThreadPoolExecutor
    submit = pool.submit
    pool.submit = lambda self, call, /, *args, **kwargs: submit(
        self, _call_as, calling_job(), call, args, kwargs
    )


def _call_as(
    job: Claim | None, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    token = CALLING_JOB.set(job)
    AT_WORK[get_ident()] = job
    try:
        return call(*args, **kwargs)
    finally:
        AT_WORK.pop(get_ident(), None)
        CALLING_JOB.reset(token)
