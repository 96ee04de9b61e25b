"""Settling the jobs of a worker that is gone."""

import time

from minutely.outcomes import POSTPONE_SECONDS, AttemptResult
from minutely.queue.settling import settle
from minutely.site.cluster import cluster
from minutely.site.context import Context
from minutely.slots.in_flight import output_of
from minutely.slots.journal import JournalReader
from minutely.slots.slot import Slot, StopRequest
from minutely.store import claims
from minutely.store.claims import ClaimedJob
from minutely.store.postponements import troubles


def claimed_by(site: Context, slot: str) -> list[ClaimedJob]:
    return [job for job in claims.running(site.db) if job.slot == slot and cluster(site).is_ours(job)]


def recover(site: Context, slot: Slot, request: StopRequest) -> list[AttemptResult]:
    """Settle the jobs that a dead worker had claimed, by its journal, and return their results.

    Only a job in flight gets the request's outcome, and not even that if it was meant for another.
    Of several in flight, none is blamed unless the worker itself has done so.
    """
    cluster(site).lock_slot(slot.name)
    claimed, journal = claimed_by(site, slot.name), JournalReader(slot.journal)
    results = journal.results(claimed)
    for job in claimed:
        if start := journal.start_of(job.id, job.claim):
            result = job.result("stopped")
            result.started_at, result.finished_at = start.started_at, site.time()
            if verdict := journal.verdicts.get((job.id, job.claim)):
                result.outcome, result.error = verdict.outcome, verdict.reason
            elif len(journal.in_flight) > 1 and request.outcome != "stopped":
                why = request.reason if request.outcome == "killed" else "Its worker stood still."
                result.outcome, result.error = "interrupted", f"{why} It shared that worker with other jobs."
            elif request.job_id in (None, job.id):
                result.outcome, result.error = request.outcome, request.reason
            if start.importing and result.outcome in ("killed", "timed out"):
                # One death says little about the modules, so the first time the job keeps its place.
                is_first = result.outcome == "killed" and not troubles(site.db, [job.id]).stopped
                result.outcome, result.delay = "stopped" if is_first else "postponed", POSTPONE_SECONDS
                result.error = f"The job modules could not be imported: {result.error}"
            elif slot.is_in_sight:
                result.seconds = max(0, time.monotonic() - start.clock)
            result.output = output_of(site, slot, start) or None
            results.append(result)
    if results:
        settle(site, results)
    return results
