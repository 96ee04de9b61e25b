"""A look at a job that is running, through its worker's journal and log."""

import time
from typing import NamedTuple

from minutely.site.context import Context
from minutely.slots import logs
from minutely.slots.journal import JournalReader
from minutely.slots.paths import SlotPaths
from minutely.store.claims import ClaimedJob
from minutely.store.jobs import Job


class SoFar(NamedTuple):
    seconds: float
    output: str


def so_far(site: Context, job: ClaimedJob | Job) -> SoFar:
    """How long it has run and what it has printed. Another host's output is out of reach."""
    slot = SlotPaths(site.state, str(job.slot))
    start = JournalReader(slot.journal).in_flight if job.host == site.host else None
    if start and (start.job_id, start.claim) == (job.id, job.claim):
        output = site.redact(logs.output_since(slot.log, start.log_offset))
        return SoFar(max(0, round(time.monotonic() - start.clock, 3)), output)
    return SoFar(max(0, round(site.time() - (job.started_at or site.time()), 3)), "")
