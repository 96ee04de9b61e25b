"""A bell is a named pipe that its listeners hold open."""

import os
import sys

assert sys.platform != "win32"

DEAF_POLL = 0.2


def ring(path: str) -> bool:
    """Wake a listener. True if there is one."""
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:  # noqa: SIM105  (the idle gate cannot afford to import contextlib)
        os.write(pipe, b"!")
    except OSError:
        pass  # A full pipe has been rung already.
    os.close(pipe)
    return True


class Bell:
    """The listening end."""

    def __init__(self, path: str) -> None:
        self._pipe: int | None = None
        self._hears_children = False
        try:
            if not os.path.exists(path):
                os.mkfifo(path, 0o600)
        except OSError:
            pass  # Another listener was first, or the file system has no pipes and we poll.
        if os.path.exists(path):
            self._pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def hear_children(self) -> None:
        """Also wake when a child of this process ends."""
        import signal

        if self._pipe is not None:
            signal.signal(signal.SIGCHLD, lambda *_: None)
            signal.set_wakeup_fd(self._pipe, warn_on_full_buffer=False)
            self._hears_children = True

    def wait(self, seconds: float, adopted: "tuple[int, ...]" = ()) -> bool:
        """Sleep until rung, or until one of the `adopted` pids ends. False if the time ran out."""
        import select

        watched = []
        for pid in adopted:
            try:
                watched.append(os.pidfd_open(pid))
            except (AttributeError, OSError):
                seconds = min(seconds, DEAF_POLL)
        poll = select.poll()
        for descriptor in watched if self._pipe is None else [*watched, self._pipe]:
            poll.register(descriptor, select.POLLIN)
        try:
            woken = poll.poll(1000 * max(0, min(seconds, DEAF_POLL) if self._pipe is None else seconds))
            if woken and self._pipe is not None:
                os.read(self._pipe, 65536)
        except BlockingIOError:
            pass  # A process ended, or another listener took the ring.
        finally:
            for descriptor in watched:
                os.close(descriptor)
        return bool(woken)

    def close(self) -> None:
        if self._hears_children:
            import signal

            signal.set_wakeup_fd(-1)
        if self._pipe is not None:
            os.close(self._pipe)
        self._pipe, self._hears_children = None, False
