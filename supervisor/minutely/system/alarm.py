"""Interrupting code that takes too long, where the system can."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise TimeoutError in the block after so long. It has no effect on Windows, or in a thread."""
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
    else:

        def ring(*_: object) -> None:
            raise TimeoutError(f"no answer within {seconds:g} seconds")

        handler = signal.signal(signal.SIGALRM, ring)
        timer = signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)
