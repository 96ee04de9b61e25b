"""Putting questions to the triggers in Python. They run in a process apart: see runner/answering.py."""

import os
import threading
import time
import weakref
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from queue import Empty, SimpleQueue
from subprocess import Popen
from typing import Any, NamedTuple

import msgspec

from minutely.config.base import plain
from minutely.config.environment import child_environment
from minutely.errors import MinutelyError, Unavailable
from minutely.site.context import Context
from minutely.site.plan import IMPORT_TIMEOUT
from minutely.system.spawning import describe_exit, python_command, start_aside

ANSWER_TIMEOUT = 5.0
MOST_SECONDS = 30
"""That a trigger's own code may take over all the questions of one pass or command."""
KEPT_SECONDS = 65
"""For so long the process waits for another question, so that a frequent trigger costs no imports."""


class Opened(NamedTuple):
    """A trigger's wrappers that the engine must see into, and the words for what they wrap."""

    words: str
    delay: float
    jitter: float
    between: tuple[str | None, str | None] | None


class Asker:
    """Starts the process when it is needed, and again after a trigger has ended or stalled it."""

    def __init__(self, site: Context) -> None:
        self.plan, self._root = site.plan, site.root
        self._mutex, self._pid = threading.Lock(), os.getpid()
        self._process: _Process | None = None
        self._used_at = 0.0
        self._refusal: str | None = None

    @staticmethod
    def of(site: Context) -> "Asker":
        """The site's own, made anew after an edit or a fork."""
        asker = site.kept.get(Asker)
        if not (isinstance(asker, Asker) and asker.plan is site.plan and asker._pid == os.getpid()):
            asker = site.kept[Asker] = Asker(site)
        return asker

    def ask(self, *question: object) -> tuple[Any, float]:
        """The answer, and the seconds that it took the trigger."""
        with self._mutex:
            idle = time.monotonic() - self._used_at
            if self._refusal and idle < ANSWER_TIMEOUT:  # The other triggers need not wait to learn the same.
                raise MinutelyError(self._refusal)
            try:
                if not (self._process and self._process.is_alive and idle < KEPT_SECONDS):
                    self._start()
                assert self._process
                answer, error, seconds = self._process.exchange(question, ANSWER_TIMEOUT)
            finally:
                self._used_at = time.monotonic()
        if error is not None:
            raise MinutelyError(error)
        return answer, seconds

    def _start(self) -> None:
        self._refusal, self._process = None, _Process(self._root, self.plan.config.pass_env)
        try:
            self._process.exchange(plain(self.plan), 2 * IMPORT_TIMEOUT)
        except MinutelyError as error:
            self._refusal = f"while the job modules were imported, {error}"
            raise MinutelyError(self._refusal) from None

    def close(self) -> None:
        if self._process and self._pid == os.getpid():
            with self._mutex:
                self._process.end()


class _Process:
    """The answering process, with a thread that reads its answers so that waiting for one can time out."""

    def __init__(self, root: Path, passed: list[str]) -> None:
        command = python_command("minutely.runner.answering", str(root))
        try:
            self._child = start_aside(command, child_environment(root, passed))
        except OSError as error:
            raise Unavailable(f"no process can be started to ask it: {error.strerror}") from None
        self.end = weakref.finalize(self, _end, self._child, os.getpid())
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=_listen, args=(self._child, self._lines), daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self.end.alive and self._child.poll() is None

    def exchange(self, message: object, timeout: float) -> Any:
        assert self._child.stdin
        try:
            with suppress(OSError, ValueError):  # If it has ended, the listener says so.
                self._child.stdin.write(msgspec.json.encode(message) + b"\n")
                self._child.stdin.flush()
            if line := self._lines.get(timeout=timeout):
                return msgspec.json.decode(line)
            if not self.end.alive:
                raise SystemExit  # This program is exiting, which is no fault of the trigger's.
            raise MinutelyError(f"the process that asked it {describe_exit(self._child.returncode)}")
        except BaseException as error:
            self.end()
            if isinstance(error, Empty):
                raise MinutelyError(f"there was no answer within {timeout:g} seconds") from None
            raise


def _listen(child: "Popen[bytes]", lines: "SimpleQueue[bytes]") -> None:
    assert child.stdout
    with child.stdout:
        for line in child.stdout:
            lines.put(line)
    child.wait()
    lines.put(b"")


def _end(child: "Popen[bytes]", parent: int) -> None:
    if os.getpid() == parent and child.stdin:
        child.kill()
        child.wait()
        with suppress(OSError):
            child.stdin.close()


class Remote:
    """Stands for a trigger in Python, as its function of the site makes it now."""

    def __init__(self, site: Context, name: str, filtered: bool = True) -> None:
        self._site, self._name, self._filtered = site, name, filtered
        self._asker = Asker.of(site)
        self._answers: dict[tuple[str, float], Any] = {}
        self._seconds = 0.0

    def open(self) -> Opened:
        return Opened(*self._ask("open"))

    def next_after(self, instant: datetime) -> datetime | None:
        found, label = self._ask("next_after", instant.timestamp())
        if label is not None:
            self._answers["label", found] = label
        return None if found is None else datetime.fromtimestamp(found, instant.tzinfo)

    def describe(self) -> str:
        return self.open().words

    def label(self, instant: datetime) -> str:
        return str(self._ask("label", instant.timestamp()))

    def excuse(self, instant: datetime) -> str | None:
        return str(self._ask("excuse", instant.timestamp()) or "") or None

    def unfiltered(self) -> "Remote":
        return Remote(self._site, self._name, filtered=False)

    def _ask(self, method: str, instant: float = 0) -> Any:
        if (method, instant) not in self._answers:
            if self._seconds > MOST_SECONDS:
                raise MinutelyError(f"its answers took over {MOST_SECONDS} seconds in all")
            question = (self._name, self._filtered, self._site.frozen_at, method, instant)
            self._answers[method, instant], seconds = self._asker.ask(*question)
            self._seconds += seconds
        return self._answers[method, instant]
