"""Keeping what one job does to its process from reaching the next."""

import os
import sys
from types import FrameType
from typing import Any

from minutely.system import streams
from minutely.system.process_state import ProcessState

HURRIED = 128
"""In a batch this large, a full look after each job would take about as long as the job."""


class Isolation:
    """In a process that is not its `own`, such as a test's, the streams stay as they are."""

    def __init__(self, root: str, own: bool) -> None:
        self._root = root
        self._streams = streams.Streams() if own else None
        self._state: ProcessState | None = None
        self._is_hurried = False
        if self._streams:
            self._listen(self._streams)

    @property
    def is_spoilt(self) -> bool:
        return self._state is not None and self._state.is_spoilt

    @property
    def is_disturbed(self) -> bool:
        """For while jobs are running, when nothing can be put back."""
        return self._state is not None and self._state.differs()

    @property
    def seems_disturbed(self) -> bool:
        """The same, by the quick look."""
        return self._state is not None and self._state.has_changed()

    def begin(self, jobs: int) -> None:
        """Before a batch of so many."""
        self._is_hurried = jobs >= HURRIED
        if self._state is None:
            self.adopt()

    def adopt(self) -> None:
        """Take the process as it is now, with all that the site's modules have set up, as the one to keep."""
        os.chdir(self._root)
        ours = self._streams
        if ours and ours.diverted:
            ours.end_diversion()
        self._state = ProcessState((ours.describe, ours.reset)) if ours else ProcessState()

    def after_job(self) -> None:
        assert self._state
        if self._streams and self._streams.diverted:
            self._streams.end_diversion()
        if self._is_hurried:
            self._state.restore_quickly()
        else:
            self._state.restore()

    def after_batch(self) -> bool:
        """True if one of its jobs had left something that the quick look after each job does not see."""
        assert self._state
        return self._is_hurried and self._state.restore()

    def _listen(self, ours: streams.Streams) -> None:
        events = {*streams.EVENTS, *(["os.putenv"] if os.name == "posix" else [])}

        def hear(event: str, args: tuple[Any, ...]) -> None:
            if event not in events:
                return
            if event != "os.putenv":
                ours.hear(event, args)
            elif self._state and _is_importing(sys._getframe()):
                self._state.keep_variable(*args)  # A module is imported once, and counts on it from then on.
            elif self._state:
                self._state.notice_variable(*args)

        sys.addaudithook(hear)


def _is_importing(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") != "importlib._bootstrap":
        frame = frame.f_back
    return frame is not None
