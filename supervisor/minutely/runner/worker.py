"""A worker: claims jobs, runs them and records their results, until it is idle or out of date."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from minutely.api.running import RunningJob
from minutely.api.site import Site
from minutely.errors import Unavailable
from minutely.outcomes import AttemptResult
from minutely.queue import admission
from minutely.queue.settling import settle
from minutely.runner import batches
from minutely.runner.choosing import LONGEST_PAUSE, Chooser
from minutely.runner.execution import Executor, Interrupted, where_interrupted
from minutely.runner.isolation import Isolation
from minutely.site import loading, plan
from minutely.site.cluster import cluster
from minutely.site.context import Claim
from minutely.slots import logs
from minutely.slots.journal import Journal, Start
from minutely.slots.paths import SlotPaths
from minutely.store import claims
from minutely.store.lanes import ReadyJob
from minutely.system import bell, identity, locks, signals
from minutely.system.files import open_private

if TYPE_CHECKING:
    from minutely.runner.leases import Keeper
    from minutely.runner.sharing import Sharing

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
        self._sharing: Sharing | None = None
        self._keeper: Keeper | None = None
        if site.shared:
            from minutely.runner import leases

            self._keeper = leases.Keeper(
                site, site.workers_bell if captures else None, slot.name, self._running
            )

    @property
    def is_spent(self) -> bool:
        """Whether its jobs have left it unfit for the next."""
        has_retired = self._sharing is not None and self._sharing.has_retired
        return has_retired or self.chooser.distrusts_process or self._isolation.is_spoilt

    def _running(self) -> list[Claim]:
        flights = self._sharing.crew.flights() if self._sharing else []
        jobs = [self._executor.alone, *(flight.job for flight in flights)]
        return [job for job in jobs if job and job.is_running]

    def close(self) -> None:
        self._journal.close()
        if self._keeper:
            self._keeper.close()

    def drain(self, may_go_on: Callable[[], bool]) -> bool:
        """Run jobs while any is ready. True if there was one."""
        batch = self.exchange([], may_go_on)
        if not batch:
            return False
        while batch:
            if self.chooser.is_shared:
                batch = self._share().run(batch, may_go_on)
                continue
            results = self._run(batch)
            self.chooser.sizer.learn(batch, results)
            if self._isolation.after_batch():
                self.chooser.sizer.forget(batch)
            batch = self.exchange(results, may_go_on)
        return True

    def _share(self) -> "Sharing":
        if not self._sharing:
            from minutely.runner.crew import Crew
            from minutely.runner.sharing import Sharing

            crew = Crew(self.site, self.slot, self._executor, self._journal, self._isolation)
            self._sharing = Sharing(self, crew, self._isolation)
        return self._sharing

    def exchange(self, results: Sequence[AttemptResult], may_go_on: Callable[[], bool]) -> Sequence[ReadyJob]:
        """Record one batch and claim the next in one commit, however long the database makes us wait."""
        self.batches_run += bool(results)
        while True:
            batch: Sequence[ReadyJob] = ()
            company = self._sharing if self._sharing and self._sharing.crew.is_busy else None
            try:
                if self._keeper:
                    self._keeper.renew_if_stale()
                # Asked before the write lock is ours, and again only if that took a while.
                wanted, asked_at = may_go_on(), time.monotonic()
                # A claim alone need not wait for the disk: if it is lost, its jobs are waiting again.
                with self.site.db.transaction(bool(results), SHARED_PATIENCE if company else None) as db:
                    if time.monotonic() - asked_at > 0.002:
                        wanted = may_go_on()
                    self._record(results)
                    if wanted and not self.told_to_end:
                        batch = self.chooser.take(self._room(), bool(company))
                    if batch and not (results or db.shared) and claims.any_committed(db):
                        db.after_commit(db.sync)  # No job may act on what a power cut could undo.
                return batch
            except Unavailable:
                # Only the commit's reply may have been lost, so the next try hands back what was claimed.
                results = [*results, *self._unstarted(batch)]
                if company:
                    results = [*results, *company.gather(SHARED_PATIENCE / 5)]
                elif self.told_to_end or not results or not self.slot.lock.exists():  # The site may be gone.
                    raise  # The journal has the results, for whoever recovers this slot.
                else:
                    time.sleep(0.5)

    def _record(self, results: Sequence[AttemptResult]) -> None:
        if self._keeper:
            cluster(self.site).lock_slot(self.slot.name)
            self.site.db.prefer_indexes()
        if results:
            settle(self.site, results)
        if self._sharing:
            self._sharing.record()

    def _room(self) -> Mapping[str, int]:
        """For how many jobs of each queue that may share the worker."""
        if self._sharing:
            return self._sharing.crew.room()
        return self.site.plan.per_worker if self._is_replaceable else {}

    def _run(self, batch: Sequence[ReadyJob]) -> list[AttemptResult]:
        """Run a batch until its time is up, noting each start and result in the journal."""
        site, timeout_of, journal = self.site, self.site.plan.timeout, self._journal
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
                    self._executor.is_async(job.name)  # This loads it, which takes a while too.
                    break  # It is claimed anew, with a seat that is dated rightly, or with its neighbours.
            timeout = timeout_of(job.name)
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
        if self._sharing:
            self._sharing.crew.expect_end()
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
            left = LONGEST_PAUSE if warm else idle_since + settings.idle - time.monotonic()
            if left <= 0 or worker.told_to_end or not may_go_on():
                return
            rung.wait(min(left, seat_in))
