"""The workers' part of a pass: recover the dead, enforce timeouts, and fill slots for ready work."""

import time
from collections import Counter
from collections.abc import Callable
from math import ceil

from minutely.outcomes import AttemptResult
from minutely.problems import Problem
from minutely.queue import dispatching, pacing
from minutely.queue.settling import settle
from minutely.runner import leases
from minutely.site.cluster import cluster
from minutely.site.context import Context
from minutely.slots import logs
from minutely.slots.journal import JournalReader, Start
from minutely.slots.slot import Slot, SlotRecord, Slots, StopRequest
from minutely.store import claims, notices, postponements
from minutely.store.claims import ClaimedJob
from minutely.store.lanes import ReadyJob
from minutely.supervision import progress, retention
from minutely.supervision.memory import Backoff
from minutely.supervision.pass_state import LASTING, PassState
from minutely.supervision.recovery import claimed_by, recover
from minutely.supervision.takeover import take_over
from minutely.system import bell, spawning
from minutely.times import format_duration

Publish = Callable[..., None]

WORKER = "minutely.runner.worker"
RUNNING_POLL = 1
ANSWER_TIMEOUT = 5
"""An idle worker that leaves a ready job for this long may be frozen, and is no longer counted on."""
OWN_ENDING = 3
"""How long past its grace time a shared worker may take to end one of its jobs itself."""


def slot_names(site: Context) -> list[str]:
    return [f"worker-{number}" for number in range(1, site.config.workers.max + 1)]


def _most_pressing(starts: list[Start], claimed: list[ClaimedJob]) -> Start | None:
    """Of a worker's jobs in flight, one that is cancelled, or else the next to time out."""
    cancelled = {job.id for job in claimed if job.cancelling}
    return min(
        starts, key=lambda each: (each.job_id not in cancelled, each.clock + each.timeout), default=None
    )


class Pool:
    """The site's workers on this host. Each pass calls `check`, and then `fill` unless it is winding up."""

    def __init__(self, site: Context, slots: Slots, publish: Publish) -> None:
        self._site = site
        self._slots = slots
        self._publish = publish
        self._blocked: dict[str, ClaimedJob] = {}
        """For each worker that we are ending for standing still, the last job that it ran."""
        self.occupied: dict[str, Slot] = {}
        self._claimed: list[ClaimedJob] = []
        self._sharing: dict[str, Counter[str]] = {}
        """For each worker that would take more jobs beside its own, how many it has of each queue."""
        self._first_ready = 0, 0.0
        """The job that is next to start, and since when it has been."""
        self._cut_off_since: float | None = None
        """Since when the database has not answered."""

    def is_working(self, this_pass: PassState) -> bool:
        """Whether a live worker has claims, and gets on with them."""
        slots = {job.slot for job in self._claimed} & this_pass.living.keys()
        return any(f"{name} records" not in this_pass.problems for name in slots)

    def check(self, this_pass: PassState) -> None:
        """End the workers that must end, and recover the jobs of those that are gone."""
        site, running = self._site, []
        self._cut_off_since = self._cut_off_since or time.monotonic()
        # Timeouts need no database, so they hold even while a stuck job has its write lock.
        with this_pass.step("read the queue"):
            running = claims.running(site.db)
            self._cut_off_since = None
        is_ours = cluster(site).is_ours
        self._claimed = [job for job in running if is_ours(job)]
        if self._claimed:
            this_pass.again_in(RUNNING_POLL)
        slots, self._sharing = self._slots.recorded("worker-"), {}
        self.occupied = this_pass.visit(slots, "look after the workers", alive=self._watch, dead=self._reap)
        progress.check_memory(site, this_pass)
        with this_pass.step("recover jobs"):
            if this_pass.acts:
                self._recover_orphans()
            if other_hosts := {job.host for job in running if not is_ours(job)}:
                self._judge_others(this_pass, other_hosts)

    def _judge_others(self, this_pass: PassState, hosts: set[str]) -> None:
        if not self._site.shared:
            cause = "Jobs in this database were started from another site folder."
            cure = (
                "A SQLite database serves one folder. Stop the other, then run `tick start --take-over` here."
            )
            this_pass.report(Problem("second site", cause, cure))
        elif not this_pass.stopping:
            take_over(self._site, this_pass, hosts)

    def _watch(self, this_pass: PassState, slot: Slot, record: SlotRecord) -> None:
        """Look after a live worker: end it or retire it if need be."""
        now = time.monotonic()  # Before the journal is read: see Worker._run.
        journal = JournalReader(slot.journal)
        claimed = [job for job in self._claimed if job.slot == slot.name]
        start = _most_pressing(journal.in_flight, claimed)
        job = next((job for job in claimed if start and job.id == start.job_id), None)
        if start and start.shared_queue:
            this_pass.log(f"{slot.name}: running jobs side by side")
            if not slot.retirement.exists():
                self._sharing[slot.name] = Counter(each.shared_queue for each in journal.in_flight)
        else:
            this_pass.log(f"{slot.name}: " + (f"running job {job.id} ({job.name})" if job else "alive"))
        if not this_pass.acts:
            return
        if this_pass.stopping:
            self._end(this_pass, slot, StopRequest("stopped", "Ended by `tick stop` or `tick restart`."))
        elif start and (request := self._reason_to_end(this_pass, slot, record, start, job, now)):
            self._end(this_pass, slot, request)
        elif not start and progress.is_stuck(self._site, this_pass, slot, claimed):
            ran = progress.unrecorded(journal, claimed)
            if self._end_between_jobs(this_pass, slot, "It stood still between jobs.") and ran:
                self._blocked[slot.name] = ran[-1]
        else:
            if start or (record.age > progress.PATIENCE and not claimed):
                this_pass.memory.workers = Backoff()
            if this_pass.winding_up:
                self._retire(slot)
            if start and not start.shared_queue and now > start.closes and slot.is_in_sight:
                self._break_up(this_pass, journal, [job for job in claimed if job.claim == start.claim])

    def _reason_to_end(
        self,
        this_pass: PassState,
        slot: Slot,
        record: SlotRecord,
        start: Start,
        job: ClaimedJob | None,
        now: float,
    ) -> StopRequest | None:
        # A worker that is shared ends its jobs itself, unless it stands still.
        leeway = record.grace + OWN_ENDING if start.shared_queue else 0
        if job and job.cancelling and this_pass.doubt(f"{slot.name} cancels", str(job.claim)) >= leeway:
            return StopRequest("cancelled", "Cancelled while it ran.", job.id)
        if self._site.shared and (why := self._why_lost(slot, start, job)):
            return StopRequest("stopped", why, start.job_id)
        if record.foreground or not slot.is_in_sight:
            return None
        this_pass.again_in(left := start.clock + start.timeout + leeway - now)
        if left > 0:
            return None
        why = f"Timed out after {format_duration(start.timeout)}."
        self._publish_timeout(slot, record, start.job_id, why)
        return StopRequest("timed out", why, start.job_id)

    def _end(self, this_pass: PassState, slot: Slot, request: StopRequest) -> None:
        self._retire(slot)
        this_pass.log(f"{slot.name}: ending it. {request.reason}")
        this_pass.again_in(0)
        slot.end(request)

    def _end_between_jobs(self, this_pass: PassState, slot: Slot, reason: str) -> bool:
        """End a worker that runs no job. False if it has just started one, after which it will leave.

        We retire it and then read its journal. It notes a start and then looks whether it is retired.
        So at least one of us sees the other.
        """
        self._retire(slot)
        if JournalReader(slot.journal).in_flight:
            return False
        self._end(this_pass, slot, StopRequest("stopped", reason))
        return True

    def _retire(self, slot: Slot) -> None:
        slot.retire()
        bell.ring(self._site.workers_bell)

    def _break_up(self, this_pass: PassState, journal: JournalReader, batch: list[ClaimedJob]) -> None:
        """For a batch that has run long: record what is done, and let other workers have the rest."""
        if results := journal.results(batch):
            settle(self._site, results)
            this_pass.again_in(0)

    def _why_lost(self, slot: Slot, start: Start, job: ClaimedJob | None) -> str | None:
        """Why a job in flight may be another host's by now, if so.

        The worker's own keeper sees to this too, unless its job keeps other threads from running.
        """
        if self._cut_off_since:
            return (
                leases.CUT_OFF if time.monotonic() - self._cut_off_since > self._site.config.lease else None
            )
        if (job and start.is_of(job)) or claims.stands(self._site.db, start.job_id, start.claim):
            return None
        return leases.TAKEN_OVER if start in JournalReader(slot.journal).in_flight else None

    def _reap(self, this_pass: PassState, slot: Slot, record: SlotRecord) -> None:
        """Settle a dead worker's jobs, learn from how it ended, and free its slot."""
        if not this_pass.acts:
            count = len(claimed_by(self._site, slot.name))
            this_pass.log(f"{slot.name}: gone; its {count} job(s) would be recovered")
            return
        request, code, memory = record.stop_request, slot.exit_code(), this_pass.memory
        fate = spawning.describe_exit(code) if code is not None else "was killed, or the host went down"
        if request is None or not request.reason:
            request = StopRequest("killed", f"Its worker (pid {record.process.pid}) {fate}.")
        results = recover(self._site, slot, request)
        self._tell_if_blocked(slot, results)
        if used := slot.outgrown():
            if dispatching.has_work(self._site):
                memory.outgrown = [*memory.outgrown, used][-progress.OUTGROWN_IN_A_ROW :]
        elif code == 0 and logs.size(slot.journal):  # It has run jobs within its limit.
            memory.outgrown = []
        this_pass.log(f"{slot.name}: {fate if code or results else 'left'}")
        started = [result for result in results if result.outcome != "unstarted"]
        for result in started:
            # If we had timed it out, and not the worker itself, the event would be published already.
            if result.outcome == "timed out" and request.outcome != "timed out":
                self._publish_timeout(slot, record, result.job_id, result.error)
            if result.outcome != "returned":
                this_pass.log(f"job {result.job_id}: {result.outcome}. {result.error or ''}")
        if code and not started and not spawning.was_killed(code):
            memory.workers.crashed(f"The last {fate}, saying", slot.last_words()[:300])
        elif code == 0 or started:
            memory.workers = Backoff()
        slot.clear()
        self._claimed = [job for job in self._claimed if job.slot != slot.name]
        if started:
            retention.remove_abandoned_files(self._site, older_than=0)

    def _tell_if_blocked(self, slot: Slot, recovered: list[AttemptResult]) -> None:
        """Of a worker that was ended for standing still, unless it came to record its job after all."""
        job = self._blocked.pop(slot.name, None)
        if job and any((each.job_id, each.claim) == (job.id, job.claim) for each in recovered):
            cause = (
                f"A worker could not record job {job.id} ({job.name}) until it was replaced. "
                "If a job left a transaction open, its writes have been rolled back."
            )
            cure = "Make sure that each job commits or rolls back, also when it raises."
            notices.add(self._site.db, Problem("blocked", cause, cure), self._site.time())

    def _publish_timeout(self, slot: Slot, record: SlotRecord, job_id: int, why: str | None) -> None:
        name = next((job.name for job in self._claimed if job.id == job_id), slot.name)
        self._publish("process timed out", name, pid=record.process.pid, job_id=job_id, detail=why)

    def _recover_orphans(self) -> None:
        """Settle running jobs whose slot has no record: the database was restored, or a power cut tore it."""
        for name in {job.slot for job in self._claimed} - self.occupied.keys():
            if not (name and str(name).replace("-", "").isalnum()):  # Set running by hand, in no slot.
                settle(self._site, [job.result("unstarted") for job in claimed_by(self._site, name)])
            elif lock := self._slots[name].take():
                with lock:
                    recover(self._site, self._slots[name], StopRequest("killed", "Its worker is gone."))

    def fill(self, this_pass: PassState) -> None:
        """Start workers for the ready jobs that no idle worker will take, and those of `workers.min`."""
        site, settings = self._site, self._site.config.workers
        ready = self._ready(this_pass)
        room, wanted = settings.max - len(self.occupied), self._workers_wanted(this_pass, ready)
        backoff = this_pass.memory.workers
        if failing := backoff.looping and (ready or settings.min) and not self._claimed:
            cause = f"Workers keep failing as they start. {backoff.cause}"
            this_pass.report(Problem("workers", cause, quote=backoff.last_words))
        if wanted > room:
            this_pass.log(f"ready jobs wait: all {settings.max} worker slots are taken (workers.max)")
        elif not ready and not settings.min:
            this_pass.log("no job is ready: no worker is started")
        for number, name in enumerate(slot_names(site)):
            warm = number < settings.min
            if name not in self.occupied and room > 0 and (wanted > 0 or warm):
                self._start(
                    this_pass, self._slots[name], warm, "jobs are ready" if wanted > 0 else "workers.min"
                )
                room, wanted = room - 1, wanted - 1
        if ready and this_pass.acts and not failing:
            self.expect_start(this_pass, ready[0].id, self._has_room_for(ready))

    def expect_start(self, this_pass: PassState, job_id: int, has_room: bool = False) -> None:
        """Notice if a ready job does not start, and replace idle workers that are past their imports."""
        busy = {job.slot for job in self._claimed}
        if len(busy) >= self._site.config.workers.max and not has_room:
            return
        idle = [slot for name, slot in self.occupied.items() if name not in busy]
        if progress.stalled_for(self._site, this_pass, job_id, self._claimed, idle) > progress.PATIENCE:
            for slot in idle:
                record = this_pass.living.get(slot.name)
                old = record and not record.stop_request and record.age > LASTING
                if record and old and progress.can_be_replaced(slot, record):
                    self._end_between_jobs(this_pass, slot, "It took no job.")

    def _ready(self, this_pass: PassState) -> list[ReadyJob]:
        """The jobs that could start now, once plain INSERTs and backlogs are in their lanes."""
        site = self._site
        if this_pass.acts:
            pacing.follow_clock(site)
            if dispatching.route(site) or dispatching.set_crowds_aside(site):
                this_pass.again_in(0)
        most = site.config.workers.max
        # Enough to fill every worker, or to show that no other job is among them.
        wanted = {queue: min(most * count, 2000) for queue, count in site.plan.per_worker.items()}
        ready = dispatching.ready(site, most, wanted)
        if not (this_pass.acts or ready or self._claimed) and dispatching.has_work(site):
            this_pass.log("rows from a plain INSERT are ready: a worker would be started")
        return ready

    def _workers_wanted(self, this_pass: PassState, ready: list[ReadyJob]) -> int:
        """Ring for the workers that are idle or have room, and return how many more it takes."""
        first, since = self._first_ready
        if first != (now_first := ready[0].id if ready else 0):
            self._first_ready = first, since = now_first, time.monotonic()
        idle = len(self.occupied.keys() - {job.slot for job in self._claimed} - self._sharing.keys())
        if ready:
            this_pass.again_in(RUNNING_POLL)
            if (idle or self._sharing) and this_pass.acts:
                bell.ring(self._site.workers_bell)
        if time.monotonic() - since > ANSWER_TIMEOUT:
            return self._workers_for(ready, [])
        return self._workers_for(ready, list(self._sharing.values())) - idle

    def _has_room_for(self, ready: list[ReadyJob]) -> bool:
        """Whether a busy worker should be taking the first, with no other job's turn to wait for."""
        per_worker = self._site.plan.per_worker
        shareable = all(job.queue in per_worker and job.args is not None for job in ready)
        return shareable and not self._workers_for(ready[:1], list(self._sharing.values()))

    def _workers_for(self, ready: list[ReadyJob], sharing: list[Counter[str]]) -> int:
        """How many workers these jobs need, beyond the room that the `sharing` ones have left."""
        per_worker = self._site.plan.per_worker
        retried = [job.id for job in ready if job.args is None and job.queue in per_worker]
        troubles = postponements.troubles(self._site.db, retried)
        shared = Counter(
            job.queue for job in ready if job.queue in per_worker and job.id not in troubles.suspected
        )
        lacking = (
            ceil((count - sum(per_worker[queue] - has[queue] for has in sharing)) / per_worker[queue])
            for queue, count in shared.items()
        )
        return len(ready) - shared.total() + max([0, *lacking])

    def _start(self, this_pass: PassState, slot: Slot, warm: bool, reason: str) -> None:
        backoff = this_pass.memory.workers
        this_pass.again_in(backoff.remaining or RUNNING_POLL)
        if not this_pass.starts:
            this_pass.log(f"{slot.name}: to be started: {reason}")
        elif not backoff.remaining and (lock := this_pass.take(slot)):
            with lock:
                slot.clear()
                record = SlotRecord("worker", slot.name, grace=float(self._site.config.workers.grace))
                command = slot.python_command(lock, WORKER, slot.name, "warm" if warm else "")
                pid = slot.start(record, lock, command, {})
            self.occupied[slot.name] = slot
            this_pass.log(f"{slot.name}: started as pid {pid}: {reason}")
