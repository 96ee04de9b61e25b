"""The one pass, which a tick makes once and a supervisor repeats."""

import time
from collections import deque
from contextlib import suppress
from typing import Any

import msgspec

from minutely import firing
from minutely.firing import boot, definitions
from minutely.mail import outage
from minutely.problems import DATABASE
from minutely.queue import admission, dispatching, enqueueing, mending, parking
from minutely.site.context import Context
from minutely.slots import logs
from minutely.slots.logs import Log
from minutely.slots.slot import Slot, Slots
from minutely.state import ticks
from minutely.state.files import PASS_PROBLEMS, SETTINGS_SEEN
from minutely.store import holds, jobs, lanes, opening, triggers
from minutely.store.db.database import lock_timeout
from minutely.store.events import Event
from minutely.supervision import draining, retention
from minutely.supervision.errands import Errands
from minutely.supervision.memory import Memory, stored_problems
from minutely.supervision.pass_state import PassState
from minutely.supervision.pool import Pool
from minutely.supervision.services import Services
from minutely.system.files import replace_file
from minutely.times import MINUTE

WRITE_TIMEOUT = 0.4
"""A pass that waited longer for the database would be late with timeouts and restarts."""
PACED_POLL = 0.25
SETTLED = 3
"""A doubt as old as this outlasts passes that do not look into it."""


class Reconciler:
    """Makes passes, and remembers what helps the next. All that matters after a kill is in the slots.

    Unless it `acts`, it only logs what it would do. Unless it `starts`, it leaves that to a supervisor.
    """

    def __init__(self, site: Context, log: Log, *, acts: bool = True, starts: bool = True) -> None:
        self.site = site
        self._errands = Errands(site) if starts and acts else None
        self.slots = Slots(site)
        self.pool = Pool(site, self.slots, self._publish)
        self.services = Services(site, self.slots, self._publish)
        self._log, self._acts, self._starts = log, acts, starts
        self._history = ticks.history(site.state)
        self._events: deque[Event] = deque(maxlen=1000)
        self._paused: dict[str, float] = {}
        self._memory = Memory.load(site.state)
        self._stored = stored_problems(site)
        self._settings_seen = ""
        self._seen_boot = False
        self._database_stamp: object = None

    @lock_timeout(WRITE_TIMEOUT)
    def run(self, *, winding_up: bool = False, stopping: bool = False, services: bool = True) -> PassState:
        """Fire due triggers, recover dead workers' jobs, enforce timeouts, fill slots, tidy up.

        winding_up: start nothing, and have each worker leave after its job.
        stopping: end every process.
        services: if False, end every service.
        """
        site, stopped = self.site, self.site.stopped  # First, since a drain begins before the site is held.
        if draining.lasts(site):
            winding_up = True
        elif stopped:
            stopping = True
        this_pass = PassState(
            self._log,
            self._memory,
            acts=self._acts,
            starts=self._starts,
            stopping=stopping,
            winding_up=winding_up,
        )
        with this_pass.step("read the site"):
            if self._errands:
                self._errands.read_the_site(this_pass)
            else:
                refresh(site)
            self._paused = holds.held(site.db, "service") if site.config.services else {}
        # A trigger or a service may have been removed by an edit that no survey has read yet.
        knows_settings = not (self._errands and self._errands.awaits_settings)
        if not this_pass.winding_up:
            if this_pass.acts:
                with this_pass.step("mend inserted rows"):
                    lanes.mend_strays(site.db, site.time())
            if knows_settings:
                with this_pass.step("fire triggers"):
                    self._fire(this_pass)
        self.pool.check(this_pass)
        self.services.check(this_pass, self._paused if services else site.config.services)
        if knows_settings and not this_pass.winding_up:
            self.services.fill(this_pass)
        with this_pass.step("store events"):
            self._store_events()
        if not this_pass.winding_up:
            with this_pass.step("start workers"):
                if this_pass.acts:
                    self._tend_waiting_jobs(this_pass)
                self._start_workers(this_pass)
            with this_pass.step("look ahead"):
                self._look_ahead(this_pass)
        if this_pass.acts:
            with this_pass.step("tidy up"):
                self._tidy(this_pass)
            self._store_problems(this_pass)
        return this_pass

    def glance(self) -> bool:
        """Between passes: rotate the services' logs, and say whether the database may have changed."""
        earlier = self._database_stamp
        with suppress(Exception), lock_timeout(WRITE_TIMEOUT):  # The pass tells it.
            self._rotate_logs(*self.services.occupied.values())
            self._database_stamp = opening.stamp(self.site.db)
            return self._database_stamp != earlier
        return True

    def _fire(self, this_pass: PassState) -> None:
        if self._errands:
            self._errands.fire(this_pass, self._history)
        else:
            firing.fire(self.site, this_pass.log, self._history, dry_run=not this_pass.acts)
        if not self._seen_boot:
            boot.fire(self.site, this_pass.log, dry_run=not this_pass.acts)
            self._seen_boot = True

    def _tend_waiting_jobs(self, this_pass: PassState) -> None:
        self._retry_mail()
        if expired := mending.expire(self.site):
            this_pass.log(f"{expired} job(s) expired before they could start")
        if mended := parking.release_mended(self.site):
            this_pass.log(f"{mended} job(s) no longer wait for their module")

    def _start_workers(self, this_pass: PassState) -> None:
        if not (self._errands and self._errands.awaits_plan):
            self.pool.fill(this_pass)
        elif ready := dispatching.ready(self.site, 1):
            self.pool.expect_start(this_pass, ready[0].id)

    def _publish(self, kind: str, name: str, **details: Any) -> None:
        """Events wait in memory, so that a locked database delays no restart."""
        self._events.append(Event(kind, name, self.site.time(), self.site.host, **details))

    def _store_events(self) -> None:
        if self._events:
            with self.site.db.transaction():
                for event in self._events:
                    enqueueing.publish(self.site, event)
            self._events.clear()

    def _retry_mail(self) -> None:
        """New settings may have cured what held mail back."""
        stamp = self.site.plan.settings_stamp
        if self._settings_seen != stamp:
            seen = self.site.state / SETTINGS_SEEN
            if not seen.exists() or seen.read_bytes() != stamp.encode():
                outage.try_again(self.site)
                replace_file(seen, stamp.encode())
            self._settings_seen = stamp

    def _look_ahead(self, this_pass: PassState) -> None:
        site, now = self.site, self.site.time()
        due = None if site.frozen_at is not None else next_due(site, after=now - 0.05)
        if due is not None:
            # A worker wakes by itself for the next start that a rate allows, and they may be very many.
            is_paced = self.pool.occupied and admission.next_seat(site, now - 0.05) < due + 0.01
            this_pass.no_later_than(max(PACED_POLL if is_paced else 0, due - site.time()) + 0.001)
            if now >= watch_from(site, due):
                this_pass.log("something is due within a minute")
                this_pass.watch = True

    def _rotate_logs(self, *slots: Slot) -> None:
        for slot in slots:
            logs.rotate(slot.log, self.site.config.retention.log_size)

    def _tidy(self, this_pass: PassState) -> None:
        site = self.site
        self._rotate_logs(
            *self.pool.occupied.values(), *self.services.occupied.values(), self.slots["supervisor"]
        )
        if not this_pass.winding_up and site.time() >= retention.due_at(site):
            removed, done = retention.tidy(site)
            if removed:
                this_pass.log(f"retention: removed {removed} finished jobs")
            if not done:
                this_pass.again_in(0.05)

    def _store_problems(self, this_pass: PassState) -> None:
        """For the next tick to report, since only it has cron's output."""
        site, memory = self.site, self._memory
        if (this_pass.winding_up or DATABASE in this_pass.passing_problems) and not site.stopped:
            # It has not looked at everything, so nothing is known to have cleared.
            settled = time.monotonic() - SETTLED
            kept = {key: doubt for key, doubt in memory.doubts.items() if doubt.since < settled}
            this_pass.doubts, this_pass.problems = kept | this_pass.doubts, self._stored | this_pass.problems
        memory.doubts = this_pass.doubts
        memory.save(site.state)
        if this_pass.problems != self._stored:
            with suppress(OSError):  # The next pass tries again.
                replace_file(site.state / PASS_PROBLEMS, msgspec.json.encode(this_pass.problems))
                self._stored = this_pass.problems


def next_due(site: Context, after: float = -1) -> float | None:
    """The earliest firing, waiting job or expiry, of those later than `after`."""
    times = [lane.run_at for lane in admission.open_lanes(site)]
    times += [due for _, due in triggers.upcoming(site.db, 1)]
    times += filter(None, [jobs.next_expiry(site.db)])
    return min((time for time in times if time > after), default=None)


def watch_from(site: Context, due: float) -> float:
    """When a supervisor must start waiting for `due`. Cron itself comes on the minute."""
    periods = [each.settings.every or 0 for each in definitions.declared(site).values() if each.settings]
    return due - MINUTE if any(length % MINUTE for length in (due, *periods)) else due


def refresh(site: Context) -> None:
    """Take up any edit, or try a failed import again, and wait for that survey."""
    site.refresh(distrust=site.plan.is_doubtful)


def wanted_services(site: Context) -> list[str]:
    paused = holds.held(site.db, "service")
    return [name for name, service in site.config.services.items() if service.count and name not in paused]
