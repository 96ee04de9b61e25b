"""A worker: claims jobs, runs them and records their results, until it is idle or out of date."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from minutely.api.running import RunningJob
from minutely.api.site import Site
from minutely.errors import Unavailable
from minutely.outcomes import AttemptResult
from minutely.queue import admission, dispatching
from minutely.queue.settling import settle
from minutely.runner import batches
from minutely.runner.execution import Executor, Interrupted, where_interrupted
from minutely.runner.isolation import Isolation
from minutely.site import loading, plan
from minutely.site.cluster import cluster
from minutely.slots import logs
from minutely.slots.journal import Journal, Start
from minutely.slots.paths import SlotPaths
from minutely.store import hosts, postponements
from minutely.store.lanes import ReadyJob
from minutely.system import bell, identity, locks, signals
from minutely.system.files import open_private

if TYPE_CHECKING:
    from minutely.runner.leases import Keeper

WARM_POLL = 30
AGE_AFTER_FAILURE = 30
"""A failure may have broken what the modules hold. Waiting for this age spares a storm many restarts."""


class Worker:
    """Runs jobs in this process. With `captures`, what each prints to the slot's log is its output."""

    def __init__(self, site: Site, slot: SlotPaths, captures: bool) -> None:
        self.site = site
        self.slot = slot
        self.told_to_end = False
        self.batches_run = 0
        self.looked_at = 0.0
        """When it last looked for jobs, by the site's clock."""
        self.on_result: Callable[[str, AttemptResult], object] | None = None
        self._log = open_private(slot.log, os.O_RDONLY) if captures else None
        self._executor = Executor(site)
        self._isolation = Isolation(site.plan.root, own=captures)
        self._sizer = batches.Sizer()
        self._journal = Journal(slot.journal)
        self._claim = 0
        self._born = time.monotonic()
        self._is_replaceable = captures
        self._failed: set[int] = set()
        self._met_a_retry = False
        self._postponed: set[int] = set()
        self._keeper: Keeper | None = None
        if site.shared:
            from minutely.runner import leases

            self._keeper = leases.Keeper(
                site, site.workers_bell if captures else None, slot.name, lambda: self._executor.running
            )

    @property
    def is_spent(self) -> bool:
        """Whether its jobs have left it unfit for the next."""
        suspect = bool(self._failed) and time.monotonic() - self._born > AGE_AFTER_FAILURE
        return suspect or self._met_a_retry or self._isolation.is_spoilt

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
            results = self._run(batch)
            self.batches_run += 1
            self._sizer.learn(batch, results)
            if self._isolation.after_batch():
                self._sizer.forget(batch)
            batch = self._exchange(results, may_go_on)
        return True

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
                with site.db.transaction(synced=bool(results)) as db:
                    if time.monotonic() - asked_at > 0.002:
                        wanted = may_go_on()
                    if self._keeper:
                        cluster(site).lock_slot(self.slot.name)
                        hosts.prefer_indexes(db)
                    if results:
                        settle(site, results)
                    batch = self._claim_batch() if wanted and not self.told_to_end else ()
                return batch
            except Unavailable:
                # Only the commit's reply may have been lost, so the next try hands back what was claimed.
                results = [*results, *self._unstarted(batch)]
                if self.told_to_end or not results or not self.slot.lock.exists():  # The site may be gone.
                    raise  # The journal has the results, for whoever recovers this slot.
                time.sleep(0.5)

    def _claim_batch(self) -> Sequence[ReadyJob]:
        site = self.site
        dispatching.route(site)
        self.looked_at = site.time()
        ready = dispatching.reserve(site, self._sizer.size)
        batch = self._sizer.cut(ready, site.plan)
        if self._failed and batch:
            batch = list(takewhile(lambda job: job.id not in self._failed, batch))
            self._met_a_retry = not batch
        if lacking := [job.id for job in batch if job.args is None]:
            batch = batches.with_args(site.db, batch, lacking)
        self._postponed = postponements.awaiting_host(site.db, lacking) if lacking else set()
        if batch:
            self._claim = max(self._claim + 1, time.time_ns())
            dispatching.claim(site, batch, self._claim, self.slot.name)
        return batch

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
                start = Start(job.id, self._claim, site.time(), time.monotonic(), limit, closes, offset, True)
                journal.note(*results[-1:], start)
                loading.import_all(site.plan)
                self._isolation.adopt()
                offset = self._log_size()
                if job.queue in site.plan.rates:
                    break  # Its seat was taken for a start that is long past.
            timeout = float(specs[job.name].timeout) if job.name in specs else 60.0
            start = Start(job.id, self._claim, site.time(), time.monotonic(), timeout, closes, offset)
            room -= journal.note(*results[-1:], start)
            # Noted first and checked after, so that one who reads the journal past `closes` misses no start.
            if self.told_to_end or (results and (room < 0 or time.monotonic() > closes)):
                break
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
            has_run = self._executor.run(running, job.args or b"", result, job.id in self._postponed)
        finally:
            self._isolation.after_job()
        if self.told_to_end and result.outcome != "returned":
            raise Interrupted  # It failed because it was being ended, which is the cause to record.
        if has_run:
            result.finished_at, result.seconds = site.time(), time.monotonic() - start.clock
        if result.outcome == "raised" and self._is_replaceable:
            self._failed.add(job.id)
        return result

    def _log_size(self) -> int:
        return 0 if self._log is None else os.lseek(self._log, 0, os.SEEK_END)

    def _unstarted(self, jobs: Sequence[ReadyJob]) -> list[AttemptResult]:
        return [AttemptResult(job.id, self._claim, job.attempts + 1, "unstarted") for job in jobs]

    def end_on_signal(self, *_: object) -> None:
        again, self.told_to_end = self.told_to_end, True
        if self._executor.running and not again:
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
        sys.stderr.write(where_interrupted(error))  # It is kept as part of the job's output.
    except Unavailable as error:
        print(error, file=sys.stderr)
        sys.exit(1)
    finally:
        site.close()
        # A thread that a job left running must not hold the slot for ever.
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
        return not (worn or worker.is_spent or os.path.exists(retirement) or site.stopped) and plan.is_fresh(
            site.plan, site.root
        )

    with closing(bell.Bell(site.workers_bell)) as rung:
        while True:
            has_worked = worker.drain(may_go_on)
            seat_in = admission.next_seat(site, worker.looked_at) - site.time()
            if has_worked:
                idle_since = time.monotonic()
                if seat_in > 1:
                    bell.ring(site.supervisor_bell)
            left = WARM_POLL if warm else idle_since + settings.idle - time.monotonic()
            if left <= 0 or worker.told_to_end or not may_go_on():
                return
            rung.wait(min(left, seat_in))
