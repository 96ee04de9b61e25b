"""The process's event loop, run by a thread of its own for as long as jobs share the worker."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from threading import Thread, get_ident
from typing import Any

from minutely.runner import event_loop
from minutely.runner.event_loop import LOOP
from minutely.runner.flights import FLYING, Flight, calling_flight

BLOCKED_AFTER = 0.1


class SharedLoop:
    """Making one raises RuntimeError if the host refuses the thread."""

    def __init__(self) -> None:
        self._is_wanted = True
        self._asked_at = 0.0
        self._thread = Thread(target=self._run, name="minutely-loop", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        asyncio.set_event_loop(LOOP)
        while self._is_wanted:
            with suppress(SystemExit, KeyboardInterrupt):  # Raised in a task, they stop the loop as well.
                LOOP.run_forever()

    def close(self, timeout: float) -> bool:
        """False if something keeps the loop blocked."""

        def stop() -> None:
            self._is_wanted = False
            LOOP.stop()

        LOOP.call_soon_threadsafe(stop)
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def launch(
        self,
        flights: Iterable[Flight],
        run: Callable[[Flight], Coroutine[Any, Any, object]],
        land: Callable[[Flight], object],
    ) -> None:
        def begin() -> None:
            for flight in flights:
                _fly(flight, run(flight), partial(land, flight))

        if get_ident() == self._thread.ident:
            begin()
        else:
            LOOP.call_soon_threadsafe(begin, context=Context())

    def call_soon(self, call: Callable[[], object]) -> None:
        """From the loop's own thread."""
        LOOP.call_soon(call)

    def wait_for(self, flight: Flight, coroutine: Coroutine[Any, Any, object]) -> object:
        """From the thread of a plain function that has returned a coroutine."""
        ended: Future[None] = Future()
        LOOP.call_soon_threadsafe(
            _fly, flight, coroutine, lambda: ended.set_result(None), context=copy_context()
        )
        ended.result()
        assert flight.task
        try:
            return flight.task.result()
        except ExceptionGroup as group:
            raise event_loop.unwrapped(group) from group.__cause__

    def look_for_blocking(self) -> None:
        """Called regularly. The time for which one job blocks the loop is held against no other."""
        now = time.monotonic()
        if not (asked_at := self._asked_at):
            self._asked_at = now
            LOOP.call_soon_threadsafe(setattr, self, "_asked_at", 0.0)
        elif now - asked_at > BLOCKED_AFTER:
            busy = asyncio.current_task(LOOP)
            for flight in list(FLYING.values()):
                if flight.is_async and not (busy and (busy is flight.task or busy in flight.tasks)):
                    flight.held_up += now - max(asked_at, flight.start.clock, flight.held_up_at)
                    flight.held_up_at = now


def _fly(flight: Flight, coroutine: Coroutine[Any, Any, object], land: Callable[[], object]) -> None:
    """Run the job, and then cancel the tasks of the user's own that it has left."""

    def clear_up(_: object) -> None:
        if left := flight.tasks and [
            task for task in flight.tasks if event_loop.is_users(task) and task.cancel()
        ]:
            asyncio.gather(*left, return_exceptions=True).add_done_callback(lambda _: land())
        else:
            land()

    flight.is_async = True
    flight.task = asyncio.Task(coroutine, loop=LOOP)
    flight.task.add_done_callback(clear_up)
    if flight.verdict:
        flight.task.cancel()


def _new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
    task = asyncio.Task(coroutine, loop=loop, **options)
    if flight := calling_flight():
        flight.tasks.add(task)
        task.add_done_callback(flight.tasks.discard)
    return task


LOOP.set_task_factory(_new_task)
# By default a few jobs that wait in `to_thread` would hold up all the others. Threads are made only at need.
LOOP.set_default_executor(ThreadPoolExecutor(1000, "minutely-call"))
