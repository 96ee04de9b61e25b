"""Retention, in bounded steps. It never touches waiting work, cursors, locks, apps' tables or reports."""

import os
import time
from contextlib import suppress
from pathlib import Path

from minutely.mail import outage
from minutely.site.cluster import cluster
from minutely.site.context import Context
from minutely.slots import logs
from minutely.slots.paths import SlotPaths
from minutely.state import ticks
from minutely.state.files import LOGS, TICKS, TIDIED
from minutely.store import events, jobs, mails
from minutely.system import identity
from minutely.system.files import replace_file
from minutely.times import HOUR

EVERY = HOUR
STEP = 2000


def due_at(site: Context) -> float:
    """When `tidy` is next to run."""
    try:
        last = float((site.state / TIDIED).read_bytes())
    except (OSError, ValueError):
        return 0
    return last + EVERY if last <= site.time() else 0


def tidy(site: Context) -> tuple[int, bool]:
    """One step. How many rows it removed, and whether it is done for now."""
    db, now, keep = site.db, site.time(), site.config.retention
    removed = [
        jobs.prune(db, now - keep.jobs, STEP),
        events.prune(db, now - keep.events, STEP),
        mails.prune(db, now - keep.jobs, STEP // 10) * 10,
    ]
    if max(removed) < STEP:
        outage.forget_if_idle(site)
        cluster(site).prune()
        remove_abandoned_files(site, older_than=HOUR)
        _tidy_logs(site)
        if history := ticks.history(site.state).times:
            replace_file(site.state / TICKS, b"".join(b"%.3f\n" % tick for tick in history))
        replace_file(site.state / TIDIED, repr(now).encode())
    return removed[0], max(removed) < STEP


def _tidy_logs(site: Context) -> None:
    keep = site.config.retention
    for log in (site.state / LOGS).glob("*.log*"):
        in_use = SlotPaths(site.state, log.stem).record_file.exists()
        if not in_use and log.stat().st_mtime < time.time() - keep.events:
            log.unlink(missing_ok=True)
    # The supervisor's grows with every firing, so it is also turned over, twice in each retention period.
    turnover, last_tidied = keep.events / 2, due_at(site) - EVERY
    if turnover and last_tidied // turnover != site.time() // turnover:
        logs.rotate(SlotPaths(site.state, "supervisor").log, keep.log_size, however_short=True)


def remove_abandoned_files(site: Context, older_than: float) -> None:
    """Remove files named `.*.tmp`, which a killed writer never renamed, unless a process has them open."""
    before, abandoned = time.time() - older_than, []
    # A record under state/ is written in an instant and closed before it is renamed, so only age tells.
    for folder, limit in ((site.root / "reports", before), (site.state, min(before, time.time() - HOUR))):
        for parent, _, names in os.walk(folder.resolve()):
            for path in (Path(parent, name) for name in names if name[0] == "." and name.endswith(".tmp")):
                with suppress(OSError):
                    if path.stat().st_mtime <= limit:
                        abandoned.append(path)
    if abandoned:
        in_use = identity.open_files()
        for path in abandoned:
            if str(path) not in in_use:
                with suppress(OSError):
                    path.unlink()
