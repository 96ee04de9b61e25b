"""Leaving the note that lets the next ticks pass the idle gate."""

import os
import time
from contextlib import suppress

from minutely.queue import dispatching
from minutely.site.context import Context
from minutely.slots.slot import Slots
from minutely.state import idle, stamps
from minutely.state.files import CLOCK, GATE, PASS_PROBLEMS, PLAN, STOPPED
from minutely.store.db.database import lock_timeout
from minutely.store.db.sqlite import damage_mark
from minutely.supervision import reconciler, retention
from minutely.system.files import DATES_EVERY_WRITE, TIME_GRAIN, remove_file, replace_file
from minutely.times import HOUR


def settled_stamps(site: Context) -> stamps.Stamps | None:
    """Remove the note, and take stamps that any later write will change, if they can be had."""
    remove_file(site.state / GATE)
    with suppress(Exception):  # The look at the site's health tells it.
        db = site.db
        if site.frozen_at is not None or db.shared or dispatching.has_work(site):
            return None
        db.close()  # The last connection to close checkpoints, which changes the files.
        own = (str(site.state / name) for name in (STOPPED, PASS_PROBLEMS, PLAN, CLOCK))
        paths = [db.name, f"{db.name}-wal", str(damage_mark(db.name)), *own]
        time.sleep(min(TIME_GRAIN + 0.005, max(0, _settling(paths))))
        # With the write lock, so that no commit is half-way between written and visible.
        with lock_timeout(0.05), db.transaction():
            if _settling(paths) <= 0:
                return stamps.take(paths) | site.plan.watched
    return None


def _settling(paths: list[str]) -> float:
    """How long until a write is sure to get a later time than these files have. Some disks count seconds."""
    left = 0.0
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            if status.st_size and path.endswith("-wal") and not DATES_EVERY_WRITE:
                return float("inf")  # Some program has the database open.
            grain = TIME_GRAIN if status.st_mtime_ns % 10**9 else 2.1
            left = max(left, status.st_mtime + grain - time.time() if status.st_size else 0)
    return left


def leave(site: Context, watched: stamps.Stamps, chores_due: float) -> None:
    """Write until when nothing is due, and whether a supervisor must be alive meanwhile."""
    until = [chores_due, site.time() + min(HOUR, site.plan.trusted_for)]
    supervised = any(slot.read() for slot in Slots(site).recorded())
    if not site.stopped:
        if dispatching.has_work(site):
            return
        due = reconciler.next_due(site)
        until.append(retention.due_at(site))
        if due is not None:
            until.append(reconciler.watch_from(site, due))
        supervised = supervised or bool(site.config.workers.min or reconciler.wanted_services(site))
    replace_file(site.state / GATE, idle.note(str(site.root), min(until), supervised, watched))
