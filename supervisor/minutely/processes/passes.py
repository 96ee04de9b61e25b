"""The one pass, which a tick makes once and a supervisor repeats."""

import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any

import msgspec

from minutely import clock, enqueueing, ticks, tidying
from minutely.processes import logs
from minutely.processes.pool import Pool
from minutely.processes.services import Services
from minutely.processes.slots import Slots
from minutely.processes.turn import Log, Turn
from minutely.site import Site
from minutely.store import holds
from minutely.store.events import Event
from minutely.system.files import read_file, replace_file

WRITE_PATIENCE = 0.4
"""A pass that waited longer for the database would be late with timeouts and restarts."""
LASTING = 30
RESURVEY_SECONDS = 600


class Passes:
    """What is remembered from one pass to the next. All that matters after a kill is in the slots."""

    def __init__(self, site: Site, log: Log, *, acts: bool = True, starts: bool = True) -> None:
        self.site = site
        history = ticks.recent(str(site.state))
        self._last_fired = history[-1] if history else None
        self._tick_gap = ticks.usual_gap(history)
        self.slots = Slots(site)
        self.pool = Pool(site, self.slots, self._publish)
        self.services = Services(site, self.slots, self._publish)
        self._log, self._acts, self._starts = log, acts, starts
        self._events: deque[Event] = deque(maxlen=1000)
        self._paused: dict[str, float] = {}
        self._passing_since: dict[str, float] = {}
        self._told: dict[str, str] | None = None
        self._settings_seen = ""

    def run(self, *, winding_up: bool = False, stopping: bool = False) -> Turn:
        """Fire due triggers, recover dead workers' jobs, enforce timeouts, fill slots, tidy up."""
        site, turn = self.site, Turn(self._log, acts=self._acts, starts=self._starts)
        turn.stopping = stopping or site.stopped
        turn.winding_up = winding_up or turn.stopping
        with turn.step("read the site"):
            refresh(site, in_turn=not self._starts)
            site.db.patience = WRITE_PATIENCE
            self._paused = holds.held(site.db, "service") if site.config.services else {}
        if not turn.winding_up:
            with turn.step("fire triggers"):
                clock.fire_due(site, turn.log, self._last_fired, self._tick_gap, dry_run=not turn.acts)
                self._last_fired = site.time()
        self.pool.tend(turn)
        self.services.tend(turn, self._paused)
        with turn.step("store events"):
            self._store_events()
        if not turn.winding_up:
            with turn.step("start workers"):
                self._retry_mail(turn)
                self.pool.fill(turn)
            with turn.step("look ahead"):
                self._look_ahead(turn)
        if turn.acts:
            with turn.step("tidy up"):
                self._tidy(turn)
            self._store_troubles(turn)
        return turn

    def _publish(self, kind: str, name: str, **details: Any) -> None:
        """Events wait in memory, so that a locked database delays no restart."""
        self._events.append(Event(kind, name, self.site.time(), self.site.host, **details))

    def _store_events(self) -> None:
        if self._events:
            with self.site.db.transaction():
                for event in self._events:
                    enqueueing.publish(self.site, event)
            self._events.clear()

    def _retry_mail(self, turn: Turn) -> None:
        """New settings may have cured what held mail back."""
        site, seen = self.site, self.site.state / "settings-seen"
        if turn.acts and self._settings_seen != site.plan.settings_stamp:
            if not seen.exists() or seen.read_text(encoding="ascii") != site.plan.settings_stamp:
                from minutely.mail import outbox

                outbox.settings_changed(site)
                replace_file(seen, site.plan.settings_stamp.encode())
            self._settings_seen = site.plan.settings_stamp

    def _look_ahead(self, turn: Turn) -> None:
        site, now = self.site, self.site.time()
        due = None if site.frozen_at is not None else clock.next_due(site, after=now - 0.05)
        if due is not None:
            turn.pause = min(turn.pause, max(0, due - site.time()) + 0.001)
            if now >= clock.watch_from(site, due):
                turn.log("something is due within a minute")
                turn.watch = True

    def _tidy(self, turn: Turn) -> None:
        site = self.site
        for slot in (
            *self.pool.occupied.values(),
            *self.services.occupied.values(),
            self.slots["supervisor"],
        ):
            logs.rotate(slot.log, site.config.retention.log_size)
        if not turn.winding_up and site.time() >= tidying.due_at(site):
            removed, done = tidying.tidy(site)
            if removed:
                turn.log(f"retention: removed {removed} finished jobs")
            if not done:
                turn.again_in(0.05)

    def _store_troubles(self, turn: Turn) -> None:
        """For the next tick to tell, since only it has cron's output."""
        now = time.monotonic()
        self._passing_since = {key: self._passing_since.get(key, now) for key in turn.passing_troubles}
        for key, since in self._passing_since.items():
            if now - since > LASTING:
                turn.troubles[key] = turn.passing_troubles[key]
        if turn.troubles != (stored_troubles(self.site) if self._told is None else self._told):
            with suppress(OSError):
                replace_file(self.site.state / "troubles.json", msgspec.json.encode(turn.troubles))
        self._told = turn.troubles


def stored_troubles(site: Site) -> dict[str, str]:
    try:
        return msgspec.json.decode(read_file(site.state / "troubles.json"), type=dict[str, str])
    except (OSError, msgspec.MsgspecError):
        return {}


def refresh(site: Site, in_turn: bool = True) -> None:
    """A plan from another Python, or with a broken module, may be wrong though no file has changed."""
    plan = site.plan
    site.refresh(
        in_turn=in_turn,
        distrust=plan.python != sys.prefix
        or (bool(plan.broken) and abs(time.time() - plan.made_at) > RESURVEY_SECONDS),
    )


def wanted_services(site: Site) -> list[str]:
    paused = holds.held(site.db, "service")
    return [name for name, service in site.config.services.items() if service.count and name not in paused]
