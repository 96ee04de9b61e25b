"""Putting back what a job has changed in its process."""

import _locale
import _signal  # type: ignore[import-not-found]  # `signal` wraps each answer in an enum, which is slow.
import _socket
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

_STREAMS = ("stdin", "stdout", "stderr")
_SIGNALS = sorted(map(int, _signal.valid_signals()))
_USUAL_SIGNALS = [
    getattr(_signal, name)
    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGALRM", "SIGCHLD", "SIGPIPE", "SIGUSR1")
    if hasattr(_signal, name)
]

_Aspect = tuple[Callable[[], Any], Callable[[Any], object]]
"""How to read something, and how to set it."""


class ProcessState:
    """The process as it is now. With `more`, other aspects are put back as well."""

    def __init__(self, *more: _Aspect) -> None:
        self.is_spoilt = False
        """Whether something could not be put back."""
        self._variables: dict[Any, Any] = vars(os.environ)["_data"]
        self._saved_variables = dict(self._variables)
        self._saved_environment = dict(os.environ)
        self._saved = [(read, write, read()) for read, write in (*_aspects(), *more)]
        self._own = len(self._saved) - len(more)
        self._umask = _umask()
        self._glanced = _glance()

    def keep_variable(self, name: bytes, value: bytes) -> None:
        """Count a variable that is being set as having been there from the start."""
        self._saved_variables[name] = value
        self._saved_environment[os.fsdecode(name)] = os.fsdecode(value)

    def notice_variable(self, name: bytes, value: bytes) -> None:
        """Have `os.environ` show a variable that `os.putenv` sets behind its back, so that it is put back."""
        self._variables[name] = value

    def has_changed(self) -> bool:
        """By a look at what jobs commonly change, which itself changes nothing."""
        try:
            return self._variables != self._saved_variables or _glance() != self._glanced
        except OSError:  # Its folder has been removed.
            return True

    def differs(self) -> bool:
        """By a look at all that can be read without changing it, but for the `more`."""
        return self.has_changed() or any(read() != saved for read, _, saved in self._saved[: self._own])

    def restore_quickly(self) -> None:
        """It takes about a microsecond."""
        os.umask(self._umask)
        if self.has_changed():
            self.restore()

    def restore(self) -> bool:
        """True if anything had changed."""
        os.umask(self._umask)
        if changed := self._variables != self._saved_variables:
            _set_environment(self._saved_environment)
        for read, write, saved in self._saved:
            try:
                if read() == saved:
                    continue
            except (OSError, ValueError):
                pass
            changed = True
            try:
                write(saved)
            except (OSError, ValueError):
                self.is_spoilt = True
        return changed


def _glance() -> tuple[object, ...]:
    handlers = map(_signal.getsignal, _USUAL_SIGNALS)
    return os.getcwd(), sys.stdin, sys.stdout, sys.stderr, getattr(sys.stdout, "encoding", None), *handlers


def _aspects() -> list[_Aspect]:
    aspects: list[_Aspect] = [
        (os.getcwd, os.chdir),
        (lambda: (sys.stdin, sys.stdout, sys.stderr), _set_streams),
        (lambda: list(map(_signal.getsignal, _SIGNALS)), _set_handlers),
        (sys.getrecursionlimit, sys.setrecursionlimit),
        (_socket.getdefaulttimeout, _socket.setdefaulttimeout),
        (partial(_locale.setlocale, _locale.LC_ALL), partial(_locale.setlocale, _locale.LC_ALL)),
    ]
    if sys.platform != "win32":
        import resource

        timer, priority = _signal.ITIMER_REAL, (os.PRIO_PROCESS, 0)
        mask = _signal.pthread_sigmask
        aspects += [
            (lambda: _signal.getitimer(timer)[0] > 0, lambda was_set: was_set or _signal.setitimer(timer, 0)),
            (partial(mask, _signal.SIG_BLOCK, ()), partial(mask, _signal.SIG_SETMASK)),
            (lambda: time.tzname, lambda _: time.tzset()),
            (partial(os.getpriority, *priority), partial(os.setpriority, *priority)),
        ]
        for name in ("AS", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC"):
            limit = getattr(resource, f"RLIMIT_{name}")
            aspects.append((partial(resource.getrlimit, limit), partial(resource.setrlimit, limit)))
    return aspects


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _set_environment(saved: dict[str, str]) -> None:
    if os.environ.get("TMPDIR") != saved.get("TMPDIR") and "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["tempdir"] = None
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved)


def _set_streams(saved: tuple[object, ...]) -> None:
    for name, stream in zip(_STREAMS, saved, strict=True):
        with suppress(Exception):  # It may be anything.
            getattr(sys, name).flush()
        setattr(sys, name, stream)


def _set_handlers(saved: list[object]) -> None:
    for number, handler in zip(_SIGNALS, saved, strict=True):
        if handler is not None and _signal.getsignal(number) != handler:
            _signal.signal(number, handler)
