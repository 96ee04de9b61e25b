"""The workers' part of a pass: recover the dead, enforce timeouts, and fill slots for ready work."""

import time
from collections.abc import Callable
from pathlib import Path

from minutely import dispatching, tidying
from minutely.environment import child_environment
from minutely.processes import leases
from minutely.processes.batches import Notes, Start
from minutely.processes.recovery import claimed_by, is_ours, recover
from minutely.processes.slots import Occupant, Slot, Slots, Verdict
from minutely.processes.turn import Backoff, Turn
from minutely.site import Site
from minutely.store import claims
from minutely.store.database import Row
from minutely.system import bell, spawning
from minutely.system.files import private_folder
from minutely.times import spell

Publish = Callable[..., None]

RUNNING_POLL = 1
ANSWER_PATIENCE = 5
"""An idle worker that leaves a ready job for this long may be frozen, and is no longer counted on."""


def slot_names(site: Site) -> list[str]:
    return [f"worker-{number}" for number in range(1, site.config.workers.max + 1)]


class Pool:
    def __init__(self, site: Site, slots: Slots, publish: Publish) -> None:
        self._site = site
        self._slots = slots
        self._publish = publish
        self._backoff = Backoff()
        self.occupied: dict[str, Slot] = {}
        self._busy: set[str] = set()
        self._first_ready = 0, 0.0
        self._cut_off_since: float | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._busy)

    def tend(self, turn: Turn) -> None:
        site, running = self._site, []
        self._cut_off_since = self._cut_off_since or time.monotonic()
        # Timeouts need no database, so they hold even while a stuck job has its write lock.
        with turn.step("read the queue"):
            running = claims.running(site.db)
            self._cut_off_since = None
        ours = [job for job in running if is_ours(site, job)]
        self._busy = {job["slot"] for job in ours}
        self.occupied = {}
        for slot in self._slots.recorded(lambda name: name.startswith("worker-")):
            self.occupied[slot.name] = slot
            with turn.step("look after the workers"):
                state = turn.look(slot)
                if state == "alive":
                    self._watch(turn, slot, [job for job in ours if job["slot"] == slot.name])
                elif state == "dead":
                    self._bury(turn, slot)
                if state in ("free", "dead"):
                    del self.occupied[slot.name]
        with turn.step("recover jobs"):
            self._recover_orphans(turn, [job for job in ours if job["slot"] not in self.occupied])
            if len(ours) < len(running) and site.shared:
                if not turn.stopping:
                    leases.take_over(site, turn, {job["host"] for job in running if not is_ours(site, job)})
            elif len(ours) < len(running):
                turn.troubles["second site"] = (
                    "Jobs in this database were started from another site folder. One SQLite database serves "
                    "one state folder. Stop the other, then give `tick start --take-over` here."
                )
        if ours:
            turn.again_in(RUNNING_POLL)

    def _watch(self, turn: Turn, slot: Slot, claimed: list[Row]) -> None:
        assert slot.occupant
        now = time.monotonic()  # Before the journal is read: see Worker._run.
        notes = Notes(slot.journal)
        start = notes.in_flight
        job = next((job for job in claimed if start and job["id"] == start.job_id), None)
        turn.log(f"{slot.name}: " + (f"running job {job['id']} ({job['name']})" if job else "alive"))
        if not turn.acts:
            return
        verdict = None
        if turn.stopping:
            verdict = Verdict("stopped", "Ended by `tick stop` or `tick restart`.")
        elif start and job and job["cancelling"]:
            verdict = Verdict("cancelled", "Cancelled while it ran.", start.job_id)
        elif start and self._site.shared and (why := self._why_lost(slot, start, job)):
            verdict = Verdict("stopped", why, start.job_id)
        elif start and not slot.occupant.foreground and slot.is_in_sight:
            left = start.clock + start.timeout - now
            turn.again_in(left)
            if left <= 0:
                verdict = Verdict("timed out", f"Timed out after {spell(start.timeout)}.", start.job_id)
                name, pid = job["name"] if job else slot.name, slot.occupant.process.pid
                self._publish("process timed out", name, pid=pid, job_id=start.job_id, detail=verdict.why)
        if verdict or turn.winding_up:
            slot.retire()
            bell.ring(self._site.workers_bell)
        if verdict:
            turn.log(f"{slot.name}: ending it. {verdict.why}")
            turn.again_in(0)
            slot.end(verdict)
        elif start and now > start.closes and slot.is_in_sight:
            # The batch has run long: record what is done, and let other workers have the rest.
            endings = notes.endings([job for job in claimed if job["claim"] == start.claim])
            if endings:
                dispatching.settle(self._site, endings)
                turn.again_in(0)

    def _why_lost(self, slot: Slot, start: Start, job: Row | None) -> str | None:
        """The worker's own keeper sees to this too, unless its job keeps other threads from running."""
        if self._cut_off_since:
            return (
                leases.CUT_OFF if time.monotonic() - self._cut_off_since > self._site.config.lease else None
            )
        if (job and job["claim"] == start.claim) or claims.stands(self._site.db, start.job_id, start.claim):
            return None
        return leases.TAKEN_OVER if Notes(slot.journal).in_flight == start else None

    def _bury(self, turn: Turn, slot: Slot) -> None:
        assert slot.occupant
        if not turn.acts:
            turn.log(
                f"{slot.name}: gone; its {len(claimed_by(self._site, slot.name))} job(s) would be recovered"
            )
            return
        verdict, code = slot.occupant.verdict, slot.exit_code()
        fate = spawning.describe_exit(code) if code is not None else "was killed, or the host went down"
        if verdict is None or not verdict.why:
            verdict = Verdict("killed", f"Its worker (pid {slot.occupant.process.pid}) {fate}.")
        endings = recover(self._site, slot, verdict)
        started = [ending for ending in endings if ending.outcome != "unstarted"]
        turn.log(f"{slot.name}: left" if not (code or endings) else f"{slot.name}: {fate}")
        for ending in started:
            if ending.outcome != "returned":
                turn.log(f"job {ending.job_id}: {ending.outcome}. {ending.error or ''}")
        if code and not started and not spawning.was_killed(code):
            self._backoff.crashed(f"The last {fate}, saying: {slot.last_words()[:300]}")
        elif code == 0 or started:
            self._backoff = Backoff()
        slot.clear()
        self._busy.discard(slot.name)
        if started:
            tidying.remove_abandoned_files(self._site, older_than=0)

    def _recover_orphans(self, turn: Turn, jobs: list[Row]) -> None:
        """A running job whose slot has no record: the database was restored, or a power cut tore it."""
        for name in {job["slot"] for job in jobs} if turn.acts else ():
            if not (name and str(name).replace("-", "").isalnum()):  # Set running by hand, in no slot.
                dispatching.settle(self._site, Notes(None).endings(claimed_by(self._site, name)))
            elif lock := self._slots[name].take():
                with lock:
                    recover(self._site, self._slots[name], Verdict("killed", "Its worker is gone."))

    def fill(self, turn: Turn) -> None:
        site, settings = self._site, self._site.config.workers
        if not turn.acts:
            if dispatching.has_work(site) and not dispatching.ready(site, 1) and not self._busy:
                turn.log("rows from a plain INSERT are ready: a worker would be started")
        elif dispatching.route(site):
            turn.again_in(0)
        jobs = dispatching.ready(site, settings.max)
        ready = len(jobs)
        idle = len(self.occupied.keys() - self._busy)
        if ready and idle and turn.acts:
            bell.ring(site.workers_bell)
        if ready:
            turn.again_in(RUNNING_POLL)
            if self._first_ready[0] != jobs[0]["id"]:
                self._first_ready = jobs[0]["id"], time.monotonic()
            if time.monotonic() - self._first_ready[1] > ANSWER_PATIENCE:
                idle = 0
        else:
            self._first_ready = 0, 0.0
        if self._backoff.looping and (ready or settings.min) and not self._busy:
            turn.troubles["workers"] = f"Workers keep failing as they start. {self._backoff.cause}"
        room, wanted = settings.max - len(self.occupied), ready - idle
        if wanted > room:
            turn.log(f"ready jobs wait: all {settings.max} worker slots are taken (workers.max)")
        elif not ready and not settings.min:
            turn.log("no job is ready: no worker is started")
        for number, name in enumerate(slot_names(site)):
            warm = number < settings.min
            if name not in self.occupied and room > 0 and (wanted > 0 or warm):
                self._start(turn, self._slots[name], warm, "jobs are ready" if wanted > 0 else "workers.min")
                room, wanted = room - 1, wanted - 1

    def _start(self, turn: Turn, slot: Slot, warm: bool, reason: str) -> None:
        site = self._site
        turn.again_in(self._backoff.remaining or RUNNING_POLL)
        if not turn.starts:
            turn.log(f"{slot.name}: to be started: {reason}")
            return
        if self._backoff.remaining:
            return
        lock = turn.take(slot)
        if lock is None:
            return
        with lock:
            slot.clear()
            private_folder(slot.scratch)
            env = child_environment(site.root, site.config.pass_env) | spawning.scratch_variables(
                slot.scratch
            )
            command = spawning.python_command(
                "minutely.processes.worker",
                str(site.root),
                slot.name,
                str(lock.descriptor),
                "warm" if warm else "",
            )
            occupant = Occupant("worker", slot.name, grace=float(site.config.workers.grace))
            pid = slot.start(occupant, lock, command, env, Path(site.plan.root))
        self.occupied[slot.name] = slot
        turn.log(f"{slot.name}: started as pid {pid}: {reason}")
