"""Recording how attempts ended, and with that what becomes of their jobs."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from minutely.outcomes import (
    MOST_POSTPONEMENTS,
    AttemptResult,
    RetryState,
    first_line,
    next_step,
    quote_failure,
)
from minutely.problems import Problem, failure_key
from minutely.queue import enqueueing, pacing, progress, watching
from minutely.site.context import Context
from minutely.site.plan import JobSpec
from minutely.store import claims, holds, jobs, keys, notices, waits
from minutely.store.db.database import Database
from minutely.store.events import Event


def settle(site: Context, results: Sequence[AttemptResult]) -> None:
    """Record results. One whose claim no longer stands, or that is recorded already, changes nothing."""
    with site.db.any_transaction() as db:
        watching.tell_watchers(site)
        if undone := claims.uncommitted(db, [result.job_id for result in results if result.awaits_sync]):
            results = [
                replace(each, outcome="unstarted") if each.job_id in undone else each for each in results
            ]
        pacing.note_starts(site, results)
        if returned := [result for result in results if result.outcome == "returned"]:
            claims.finish(db, returned)
            claims.keep_history(db, returned)
        if len(returned) < len(results):
            _settle_others(site, results)
        progress.keep(site, results)
        released = waits.pass_on(db, [result.job_id for result in results], site.time())
        if released > 1 or (released and not returned):  # A worker goes straight on to the next of a chain.
            db.after_commit(site.ring)


def release_claims(db: Database, now: float) -> None:
    """In a restored database: the jobs that were running fare as under `tick stop`."""
    with db.transaction():
        for result in (claimed.result("stopped") for claimed in claims.running(db)):
            if job := claims.progress(db, result):
                _take_step(db, result, job, JobSpec(), now)
                waits.pass_on(db, [result.job_id], now)


def _settle_others(site: Context, results: Sequence[AttemptResult]) -> None:
    """Those that have not returned. Hundreds may be unstarted, so they share a statement."""
    unstarted: list[AttemptResult] = []
    others: list[AttemptResult] = []
    for result in results:
        if result.outcome == "unstarted" and result.seconds is None:
            unstarted.append(result)
        elif result.outcome != "returned":
            others.append(result)
    if unstarted:
        others += claims.hand_back(site.db, unstarted)
    for result in others:
        if job := claims.progress(site.db, result):
            _settle_one(site, result, job)


def _settle_one(site: Context, result: AttemptResult, job: claims.Progress) -> None:
    spec, now = site.plan.jobs.get(job.name) or JobSpec(), site.time()
    if result.outcome == "postponed" and result.seconds is not None and job.postponed >= MOST_POSTPONEMENTS:
        result = replace(result, outcome="raised")
    state = _take_step(site.db, result, job, spec, now)
    if result.outcome != "unstarted":
        claims.keep_history(site.db, [result])
    id, cause = result.job_id, first_line(result.error)
    if result.holds_queue:
        holds.snooze_queue_of(site.db, id, now, now + result.delay, cause)
    if state == "failed" and spec.alert:
        cure = f"See `tick show {id}`, then `tick retry {id}` or `tick dismiss {id}`."
        quote = quote_failure(result.error, result.output if spec.command else None)
        what = Problem(failure_key(job.name), f"Job {id} ({job.name}) has failed for good.", cure, quote)
        notices.add(site.db, what, now, job.name, result.claim)
    if state == "failed" and not spec.events:  # A hook that fails must not call itself about it.
        enqueueing.publish(
            site, Event("job failed", job.name, now, site.host, job_id=result.job_id, detail=cause)
        )


def _take_step(db: Database, result: AttemptResult, job: claims.Progress, spec: JobSpec, now: float) -> str:
    flags = job.kills > 0, bool(job.committed), bool(job.cancelling), job.advanced_in == result.claim
    state = RetryState(job.used, spec.attempts, spec.backoff, *flags, job.snoozes > 0)
    chance = os.urandom(1)[0] / 256  # Importing `random` would add to each worker and supervisor.
    step = next_step(result, state, chance)
    claims.take_step(db, result, step, now)
    if step.delay and job.unique_key:
        keys.put_off_follow_ups(db, job.unique_key)
    if step.state == "failed" and not spec.alert:
        jobs.dismiss(db, jobs.Filter([result.job_id]), now)
    return step.state
