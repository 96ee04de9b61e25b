"""Waiting for jobs to end. Each watcher has a bell in one folder, and whoever ends a job rings them all."""

import os
import time
from contextlib import suppress
from functools import partial

from minutely.site.context import Context
from minutely.state.files import WATCHERS
from minutely.system import bell
from minutely.system.files import private_folder

LONGEST_SLEEP = 1.0
"""Another host, or plain SQL, ends a job without ringing."""
ABANDONED_AFTER = 60


class Watcher:
    """Make it first and look at the jobs afterwards, so that no ending falls in between."""

    def __init__(self, site: Context) -> None:
        path = private_folder(site.state / WATCHERS) / os.urandom(8).hex()
        self.path = str(path)
        self._bell = bell.Bell(self.path)
        if not path.exists():
            path.touch()  # On Windows a bell has no file by which to be found.
        self._shared, self._since = site.shared, time.monotonic()

    def sleep(self, most: float = LONGEST_SLEEP) -> None:
        """Until a job may have ended."""
        if self._shared:
            most = min(most, 0.02 + (time.monotonic() - self._since) / 10)
        self._bell.wait(min(most, LONGEST_SLEEP))

    def close(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
        self._bell.close()


def tell_watchers(site: Context) -> None:
    """Call it in each transaction that may end a job."""
    site.db.after_commit(partial(_ring_all, f"{site.state}/{WATCHERS}"))


def _ring_all(folder: str) -> None:
    try:
        names = os.listdir(folder)
    except OSError:
        return
    for name in names:
        if not bell.ring(path := f"{folder}/{name}"):
            with suppress(OSError):
                if time.time() - os.stat(path).st_mtime > ABANDONED_AFTER:
                    os.unlink(path)
