"""A job that shares its worker, and what keeps it apart from its neighbours: its output and its children."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from threading import Lock, get_ident
from typing import TYPE_CHECKING, Any

from minutely.api.running import RunningJob
from minutely.outcomes import AttemptResult
from minutely.runner import threads
from minutely.runner.execution import Interrupted
from minutely.site.context import calling_job
from minutely.slots import logs
from minutely.slots.journal import Start, Verdict
from minutely.slots.paths import SlotPaths
from minutely.store.lanes import ReadyJob
from minutely.system.files import open_private

if TYPE_CHECKING:
    from asyncio import Task
    from subprocess import Popen

FLYING: "dict[object, Flight]" = {}
"""By their RunningJob."""

_aiming = Lock()


class Flight:
    def __init__(self, slot: SlotPaths, ready: ReadyJob, job: RunningJob, start: Start) -> None:
        self.slot, self.ready, self.job, self.start = slot, ready, job, start
        self.result = AttemptResult(job.id, job.claim, job.attempt, "returned", start.started_at)
        self.was_postponed = self.has_run = self.has_returned = self.has_printed = False
        self.is_async = self.is_dated = self.had_children = False
        self.is_retry = False
        self.verdict: Verdict | None = None
        """Why it is being ended."""
        self.judged_at = 0.0
        self.held_up_at = self.held_up = 0.0
        """For how long a neighbour has blocked the event loop under it."""
        self.task: Task[Any] | None = None
        self.tasks: set[Task[Any]] = set()
        """Those that it has started."""
        self.children: list[Popen[Any]] = []
        self._thread = 0

    @property
    def output(self) -> Path:
        return self.slot.output_of(self.job.id)

    @property
    def has_leftovers(self) -> bool:
        return self.had_children or self.job in list(threads.AT_WORK.values())

    def open_output(self) -> int:
        if not self.has_printed:
            self.output.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.has_printed = True
        return open_private(self.output, os.O_WRONLY | os.O_APPEND)

    def pass_on_output(self) -> str:
        """Move what it has printed to the worker's log, and return the end of it."""
        text = logs.output_since(self.output, 0)
        with suppress(OSError):
            os.write(1, logs.tail(self.output, 0, self.job.site.config.retention.log_size))
        for file in (self.output, self.output.with_name(f"{self.output.name}.1")):
            with suppress(OSError):
                file.unlink()
        return text

    def call_interruptibly(self, call: Callable[["Flight"], object]) -> None:
        try:
            self._thread = get_ident()
            if not self.verdict:
                call(self)
        finally:
            with _aiming:
                self._thread = 0

    def cancel_task(self) -> None:
        """From another thread. A task that is yet to be made is cancelled then, by its verdict."""
        if self.task:
            self.task.get_loop().call_soon_threadsafe(self.task.cancel)

    def interrupt_thread(self) -> bool:
        """Have Interrupted raised in its thread, as soon as that runs Python. False if it has none."""
        import ctypes

        with _aiming:
            if thread := self._thread:
                self._thread = 0
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(Interrupted)
                )
        return bool(thread)


def calling_flight() -> Flight | None:
    return FLYING.get(calling_job())


@cache
def follow_output() -> None:
    """Send what a job writes to `sys.stdout` and `sys.stderr`, and its children's output, to its own file."""
    import subprocess

    for text in (sys.__stdout__, sys.__stderr__):
        assert text
        text.buffer.write = _by_flight(text.buffer.write)  # type: ignore[method-assign]
    start = subprocess.Popen.__init__

    @wraps(start)
    def start_for_job(self: "Popen[Any]", *args: Any, **options: Any) -> None:
        if not (flight := calling_flight()):
            return start(self, *args, **options)
        with ExitStack() as stack:
            for place, name in ((4, "stdout"), (5, "stderr")):
                if len(args) <= place and options.get(name) in (None, 1, 2, sys.__stdout__, sys.__stderr__):
                    with suppress(OSError):
                        options[name] = stack.enter_context(opened(flight))
            start(self, *args, **options)
        flight.had_children = True
        flight.children = [*(child for child in flight.children if child.returncode is None), self]

    subprocess.Popen.__init__ = start_for_job  # type: ignore[method-assign]


def _by_flight(write: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def write_for_job(data: Any) -> Any:
        if not (flight := calling_flight()):
            return write(data)
        with opened(flight) as file:
            return os.write(file, data)

    return write_for_job


@contextmanager
def opened(flight: Flight) -> Iterator[int]:
    """Anew for each write, since hundreds of jobs could not each keep a descriptor."""
    file = flight.open_output()
    try:
        yield file
    finally:
        os.close(file)
