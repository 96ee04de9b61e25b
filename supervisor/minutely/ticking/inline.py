"""Running the ready jobs in this very process, in a worker's slot."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager

from minutely.api.site import Site
from minutely.config.environment import exportable
from minutely.errors import MinutelyError
from minutely.outcomes import AttemptResult
from minutely.runner.execution import Interrupted
from minutely.runner.worker import Worker
from minutely.slots.logs import Log
from minutely.slots.slot import Slot, SlotRecord, Slots, StopRequest
from minutely.supervision.pool import slot_names
from minutely.supervision.recovery import recover
from minutely.system.process import TOKEN
from minutely.system.signals import hearing_request_to_end
from minutely.ticking import full


def tick_inline(site: Site, log: Log, report: Log) -> bool:
    """A pass that starts nothing, and then the ready jobs. `report` gets a line on each."""

    def on_result(name: str, result: AttemptResult) -> None:
        report(
            f"job {result.job_id} ({name}): {result.outcome} {result.error or result.result or ''}".rstrip()
        )

    if site.stopped:
        raise MinutelyError(full.STOPPED)
    full.one_pass(site, log, detach=False)
    _extend_import_path(site)
    run_ready(site, on_result)
    return full.conclude(site, {}, foreground=True)


def _extend_import_path(site: Site) -> None:
    """Python read PYTHONPATH before .env was known. A worker starts with it, in the site's folder."""
    if folders := exportable(site.env).get("PYTHONPATH"):
        sys.path[:0] = [os.path.abspath(site.root / folder) for folder in folders.split(os.pathsep)]


def run_ready(site: Site, on_result: Callable[[str, AttemptResult], object] | None = None) -> None:
    """Run jobs until none is ready. Nothing times a job out here, so that it can be debugged."""
    slots = Slots(site)
    if len(slots.recorded("worker-")) < site.config.workers.max:
        for name in slot_names(site):
            if lock := slots[name].take():
                with lock:
                    return _work(site, slots[name], on_result)
    raise MinutelyError(
        f"All {site.config.workers.max} worker slots are taken. Wait, or raise workers.max in tick.toml."
    )


def _work(site: Site, slot: Slot, on_result: Callable[[str, AttemptResult], object] | None) -> None:
    record = SlotRecord("worker", slot.name, grace=float(site.config.workers.grace))
    slot.clear()
    slot.occupy(record)
    pinned = Site(site.root, plan=site.plan)
    pinned.frozen_at = site.frozen_at
    worker = Worker(pinned, slot, captures=False)
    worker.on_result = on_result
    try:
        with pinned, chdir(site.root), _as_a_worker(worker, {**exportable(site.env), TOKEN: record.token}):
            worker.drain(lambda: not site.stopped)
    except Interrupted:
        raise MinutelyError("The job was interrupted.") from None
    finally:
        worker.close()
        stop_request = (slot.read() or record).stop_request
        recover(site, slot, stop_request or StopRequest("stopped", "Interrupted in the terminal."))
        slot.clear()


@contextmanager
def _as_a_worker(worker: Worker, variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        with hearing_request_to_end(worker.end_on_signal):
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)
