"""The idle gate: nearly always nothing is due, dead or changed, and a tick can end at once.

The last full tick left a note of how long that holds, and of the files whose change would end it. The
database is one of them, so an idle tick does not even open it.
"""

import marshal
import os
import sys
import time

from minutely.state import stamps, ticks
from minutely.state.files import BEAT, GATE, SUPERVISOR_BELL

FRESH_BEAT = 10
"""Seconds within which a supervisor in good health makes a pass."""


def is_idle(root: str) -> bool:
    """Whether the note still holds. If so, this counts as the site's tick."""
    state, now = f"{root}/state", time.time()
    try:
        with open(f"{state}/{GATE}", "rb") as file:
            written_for, since, until, supervised, watched = marshal.loads(file.read())
    except (OSError, ValueError, EOFError, TypeError):
        return False
    if written_for != _identity(root) or not since <= now < until or stamps.changed(watched):
        return False
    if supervised:
        from minutely.system import bell

        if not (beat_age(state) < FRESH_BEAT and bell.ring(f"{state}/{SUPERVISOR_BELL}")):
            return False
    ticks.note(state, now)
    return True


def note(root: str, until: float, supervised: bool, watched: stamps.Stamps) -> bytes:
    """What `is_idle` reads."""
    return marshal.dumps((_identity(root), time.time(), until, supervised, watched))


def beat_age(state: "str | os.PathLike[str]") -> float:
    """Seconds since whoever holds the supervisor's slot showed progress."""
    try:
        with open(f"{state}/{BEAT}", "rb") as file:
            return abs(time.monotonic() - float(file.read()))
    except (OSError, ValueError):
        return float("inf")


def _identity(root: str) -> tuple[str, str, bool, bytes | float]:
    # The note may have been copied with the site, or left by the release that a link led to before.
    return stamps.stamp(f"{root}/"), sys.prefix, "TICK_DATABASE" in os.environ, _boot()


def _boot() -> bytes | float:
    """Differs after a reboot, which `@reboot` waits for. Differing needlessly costs one full tick."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb", buffering=0) as file:
            return file.read(64)
    except OSError:
        return (time.time() - time.monotonic()) // 10
