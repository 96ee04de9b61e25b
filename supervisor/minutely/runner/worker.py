"""A worker: claims jobs, runs them and records their results, until it is idle or out of date."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from minutely.api.running import RunningJob
from minutely.api.site import Site
from minutely.errors import Unavailable
from minutely.outcomes import AttemptResult
from minutely.queue import admission, enqueueing, pacing
from minutely.queue.settling import settle
from minutely.runner import batches
from minutely.runner.choosing import Chooser
from minutely.runner.execution import Executor, Interrupted, where_interrupted
from minutely.runner.isolation import Isolation
from minutely.site import loading, plan
from minutely.site.cluster import cluster
from minutely.site.context import Claim
from minutely.slots import logs
from minutely.slots.journal import Journal, Start
from minutely.slots.paths import SlotPaths
from minutely.store import claims
from minutely.store.events import Event
from minutely.store.lanes import ReadyJob
from minutely.system import bell, identity, locks, signals
from minutely.system.files import open_private

if TYPE_CHECKING:
    from minutely.runner.crew import Crew
    from minutely.runner.flights import Flight
    from minutely.runner.leases import Keeper

WARM_POLL = 30
SHARED_PATIENCE = 0.5
"""With jobs in flight, a longer wait for the database would make their timeouts late."""


class Worker:
    """Runs jobs in this process. With `captures`, what each prints to the slot's log is its output."""

    def __init__(self, site: Site, slot: SlotPaths, captures: bool) -> None:
        self.site = site
        self.slot = slot
        self.told_to_end = False
        self.batches_run = 0
        self.on_result: Callable[[str, AttemptResult], object] | None = None
        self._log = open_private(slot.log, os.O_RDONLY) if captures else None
        self._executor = Executor(site)
        self._isolation = Isolation(site.plan.root, own=captures)
        self.chooser = Chooser(site, slot.name)
        self._journal = Journal(slot.journal)
        self._born = time.monotonic()
        self._is_replaceable = captures
        self._crew: Crew | None = None
        self._has_retired = False
        self._timeouts: list[tuple[str, AttemptResult]] = []
        self._keeper: Keeper | None = None
        if site.shared:
            from minutely.runner import leases

            self._keeper = leases.Keeper(
                site, site.workers_bell if captures else None, slot.name, self._running
            )

    @property
    def is_spent(self) -> bool:
        """Whether its jobs have left it unfit for the next."""
        return self.chooser.distrusts_process or self._has_retired or self._isolation.is_spoilt

    @property
    def _is_sharing(self) -> bool:
        return self._crew is not None and self._crew.is_busy

    def _flights(self) -> "list[Flight]":
        return self._crew.flights() if self._crew else []

    def _running(self) -> list[Claim]:
        jobs = [self._executor.alone, *(flight.job for flight in self._flights())]
        return [job for job in jobs if job and job.is_running]

    def close(self) -> None:
        self._journal.close()
        if self._keeper:
            self._keeper.close()

    def drain(self, may_go_on: Callable[[], bool]) -> bool:
        """Run jobs while any is ready. True if there was one."""
        results: list[AttemptResult] = []
        batch = self._exchange(results, may_go_on)
        if not batch:
            return False
        while batch:
            if self.chooser.is_shared:
                batch = self._share(batch, may_go_on)
                continue
            results = self._run(batch)
            self.batches_run += 1
            self.chooser.sizer.learn(batch, results)
            if self._isolation.after_batch():
                self.chooser.sizer.forget(batch)
            batch = self._exchange(results, may_go_on)
        return True

    def _share(self, batch: Sequence[ReadyJob], may_go_on: Callable[[], bool]) -> Sequence[ReadyJob]:
        """Run jobs side by side, claiming more as they end. Returns the first batch that is not for that."""
        from minutely.runner.crew import Crew

        site = self.site
        crew = self._crew = self._crew or Crew(
            site, self.slot, self._executor, self._journal, self._isolation
        )
        claimed_at = time.monotonic()
        self._isolation.begin(1)

        def may_take_more() -> bool:
            if crew.enforcer.is_spoilt or (crew.is_busy and self._isolation.is_disturbed) or not may_go_on():
                self._retire()
            return not (self._has_retired or crew.enforcer.is_lingering)

        try:
            while crew.is_busy or (batch and self.chooser.is_shared):
                crew.shorten_journal()
                if batch:
                    crew.take_on(batch, self.chooser.claim, self.chooser.troubles)
                    claimed_at = time.monotonic()
                has_room = not self._has_retired and any(crew.room().values())
                # One claim takes one queue's jobs, and one for each concurrency key, so more may be ready.
                pause = 0 if has_room and batch else self._pause(time.monotonic() - claimed_at, has_room)
                results = self._gather(pause, listens=has_room and not self.chooser.is_passing_on)
                batch = self._exchange(results, may_take_more)
        except BaseException:
            crew.abandon("Its worker was told to end.", site.config.workers.grace * 0.8)
            raise
        return batch

    def _pause(self, since_claim: float, has_room: bool) -> float:
        """Until the next look at the queue, if no job ends and no bell rings."""
        site = self.site
        if self.chooser.is_passing_on or (self._crew and self._crew.enforcer.is_lingering):
            return min(1, 0.01 + since_claim / 4)
        if not site.plan.rates:
            return WARM_POLL
        pause = WARM_POLL if all(flight.is_dated for flight in self._flights()) else 0.02 + since_claim
        with suppress(Unavailable):
            return (
                min(pause, admission.next_seat(site, self.chooser.looked_at) - site.time())
                if has_room
                else pause
            )
        return 1

    def _gather(self, seconds: float, listens: bool = False) -> list[AttemptResult]:
        assert self._crew
        landed = [] if self.told_to_end else self._crew.gather(seconds, listens)
        for flight in landed:
            name, result = flight.job.name, flight.result
            if result.outcome == "raised":
                self.chooser.note_failure(name, result.job_id, time.monotonic())
            elif result.outcome == "returned":
                self.chooser.forget_failures(name)  # Whatever broke is not in this process.
            elif result.outcome == "timed out":
                self._timeouts.append((name, result))
        self.batches_run += bool(landed)
        if self.told_to_end:
            raise Interrupted
        if landed and not self._is_sharing:
            self._isolation.after_job()
            self._crew.rest()
        return [flight.result for flight in landed]

    def _retire(self) -> None:
        """So that no supervisor counts on the room that it has."""
        if not self._has_retired:
            self._has_retired = True
            with suppress(OSError):
                self.slot.retirement.touch()

    def _exchange(
        self, results: Sequence[AttemptResult], may_go_on: Callable[[], bool]
    ) -> Sequence[ReadyJob]:
        """Record one batch and claim the next in one commit, however long the database makes us wait."""
        site = self.site
        while True:
            batch: Sequence[ReadyJob] = ()
            try:
                if self._keeper:
                    self._keeper.renew_if_stale()
                # Asked before the write lock is ours, and again only if that took a while.
                wanted, asked_at = may_go_on(), time.monotonic()
                # A claim alone need not wait for the disk: if it is lost, its jobs are waiting again.
                with site.db.transaction(bool(results), SHARED_PATIENCE if self._is_sharing else None) as db:
                    if time.monotonic() - asked_at > 0.002:
                        wanted = may_go_on()
                    if self._keeper:
                        cluster(site).lock_slot(self.slot.name)
                        db.prefer_indexes()
                    if results:
                        settle(site, results)
                    if self._crew:
                        self._record_flights()
                    batch = self._claim_batch() if wanted and not self.told_to_end else ()
                    if batch and not (results or db.shared) and claims.any_committed(db):
                        db.after_commit(db.sync)  # No job may act on what a power cut could undo.
                self._timeouts = []
                return batch
            except Unavailable:
                # Only the commit's reply may have been lost, so the next try hands back what was claimed.
                results = [*results, *self._unstarted(batch)]
                if self._is_sharing:
                    results = [*results, *self._gather(SHARED_PATIENCE / 5)]
                    continue
                if self.told_to_end or not results or not self.slot.lock.exists():  # The site may be gone.
                    raise  # The journal has the results, for whoever recovers this slot.
                time.sleep(0.5)

    def _record_flights(self) -> None:
        site = self.site
        for name, result in self._timeouts:
            event = Event("process timed out", name, site.time(), site.host, os.getpid(), result.job_id)
            enqueueing.publish(site, replace(event, detail=result.error or ""))
        if site.plan.rates:
            begun = [
                flight
                for flight in self._flights()
                if not flight.is_dated and flight.result.started_at != flight.start.started_at
            ]
            pacing.note_starts(site, [flight.result for flight in begun])
            for flight in begun:
                flight.is_dated = True

    def _claim_batch(self) -> Sequence[ReadyJob]:
        room = self._crew.room() if self._crew else self.site.plan.per_worker if self._is_replaceable else {}
        return self.chooser.take(room, self._is_sharing)

    def _run(self, batch: Sequence[ReadyJob]) -> list[AttemptResult]:
        """Run a batch until its time is up, noting each start and result in the journal."""
        site, specs, journal = self.site, self.site.plan.jobs, self._journal
        results: list[AttemptResult] = []
        closes, offset = time.monotonic() + batches.BUDGET, self._log_size()
        room = batches.MOST_BYTES
        journal.make_room()
        self._isolation.begin(len(batch))
        for job in batch:
            if loading.must_import(site.plan, job.name):
                # Imports have a time limit of their own, and what they print is no job's output.
                limit = plan.IMPORT_TIMEOUT * 2.0
                start = Start(
                    job.id, self.chooser.claim, site.time(), time.monotonic(), limit, closes, offset, True
                )
                journal.note(*results[-1:], start)
                loading.import_all(site.plan)
                self._isolation.adopt()
                offset = self._log_size()
                if job.queue in site.plan.rates or (
                    job.queue in site.plan.per_worker and self._is_replaceable
                ):
                    self._executor.is_async(job.name)
                    break  # It is claimed anew, with a seat that is dated rightly, or with its neighbours.
            timeout = float(specs[job.name].timeout) if job.name in specs else 60.0
            start = Start(job.id, self.chooser.claim, site.time(), time.monotonic(), timeout, closes, offset)
            room -= journal.note(*results[-1:], start)
            # Noted first and checked after, so that one who reads the journal past `closes` misses no start.
            if self.told_to_end or (results and (room < 0 or time.monotonic() > closes)):
                break
            if not results and self._is_replaceable and os.path.exists(self.slot.retirement):
                break  # The signal may be on its way: see Pool._end_between_jobs.
            result = self._attempt(job, start)
            if (offset := self._log_size()) != start.log_offset:
                result.output = site.redact(logs.output_since(self.slot.log, start.log_offset))
            results.append(result)
            if self.on_result:
                self.on_result(job.name, result)
            if result.holds_queue:
                break
        rest = self._unstarted(batch[len(results) :])
        journal.note(*(rest[:1] or results[-1:]))
        return results + rest

    def _attempt(self, job: ReadyJob, start: Start) -> AttemptResult:
        site, number = self.site, job.attempts + 1
        result = AttemptResult(job.id, start.claim, number, "returned", start.started_at)
        running = RunningJob(site, job.id, job.name, number, start.claim, start.clock + start.timeout)
        try:
            self._executor.alone = running
            has_run = self._executor.run(
                running, job.args or b"", result, job.id in self.chooser.troubles.postponed
            )
        finally:
            self._isolation.after_job()
        if self.told_to_end and result.outcome != "returned":
            raise Interrupted  # It failed because it was being ended, which is the cause to record.
        if has_run:
            result.finished_at, result.seconds = site.time(), time.monotonic() - start.clock
        if result.outcome == "raised" and self._is_replaceable:
            self.chooser.note_failure(job.name, job.id, self._born)
        return result

    def _log_size(self) -> int:
        return 0 if self._log is None else os.lseek(self._log, 0, os.SEEK_END)

    def _unstarted(self, jobs: Sequence[ReadyJob]) -> list[AttemptResult]:
        return [AttemptResult(job.id, self.chooser.claim, job.attempts + 1, "unstarted") for job in jobs]

    def end_on_signal(self, *_: object) -> None:
        again, self.told_to_end = self.told_to_end, True
        if self._crew:
            self._crew.expect_end()
        if not again:
            self._executor.interrupt()
        bell.ring(self.site.workers_bell)


def main(root: str, lock: str, slot_name: str, warm: str) -> None:
    import faulthandler

    locks.keep_from_children(int(lock))
    faulthandler.enable()
    # The plan is pinned: a worker runs one version of the code, and leaves when there is another.
    stored = plan.read(Path(root, "state"))
    site = Site(root, plan=stored or Site(root).plan)
    worker = Worker(site, SlotPaths(site.state, slot_name), captures=True)
    signals.hear_request_to_end(worker.end_on_signal)
    try:
        _serve(worker, bool(warm))
    except Interrupted as error:
        worker.told_to_end = True  # Or it has given up on a job that it could not end.
        sys.stderr.write(where_interrupted(error))  # It is kept as part of the job's output.
    except Unavailable as error:
        print(error, file=sys.stderr)
        sys.exit(1)
    finally:
        site.close()
        # A thread that a job left running must not hold the slot for ever.
        with suppress(RuntimeError):  # The host may refuse the watchdog its thread.
            faulthandler.dump_traceback_later(max(site.config.workers.grace, 1), exit=True)
    if worker.told_to_end:
        signals.end_as_requested()


def _serve(worker: Worker, warm: bool) -> None:
    site, settings = worker.site, worker.site.config.workers
    born = idle_since = time.monotonic()
    retirement = str(worker.slot.retirement)

    def may_go_on() -> bool:
        site.follow_clock()
        # Only work wears a worker out, so that even the tightest limit lets each run one job.
        used = identity.own_peak_memory() if worker.batches_run else 0
        worn = worker.batches_run and (
            time.monotonic() - born > settings.max_age or used > settings.max_memory
        )
        if worker.batches_run == 1 and used > settings.max_memory:
            worker.slot.note_outgrown(used)
        if worn or worker.is_spent or os.path.exists(retirement) or site.stopped:
            return False
        return plan.is_fresh(site.plan, site.root) and not plan.is_overtaken(site.plan, site.state)

    with closing(bell.Bell(site.workers_bell)) as rung:
        while True:
            has_worked = worker.drain(may_go_on)
            seat_in = admission.next_seat(site, worker.chooser.looked_at) - site.time()
            if has_worked:
                idle_since = time.monotonic()
                if seat_in > 1:
                    bell.ring(site.supervisor_bell)
            left = WARM_POLL if warm else idle_since + settings.idle - time.monotonic()
            if left <= 0 or worker.told_to_end or not may_go_on():
                return
            rung.wait(min(left, seat_in))
