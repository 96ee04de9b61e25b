"""A worker: claims jobs, runs them and records their endings, until it is idle or out of date."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from minutely import dispatching, plan
from minutely.errors import Unavailable
from minutely.outcomes import Ending
from minutely.processes import batches, logs
from minutely.processes.batches import Start
from minutely.processes.execution import Executor, Interrupted, where_interrupted
from minutely.processes.paths import SlotPaths
from minutely.running import RunningJob
from minutely.site import Site
from minutely.store import claims
from minutely.store.database import Row
from minutely.system import bell, identity, locks, signals
from minutely.system.files import open_private

if TYPE_CHECKING:
    from minutely.processes.leases import Keeper

WARM_POLL = 30


class Worker:
    def __init__(self, site: Site, slot: SlotPaths, captures: bool) -> None:
        self.site = site
        self.slot = slot
        self.told_to_end = False
        self.in_job = False
        self.has_worked = False
        self.on_ending: Callable[[str, Ending], object] | None = None
        self._log = open_private(slot.log, os.O_RDONLY) if captures else None
        self._executor = Executor(site)
        self._sizer = batches.Sizer()
        self._journal = batches.Journal(slot.journal)
        self._claim = 0
        self._keeper: Keeper | None = None
        if site.shared:
            from minutely.processes import leases

            self._keeper = leases.Keeper(site, site.workers_bell if captures else None, slot.name)

    def close(self) -> None:
        self._journal.close()
        if self._keeper:
            self._keeper.close()

    def drain(self, may_go_on: Callable[[], bool]) -> bool:
        """Run jobs while any is ready. True if there was one."""
        endings: list[Ending] = []
        batch = self._exchange(endings, may_go_on)
        if not batch:
            return False
        while batch:
            endings = self._run(batch)
            self.has_worked = True
            self._sizer.learn(batch, endings)
            batch = self._exchange(endings, may_go_on)
        return True

    def _exchange(self, endings: Sequence[Ending], may_go_on: Callable[[], bool]) -> Sequence[Row]:
        """Record one batch and claim the next in one commit, however long the database makes us wait."""
        site = self.site
        while True:
            batch: Sequence[Row] = ()
            try:
                if self._keeper:
                    self._keeper.hold()
                # Asked before the write lock is ours, and again only if that took a while.
                wanted, asked_at = may_go_on(), time.monotonic()
                # A claim alone need not wait for the disk: if it is lost, its jobs are waiting again.
                with site.db.transaction(synced=bool(endings)) as db:
                    if time.monotonic() - asked_at > batches.SHORT:
                        wanted = may_go_on()
                    if self._keeper:
                        claims.lock_slot(db, site.host, self.slot.name)
                        db.prefer_indexes()
                    if endings:
                        dispatching.settle(site, endings)
                    batch = self._claim_batch() if wanted and not self.told_to_end else ()
                return batch
            except Unavailable:
                # Only the commit's reply may have been lost, so the next try hands back what was claimed.
                endings = [*endings, *self._unstarted(batch)]
                if self.told_to_end or not endings or not self.slot.lock.exists():  # The site may be gone.
                    raise  # The journal has the endings, for whoever recovers this slot.
                time.sleep(0.5)

    def _claim_batch(self) -> Sequence[Row]:
        site = self.site
        dispatching.route(site)
        ready = dispatching.reserve(site, self._sizer.size)
        batch = self._sizer.cut(ready, site.plan.limits)
        if batch:
            self._claim = max(self._claim + 1, time.time_ns())
            claims.claim(
                site.db, [row[0] for row in batch], self._claim, site.host, self.slot.name, site.time()
            )
        return batch

    def _run(self, batch: Sequence[Row]) -> list[Ending]:
        site, claim, log, specs = self.site, self._claim, self._log, self.site.plan.jobs
        endings: list[Ending] = []
        offset = 0 if log is None else os.lseek(log, 0, os.SEEK_END)
        clock, wall = time.monotonic(), site.time()
        closes = clock + batches.BUDGET
        journal = self._journal
        journal.make_room()
        for id, name, data, attempts, *_ in batch:
            timeout = float(specs[name].timeout) if name in specs else 60.0
            start = Start(id, claim, wall, clock, timeout, closes, offset)
            journal.note(*endings[-1:], start)
            # Noted first and checked after, so that one who reads the journal past `closes` misses no start.
            if self.told_to_end or (endings and time.monotonic() > closes):
                break
            ending = Ending(id, claim, attempts + 1, "returned", wall)
            os.chdir(site.plan.root)
            self.in_job = True
            self._executor.run(RunningJob(site, id, name, attempts + 1, claim, clock + timeout), data, ending)
            self.in_job = False
            if self.told_to_end and ending.outcome != "returned":
                raise Interrupted  # It failed because it was being ended, which is the cause to record.
            clock, wall = time.monotonic(), site.time()
            ending.finished_at, ending.seconds = wall, clock - start.clock
            if log is not None and (offset := os.lseek(log, 0, os.SEEK_END)) != start.log_offset:
                ending.output = site.redact(logs.output_since(self.slot.log, start.log_offset))
            endings.append(ending)
            if self.on_ending:
                self.on_ending(name, ending)
        rest = self._unstarted(batch[len(endings) :])
        journal.note(*(rest[:1] or endings[-1:]))
        return endings + rest

    def _unstarted(self, jobs: Sequence[Row]) -> list[Ending]:
        return [Ending(row[0], self._claim, row[3] + 1, "unstarted") for row in jobs]

    def end_on_signal(self, *_: object) -> None:
        self.told_to_end = True
        if self.in_job:
            self.in_job = False
            raise Interrupted
        bell.ring(self.site.workers_bell)


def main(root: str, slot_name: str, lock: str, warm: str) -> None:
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
        worn = worker.has_worked and (
            time.monotonic() - born > settings.max_age or identity.own_peak_memory() > settings.max_memory
        )
        return not (worn or os.path.exists(retirement) or site.stopped) and plan.is_fresh(
            site.plan, site.root
        )

    with closing(bell.Bell(site.workers_bell)) as rung:
        while True:
            if worker.drain(may_go_on):
                idle_since = time.monotonic()
                bell.ring(site.supervisor_bell)
            left = WARM_POLL if warm else idle_since + settings.idle - time.monotonic()
            if left <= 0 or worker.told_to_end or not may_go_on():
                return
            rung.wait(left)
