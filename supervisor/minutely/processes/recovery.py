"""Settling the jobs of a worker that is gone."""

import time

from minutely import dispatching
from minutely.outcomes import Ending
from minutely.processes import logs
from minutely.processes.batches import Notes
from minutely.processes.slots import Slot, Verdict
from minutely.site import Site
from minutely.store import claims
from minutely.store.database import Row


def is_ours(site: Site, job: Row) -> bool:
    """Whether a claim was made from this state folder. A container's name may change as it restarts."""
    host = str(job["host"] or site.host)
    return host == site.host or (not site.shared and host.endswith(f"/{site.plan.mark}"))


def claimed_by(site: Site, slot: str) -> list[Row]:
    return [job for job in claims.running(site.db) if job["slot"] == slot and is_ours(site, job)]


def recover(site: Site, slot: Slot, verdict: Verdict) -> list[Ending]:
    """Only the job in flight suffers the verdict, and not even that one if it was meant for another."""
    if site.shared:
        claims.lock_slot(site.db, site.host, slot.name)
    claimed = claimed_by(site, slot.name)
    notes = Notes(slot.journal)
    endings, start = notes.endings(claimed), notes.in_flight
    for job in claimed:
        if start and (job["id"], job["claim"]) == (start.job_id, start.claim):
            meant = verdict.job_id in (None, start.job_id)
            ending = Ending(
                start.job_id, start.claim, job["attempts"], "stopped", start.started_at, site.time()
            )
            if meant:
                ending.outcome, ending.error = verdict.outcome, verdict.why
            if slot.is_in_sight:
                ending.seconds = max(0, time.monotonic() - start.clock)
            ending.output = site.redact(logs.output_since(slot.log, start.log_offset)) or None
            endings.append(ending)
    if endings:
        dispatching.settle(site, endings)
    return endings
