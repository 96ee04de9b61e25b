"""The command's entry, and the idle gate: nearly always nothing is due, dead or changed.

The last full tick left a note of how long that holds, and of the files whose change would end it. The
database is one of them, so an idle tick does not even open it. Nothing slow may be imported here.
"""

import marshal
import os
import sys
import time

from minutely import stamps, ticks

FRESH_BEAT = 10
"""Seconds within which a supervisor in good health makes a pass."""


def main(default_site: str | None = None) -> int:
    args = sys.argv[1:]
    root = default_site or os.environ.get("TICK_SITE") or "."
    plain_tick = "_TICK_COMPLETE" not in os.environ and (not args or (len(args) == 2 and args[0] == "--site"))
    if plain_tick and is_idle(args[1] if args else root):
        return 0
    from minutely.cli.main import run

    return run(args, root)


def is_idle(root: str) -> bool:
    state, now = f"{root}/state", time.time()
    try:
        with open(f"{state}/gate", "rb") as file:
            written_for, since, until, supervised, watched = marshal.loads(file.read())
    except (OSError, ValueError, EOFError, TypeError):
        return False
    if written_for != _identity(root) or not since <= now < until or stamps.changed(watched):
        return False
    if supervised:
        from minutely.system import bell

        if not (beat_age(state) < FRESH_BEAT and bell.ring(f"{state}/supervisor.bell")):
            return False
    ticks.note(state, now)
    return True


def note(root: str, until: float, supervised: bool, watched: stamps.Stamps) -> bytes:
    """What `is_idle` reads."""
    return marshal.dumps((_identity(root), time.time(), until, supervised, watched))


def beat_age(state: str) -> float:
    """Seconds since whoever holds the supervisor's slot showed progress."""
    try:
        with open(f"{state}/beat", "rb") as file:
            return abs(time.monotonic() - float(file.read()))
    except (OSError, ValueError):
        return float("inf")


def _identity(root: str) -> tuple[str, str, bool]:
    # The note may have been copied with the site, or left by the release that a link led to before.
    return stamps.stamp(f"{root}/"), sys.prefix, "TICK_DATABASE" in os.environ
