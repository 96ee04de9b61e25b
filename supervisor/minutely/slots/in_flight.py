"""A look at a job that is running, through its worker's journal and log."""

import time
from typing import NamedTuple

from minutely.site.context import Context
from minutely.slots import logs
from minutely.slots.journal import JournalReader, Start
from minutely.slots.paths import SlotPaths
from minutely.store.claims import ClaimedJob
from minutely.store.jobs import Job


class SoFar(NamedTuple):
    seconds: float
    output: str


def output_of(site: Context, slot: SlotPaths, start: Start) -> str:
    log = slot.output_of(start.job_id) if start.shared_queue else slot.log
    return site.redact(logs.output_since(log, start.log_offset))


def so_far(site: Context, job: ClaimedJob | Job) -> SoFar:
    """How long it has run and what it has printed. Another host's output is out of reach."""
    slot = SlotPaths(site.state, str(job.slot))
    start = JournalReader(slot.journal).start_of(job.id, job.claim) if job.host == site.host else None
    if start:
        return SoFar(max(0, round(time.monotonic() - start.clock, 3)), output_of(site, slot, start))
    return SoFar(max(0, round(site.time() - (job.started_at or site.time()), 3)), "")
