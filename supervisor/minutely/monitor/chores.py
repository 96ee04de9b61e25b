"""Chores: periodic work that follows a tick, needs no worker and no queue, and never holds the tick up.

Each runs in a short-lived process of its own, in a slot's lock, so there is at most one of each.
"""

import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import msgspec

from minutely.api.site import Site
from minutely.errors import MinutelyError
from minutely.slots.slot import Slot
from minutely.system import locks, spawning
from minutely.system.files import read_file, replace_file

WORK = {"heartbeat": "minutely.monitor.heartbeat", "page": "minutely.monitor.page"}
"""The module whose `chore(site)` does each."""
LONGEST = 60
EARLY = 20
"""Cron does not come on the second, and a chore that was a moment short of due would wait a whole tick."""
LINGER = 3
"""How long a foreground tick waits for them, since its host may kill what it leaves."""
PAGE_PROBLEM = "status page"


class Record(msgspec.Struct):
    """A chore's latest run."""

    started_at: float = 0
    settings: str = ""
    """An edit of tick.toml or .env makes it due at once, so that the user sees whether it works."""
    finished: bool = False
    error: str | None = None


def record(state: Path, name: str) -> Record | None:
    try:
        return msgspec.json.decode(read_file(_path(state, name)), type=Record)
    except (OSError, msgspec.MsgspecError):
        return None


def start_due(site: Site, *, healthy: bool, wait: bool) -> float:
    """Start those that are due, and return when a tick must next look."""
    now, config, due = site.time(), site.config, {}
    periods: dict[str, float] = {}
    if config.alerts.heartbeat:
        periods["heartbeat"] = config.alerts.heartbeat_every
    if config.status.html:
        periods["page"] = config.status.every
    elif record(site.state, "page"):
        with suppress(MinutelyError):
            note_page_problem(site, None)
            _path(site.state, "page").unlink(missing_ok=True)
    looks = [float("inf")]
    for name, period in periods.items():
        last, gap = record(site.state, name) or Record(), period - min(EARLY, period / 2)
        if last.settings == site.plan.settings_stamp and last.started_at <= now < last.started_at + gap:
            looks.append(last.started_at + gap)
            continue
        looks.append(now + gap)
        if name != "heartbeat" or (healthy and not site.stopped):
            due[name] = Record(now, site.plan.settings_stamp)
    if due:
        _start(site, due, wait)
    return min(looks)


def _start(site: Site, due: dict[str, Record], wait: bool) -> None:
    children = []
    for name, run in due.items():
        slot = Slot(site, f"chore-{name}")
        # What keeps a chore from starting keeps workers from it too, and is reported on their account.
        with suppress(OSError, MinutelyError), locks.Lock(slot.lock) as lock:
            if lock.take():
                _save(site.state, name, run)
                slot.log.unlink(missing_ok=True)
                children.append(slot.spawn(slot.python_command(lock, __name__, name), lock, {}))
    deadline = time.monotonic() + (LINGER if wait else 0)
    for child in children:
        while time.monotonic() < deadline and child.poll() is None:
            time.sleep(0.01)
        spawning.disown(child)


def note_page_problem(site: Site, cause: str | None) -> None:
    """Report or clear the problem. A page that is not refreshed would go on saying that all is well."""
    text = cause and f"The status page cannot be refreshed: {cause} Check status.html in tick.toml."
    if site.problems().get(PAGE_PROBLEM) != text:
        with site.transaction() as tx:
            tx.report_problem(PAGE_PROBLEM, text) if text else tx.clear_problem(PAGE_PROBLEM)


def main(root: str, lock: str, name: str) -> None:
    """The process that does one chore."""
    import faulthandler

    # No socket timeout covers a name lookup, or a server that answers a byte at a time.
    faulthandler.dump_traceback_later(LONGEST, exit=True)
    locks.keep_from_children(int(lock))
    with Site(root) as site:
        site.follow_clock()
        run = record(site.state, name) or Record(site.time())
        try:
            import_module(WORK[name]).chore(site)
        except MinutelyError as error:
            run.error = str(error)
            print(run.error)
        run.finished = True
        _save(site.state, name, run)


def _path(state: Path, name: str) -> Path:
    return state / f"chore-{name}.json"


def _save(state: Path, name: str, run: Record) -> None:
    replace_file(_path(state, name), msgspec.json.encode(run))
