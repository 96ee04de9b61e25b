"""Running the ready jobs in this very process, in a worker's slot."""

import os
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager

from minutely.environment import exportable
from minutely.errors import MinutelyError
from minutely.outcomes import Ending
from minutely.processes.execution import Interrupted
from minutely.processes.pool import slot_names
from minutely.processes.recovery import recover
from minutely.processes.slots import Occupant, Slot, Slots, Verdict
from minutely.processes.worker import Worker
from minutely.site import Site
from minutely.system.identity import TOKEN
from minutely.system.signals import hearing_request_to_end


def run_ready(site: Site, on_ending: Callable[[str, Ending], object] | None = None) -> None:
    """Nothing times a job out here, so that it can stand at a breakpoint."""
    slots = Slots(site)
    if len(slots.recorded(lambda name: name.startswith("worker-"))) < site.config.workers.max:
        for name in slot_names(site):
            if lock := slots[name].take():
                with lock:
                    return _work(site, slots[name], on_ending)
    raise MinutelyError(
        f"All {site.config.workers.max} worker slots are taken. Wait, or raise workers.max in tick.toml."
    )


def _work(site: Site, slot: Slot, on_ending: Callable[[str, Ending], object] | None) -> None:
    occupant = Occupant("worker", slot.name, grace=float(site.config.workers.grace))
    slot.clear()
    slot.occupy(occupant)
    pinned = Site(site.root, plan=site.plan)
    pinned.frozen_at = site.frozen_at
    worker = Worker(pinned, slot, captures=False)
    worker.on_ending = on_ending
    try:
        with pinned, chdir(site.root), _as_a_worker(worker, {**exportable(site.env), TOKEN: occupant.token}):
            worker.drain(lambda: not site.stopped)
    except Interrupted:
        raise MinutelyError("The job was interrupted.") from None
    finally:
        worker.close()
        verdict = (slot.read() or occupant).verdict
        recover(site, slot, verdict or Verdict("stopped", "Interrupted in the terminal."))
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
