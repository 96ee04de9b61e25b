"""Being asked to end."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

ENDED_BY_CTRL_C = 0xC000013A
"""The exit code that Windows gives a process that does not handle it."""

# The only request that Windows can send to any console program is Ctrl-C.
_REQUEST = signal.SIGINT if sys.platform == "win32" else signal.SIGTERM
_ours: list[object] = []


def hear_request_to_end(handler: Callable[..., None]) -> None:
    """Have `handler` called on TERM, or on Windows on Ctrl-C. For a detached process."""
    signal.signal(_REQUEST, handler)
    _keep_from_forks(handler)


@contextmanager
def hearing_request_to_end(handler: Callable[..., None]) -> Iterator[None]:
    """Have `handler` called on TERM in this block. For a terminal, where Ctrl-C keeps its meaning."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, handler) if in_main_thread else None
    _keep_from_forks(handler)
    try:
        yield
    finally:
        _ours.remove(handler)
        if before is not None:
            signal.signal(signal.SIGTERM, before)


def _keep_from_forks(handler: Callable[..., None]) -> None:
    _ours.append(handler)
    _watch_forks()


@cache
def _watch_forks() -> None:
    """TERM ends a forked child as it would a script's. It is held back until then, or it would be lost."""
    if sys.platform != "win32":
        thread = threading.local()

        def hold() -> None:
            thread.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

        def let_through() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, thread.mask)

        def in_child() -> None:
            if signal.getsignal(signal.SIGTERM) in _ours:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            let_through()

        os.register_at_fork(before=hold, after_in_parent=let_through, after_in_child=in_child)


def let_children_hear() -> None:
    """Keep children from inheriting that we were started with signals ignored, as under nohup."""
    if sys.platform != "win32":
        stop_signals = {
            signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2")
        }
        for number in stop_signals:
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {*stop_signals, signal.SIGCHLD})


def hears_requests() -> bool:
    return _is_handled(_REQUEST) or _is_handled(signal.SIGTERM)


def request_own_end() -> None:
    """Ask this process to end, from any thread. It must be one that `hears_requests`."""
    if sys.platform == "win32":
        signal.raise_signal(_REQUEST if _is_handled(_REQUEST) else signal.SIGTERM)  # os.kill would kill.
    else:
        os.kill(os.getpid(), _REQUEST)


def _is_handled(number: int) -> bool:
    handler = signal.getsignal(number)
    return callable(handler) and handler is not signal.default_int_handler


def end_as_requested() -> None:
    """Exit so that the parent sees an end from outside, and no fault."""
    if sys.platform == "win32":
        os._exit(ENDED_BY_CTRL_C - 2**32)
    else:
        signal.signal(_REQUEST, signal.SIG_DFL)
        signal.raise_signal(_REQUEST)
