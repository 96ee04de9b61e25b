"""Keeping a service from wiping its log.

On Linux, `> /dev/stderr` opens the file anew and empties it. So there a service writes to a named pipe, which
`cat` copies to the log. The service has the pipe open for reading too: if `cat` dies, as on a full disk, the
service gets no SIGPIPE, and its output waits in the pipe until a supervisor has started another.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from minutely.system.files import open_private, remove_file
from minutely.system.spawning import disown, host_environment

RETRY_SECONDS = 1
LAST_WORDS_TIMEOUT = 0.25


class Relay:
    """The way from a slot's pipe to its log. Its `cat` locks the pipe, and ends with the last writer."""

    def __init__(self, pipe: Path, log: Path) -> None:
        self._pipe, self._log = pipe, log
        self._cat: subprocess.Popen[bytes] | None = None
        self._started_at = 0.0

    @contextmanager
    def opened(self) -> Iterator[Path]:
        """What a service that starts in this block is to write to: the pipe or, for want of one, the log."""
        with ExitStack() as stack:
            output = self._log
            if sys.platform == "linux":
                self.close()
                try:
                    os.mkfifo(self._pipe, 0o600)
                    stack.callback(os.close, os.open(self._pipe, os.O_RDWR))  # Or `cat` would end at once.
                    self._start_cat()
                    output = self._pipe
                except OSError:  # The disk has no pipes, or the host has no `cat`.
                    remove_file(self._pipe)
            yield output

    def mend(self) -> bool:
        """Replace a `cat` that has died. False if that has to be tried again in a moment."""
        status = self._cat.poll() if self._cat else 1
        if status in (None, 0) or not self._pipe.exists():  # With 0, the service has closed its output.
            return True
        if time.monotonic() - self._started_at < RETRY_SECONDS:
            return False
        with suppress(OSError):
            self._start_cat()
            return True
        return False

    def _start_cat(self) -> None:
        """Unless one is at work, such as an earlier supervisor's."""
        if sys.platform != "linux":
            return
        import fcntl

        with open(os.open(self._pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as source:
            try:
                fcntl.flock(source, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            os.set_blocking(source.fileno(), True)
            self._started_at = time.monotonic()
            with open(open_private(self._log, os.O_WRONLY | os.O_APPEND), "wb") as log:
                self._cat = subprocess.Popen(
                    ["cat"],
                    stdin=source,
                    stdout=log,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env=host_environment(),
                    start_new_session=True,
                )

    def close(self) -> None:
        """Once the service is gone: let its last words reach the log, and remove the pipe."""
        cat, self._cat = self._cat, None
        if cat:
            try:
                cat.wait(LAST_WORDS_TIMEOUT)
            except subprocess.TimeoutExpired:
                disown(cat)  # It stays for a writer that has escaped us.
        remove_file(self._pipe)
