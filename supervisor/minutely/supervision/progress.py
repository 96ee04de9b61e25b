"""Noticing that work stands still, whatever the cause, and finding out what can be known of it."""

from minutely.errors import Unavailable
from minutely.problems import Problem
from minutely.site.context import Context
from minutely.slots.journal import JournalReader
from minutely.slots.slot import Slot, SlotRecord
from minutely.store import claims
from minutely.store.claims import ClaimedJob
from minutely.supervision.pass_state import LASTING, PassState
from minutely.system import identity
from minutely.times import format_duration

PATIENCE = 10
"""A worker that stands still between jobs for so many seconds is replaced."""
SHORT_PATIENCE = 2
"""Or for so many, if its journal has its results: it may hold the very lock that all are waiting for."""
OUTGROWN_IN_A_ROW = 3
STALLED = "stalled"
"""The key of the doubt that ready work does not start."""


def unrecorded(journal: JournalReader, claimed: list[ClaimedJob]) -> list[ClaimedJob]:
    """The jobs that a worker has run, and whose results only its journal has."""
    ran = {result.job_id for result in journal.results(claimed) if result.outcome != "unstarted"}
    return [job for job in claimed if job.id in ran]


def is_stuck(site: Context, this_pass: PassState, slot: Slot, claimed: list[ClaimedJob]) -> bool:
    """Whether to replace a worker that runs no job, and yet neither records its claims nor leaves."""
    record = slot.record
    if not record or not (claimed or this_pass.winding_up):
        return False
    lasted = this_pass.doubt(f"{slot.name} records", f"{record.token} {[job.claim for job in claimed[:1]]}")
    if claimed and lasted > LASTING:
        cause = f"{slot.name} has not recorded job {claimed[0].id} ({claimed[0].name}) for {_span(lasted)}."
        this_pass.report(_explained(site, f"{slot.name} records", cause, [slot]))
    if lasted < SHORT_PATIENCE or not can_be_replaced(slot, record):
        return False
    # On a full disk its results may be in its memory alone, and their jobs would have to run again.
    safe = bool(unrecorded(JournalReader(slot.journal), claimed))
    return safe or (lasted > PATIENCE and (this_pass.winding_up or identity.is_frozen(record.process)))


def can_be_replaced(slot: Slot, record: SlotRecord) -> bool:
    return slot.is_in_sight and not record.foreground


def stalled_for(
    site: Context, this_pass: PassState, job_id: int, claimed: list[ClaimedJob], idle: list[Slot]
) -> float:
    """For how long work has been ready and a slot free, while no job has started or finished."""
    about = f"{claims.last_finish(site.db)} {max((job.claim for job in claimed), default=0)}"
    lasted = this_pass.doubt(STALLED, about)
    if lasted > LASTING:
        cause = (
            f"Job {job_id} is ready and a worker's slot is free, but nothing has started for {_span(lasted)}."
        )
        this_pass.report(_explained(site, STALLED, cause, idle))
    return lasted


def _explained(site: Context, key: str, cause: str, workers: list[Slot]) -> Problem:
    """The problem, with what a try at the database and a look at the workers can add to its cause."""
    try:
        with site.db.transaction():
            pass
    except Unavailable as error:
        return Problem(key, f"{cause} {error.cause}", error.cure)
    for slot in workers:
        if slot.record and identity.is_frozen(slot.record.process):
            cause += f" {slot.name} (pid {slot.record.process.pid}) is frozen."
    return Problem(key, cause, "See `tick logs` and `tick doctor`. `tick restart` replaces all processes.")


def _span(seconds: float) -> str:
    return format_duration(round(seconds))


def check_memory(site: Context, this_pass: PassState) -> None:
    """Report it if `workers.max_memory` lets no worker run a second job."""
    outgrown, limit = this_pass.memory.outgrown, site.config.workers.max_memory
    if len(outgrown) >= OUTGROWN_IN_A_ROW and min(outgrown) > limit:
        cause = (
            f"Each worker is replaced after one job, because it takes {max(outgrown) / 2**20:.0f} MB "
            f"and workers.max_memory is {limit / 2**20:.0f} MB."
        )
        cure = "Raise workers.max_memory in tick.toml, or import less in the job modules."
        this_pass.report(Problem("memory", cause, cure))
