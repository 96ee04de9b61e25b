"""The standard streams of a worker, whose output goes to a log file that no job may close or wipe."""

import io
import os
import sys
from contextlib import suppress
from threading import RLock
from typing import Any

RELAY_TIMEOUT = 0.25
"""How long the end of a job waits for children that it has left to stop writing."""

_BY_NAME = {"/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2", "/proc/self/fd/1", "/proc/self/fd/2"}
_STARTING = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.exec"}
EVENTS = {"open", *_STARTING}
"""The audit events that `Streams.hear` needs."""


class _File(io.FileIO):
    def close(self) -> None:
        """A wrapper that a job puts around it would close it when collected, perhaps in a later job."""


class _Reader(io.BufferedReader):
    def close(self) -> None:
        """Python's `exit()` closes the standard input."""


class _Text(io.TextIOWrapper):
    def detach(self) -> Any:
        return self.buffer


class Streams:
    """Takes over the process's streams, before any user's code has seen them."""

    def __init__(self) -> None:
        self._copies = [os.dup(number) for number in range(3)]
        self._texts = []
        for number, name in enumerate(("stdin", "stdout", "stderr")):
            file = _File(number, "w" if number else "r", closefd=False)
            file.name = f"<{name}>"
            buffer: Any = file if number else _Reader(file)
            self._texts.append(_Text(buffer, "utf-8", "backslashreplace", write_through=True))
            setattr(sys, name, self._texts[-1])
            setattr(sys, f"__{name}__", self._texts[-1])
        self.diverted: list[int] = []
        """The descriptors that lead to the relay for now."""
        self._diverting = RLock()
        self._relay_ended = -1
        self._relays: list[int] = []

    def describe(self) -> object:
        return [(os.fstat(text.fileno()).st_ino, text.encoding, text.errors) for text in self._texts]

    def reset(self, _: object = None) -> None:
        for number, (copy, text) in enumerate(zip(self._copies, self._texts, strict=True)):
            os.dup2(copy, number)
            if number:
                text.reconfigure(encoding="utf-8", errors="backslashreplace", write_through=True)

    def hear(self, event: str, args: tuple[Any, ...]) -> None:
        """On Linux, `> /dev/stderr` opens the log anew and empties it. So whoever may do that gets a pipe."""
        if event != "open" or (isinstance(args[0], str | os.PathLike) and str(args[0]) in _BY_NAME):
            # At the limit of processes, the job's own child matters more.
            with self._diverting, suppress(OSError):
                self._divert()

    def _divert(self) -> None:
        """A process copies the pipe to the log, since a thread would lose the last words of a crash."""
        if sys.platform == "linux" and not self.diverted:
            import signal

            log = self._copies[1]
            self.diverted = [number for number in (1, 2) if os.path.sameopenfile(number, log)]
            if not self.diverted:
                return
            (source, sink), (ended, alive) = os.pipe(), os.pipe()
            moves = [(os.POSIX_SPAWN_DUP2, old, new) for new, old in enumerate((source, log, alive))]
            try:
                deaf = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)  # It ends with its last writer.
                self._relays.append(os.posix_spawnp("cat", ["cat"], {}, file_actions=moves, setsigmask=deaf))
                self._relay_ended = os.dup(ended)
                for number in self.diverted:
                    os.dup2(sink, number)
            except OSError:
                self.diverted = []
            finally:
                for descriptor in (source, sink, ended, alive):
                    os.close(descriptor)

    def end_diversion(self) -> None:
        """Write to the log again, once all that went through the pipe has arrived."""
        if sys.platform == "linux":
            import select

            for number in self.diverted:
                os.dup2(self._copies[number], number)
            waiting = select.poll()
            waiting.register(self._relay_ended)
            has_ended = bool(waiting.poll(RELAY_TIMEOUT * 1000))
            os.close(self._relay_ended)
            self.diverted = []
            for pid in list(self._relays):
                with suppress(ChildProcessError):
                    if not os.waitpid(pid, 0 if has_ended and pid == self._relays[-1] else os.WNOHANG)[0]:
                        continue
                self._relays.remove(pid)
