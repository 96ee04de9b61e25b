"""Interrupting code that takes too long."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise TimeoutError in the block after so long. It has no effect outside the main thread."""

    def ring(*_: object) -> None:
        raise TimeoutError(f"no answer within {seconds:g} seconds")

    with _alarm(seconds, ring) if threading.current_thread() is threading.main_thread() else nullcontext():
        yield


if sys.platform == "win32":

    @contextmanager
    def _alarm(seconds: float, ring: Callable[[], None]) -> Iterator[None]:
        """Only Ctrl-C's signal wakes a sleeper here, so a timer raises that, within this process."""
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            signal.raise_signal(signal.SIGINT)

        def handle(*_: object) -> None:
            if not expired.is_set():
                raise KeyboardInterrupt
            ring()

        handler, timer = signal.signal(signal.SIGINT, handle), threading.Timer(seconds, expire)
        timer.start()
        try:
            yield
        finally:
            try:
                timer.cancel()
                timer.join()
            finally:
                signal.signal(signal.SIGINT, handler)

else:

    @contextmanager
    def _alarm(seconds: float, ring: Callable[[], None]) -> Iterator[None]:
        handler = signal.signal(signal.SIGALRM, lambda *_: ring())
        timer = signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)
