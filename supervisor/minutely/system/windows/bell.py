"""A bell is a named event. It exists only while a listener holds it, so ringing tells whether one lives."""

import _winapi
import os
import sys
import time

from minutely.system.windows import api

assert sys.platform == "win32"

DEAF_POLL = 0.2
_MOST_HANDLES = 60
"""Windows waits for up to 64, and Python adds one of its own for Ctrl-C."""
_MODIFY = 2


def ring(path: str) -> bool:
    """Wake a listener. True if there is one."""
    try:
        with api.Handle(api.kernel.OpenEventW(_MODIFY, False, _name(path))) as event:
            api.kernel.SetEvent(event)
    except OSError:
        return False
    return True


def _name(path: str) -> str:
    """The same by whichever path the folder is reached, and in every logon session."""
    folder, name = os.path.split(path)
    status = os.stat(folder)
    return f"Global\\minutely-{status.st_dev:x}-{status.st_ino:x}-{name}"


class Bell:
    """The listening end."""

    def __init__(self, path: str) -> None:
        self._event: api.Handle | None = None
        self._hears_children = False
        try:  # noqa: SIM105  (the idle gate cannot afford to import contextlib)
            self._event = api.Handle(api.kernel.CreateEventW(None, False, False, _name(path)))
        except OSError:
            pass  # Another account holds the name, and we poll.

    def hear_children(self) -> None:
        """Also wake when a child of this process ends."""
        self._hears_children = True

    def wait(self, seconds: float, adopted: "tuple[int, ...]" = ()) -> bool:
        """Sleep until rung, or until one of the `adopted` pids ends. False if the time ran out."""
        from minutely.system.windows.spawning import CHILDREN

        # A dead child would end every wait until it is buried, so each is heard once.
        children = [child for child in CHILDREN.values() if self._hears_children and not child.was_heard]
        pids = [*(child.pid for child in children), *adopted]
        watched = []
        for pid in pids[:_MOST_HANDLES]:
            try:
                watched.append(api.open_process(pid))
            except OSError:
                continue
        if len(watched) < len(pids) or self._event is None:
            seconds = min(seconds, DEAF_POLL)
        try:
            woken = _any_of([*watched, *filter(None, [self._event])], max(0, seconds))
        finally:
            for handle in watched:
                handle.close()
        for child in children:
            child.was_heard = child.poll() is not None
        return woken or any(child.was_heard for child in children)

    def close(self) -> None:
        if self._event is not None:
            self._event.close()
        self._event, self._hears_children = None, False


def _any_of(handles: "list[api.Handle]", seconds: float) -> bool:
    if not handles:
        time.sleep(seconds)
        return False
    try:
        milliseconds = int(min(seconds, 3600) * 1000 + 0.999)
        return _winapi.WaitForMultipleObjects(handles, False, milliseconds) != _winapi.WAIT_TIMEOUT
    except InterruptedError:
        return True  # By Ctrl-C, whose handler has run.
