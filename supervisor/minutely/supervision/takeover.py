"""Recovering the jobs of another host whose lease has lapsed."""

from collections import Counter
from collections.abc import Iterable

from minutely.outcomes import AttemptResult, Outcome
from minutely.queue.settling import settle
from minutely.site.context import Context
from minutely.store import claims, hosts
from minutely.supervision.pass_state import PassState

LAST_CHANCE = 1 / 3
"""As a part of the lease."""


def take_over(site: Context, this_pass: PassState, others: Iterable[str]) -> None:
    """Recover the jobs of those hosts whose lease has lapsed.

    They may only have been cut off together with us, so each first gets a last chance to renew it.
    """
    db, chance = site.db, LAST_CHANCE * site.config.lease
    for host in sorted(others):
        left, doubted = hosts.lease_of(db, host)
        if left > 0 and not doubted:
            this_pass.no_later_than(left)
        elif left > 0 or not doubted or not this_pass.acts:
            this_pass.log(
                f"host {host}: its lease has lapsed; its jobs are recovered unless it is renewed soon"
            )
            this_pass.again_in(left if doubted else chance)
            if this_pass.acts and not doubted:
                hosts.doubt(db, host, chance)
        else:
            hosts.end_transactions_of(db, host, older_than=chance)
            for result in _recover(site, host):
                this_pass.log(f"job {result.job_id}: {result.outcome}. {result.error}")
            this_pass.again_in(0)


def _recover(site: Context, host: str) -> list[AttemptResult]:
    """Settle a host's jobs. Its journals are out of reach, so no job of a batch is known to have started."""
    with site.db.transaction() as db:
        left, doubted = hosts.lease_of(db, host)
        if left > 0 or not doubted:
            return []
        claimed = [job for job in claims.running(db) if job.host == host]
        sizes = Counter(job.slot for job in claimed)
        unblamed: Outcome = "interrupted" if site.plan.per_worker else "stopped"
        results = [job.result("killed" if sizes[job.slot] == 1 else unblamed) for job in claimed]
        for job, result in zip(claimed, results, strict=True):
            result.started_at, result.finished_at = job.started_at, site.time()
            result.error = f"Its host {host} let its lease lapse: it was killed, frozen or cut off."
        settle(site, results)
        db.after_commit(site.ring)
    return results
