"""A host's lease on a shared database: keeping it, ending jobs without it, and taking over from others.

A lock on one host says nothing to another, so here age has to stand in for proof of death. A claim still
guards every write, so a host that was wrongly taken for dead can do no more than run a job in vain.
"""

import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from threading import Event, Thread

from minutely import dispatching
from minutely.errors import MinutelyError
from minutely.outcomes import Ending
from minutely.processes.slots import Slot, Verdict
from minutely.processes.turn import Turn
from minutely.running import RunningJob
from minutely.site import Site
from minutely.store import claims, hosts, opening
from minutely.store.database import Database
from minutely.system import bell, signals

TAKEN_OVER = "This host's lease had lapsed, and another host has taken the job over."
CUT_OFF = "Ended because this host could not reach the database to renew its lease."

# As parts of the lease.
RENEW_EVERY = 1 / 6
GIVE_UP_AFTER = 0.9
LAST_CHANCE = 1 / 3


class Keeper:
    """Renews the lease from a thread with a connection of its own, which also hears other hosts' news.

    The supervisor and each worker have one, so the lease lasts while any of them lives. A worker's is
    given its `slot`, and ends its job if that is no longer this host's to run.
    """

    def __init__(self, site: Site, rings: str | None, slot: str | None = None) -> None:
        self._site, self._rings, self._slot = site, rings, slot
        self._lease = float(site.config.lease)
        self._renewed_at = float("-inf")
        self._silence = 0.0
        self._closed = Event()
        db = opening.postgres(site.location, site.host, self._lease)
        Thread(target=self._keep, args=(db,), daemon=True).start()
        if slot:
            Thread(target=self._count_silence, daemon=True).start()

    def hold(self) -> None:
        """Call it before a claim."""
        self._site.db.guard = self._require_claim
        if time.monotonic() - self._renewed_at > 2 * RENEW_EVERY * self._lease:
            self._renew(self._site.db)

    def close(self) -> None:
        self._closed.set()

    def _renew(self, db: Database) -> None:
        began = time.monotonic()
        hosts.renew(db, self._site.host, self._lease)
        self._renewed_at, self._silence = began, 0

    def _require_claim(self) -> None:
        """At the start of each transaction that a job opens."""
        if (job := RunningJob.active) and not claims.stands(self._site.db, job.id, job.claim):
            raise MinutelyError(f"Job {job.id} was taken over by another host, so it commits nothing here.")

    def _keep(self, db: Database) -> None:
        db.patience = every = RENEW_EVERY * self._lease
        due = time.monotonic() + every
        with closing(db):
            while not self._closed.is_set():
                try:
                    if (left := due - time.monotonic()) <= 0:
                        self._renew(db)
                        job = RunningJob.active if self._slot else None
                        if job and not claims.stands(db, job.id, job.claim) and job is RunningJob.active:
                            self._end_job(TAKEN_OVER)
                        due = time.monotonic() + every
                    elif self._rings is None:
                        self._closed.wait(left)
                    elif db.hear(min(left, 2)):
                        bell.ring(self._rings)
                except Exception:  # The passes tell what is wrong with the database. This must go on.
                    db.close()
                    self._closed.wait(min(1, every / 2))

    def _count_silence(self) -> None:
        """Apart from the renewals, which can hang. Time spent frozen is not counted."""
        step = self._lease / 20
        while not self._closed.wait(step):
            self._silence += step
            if self._silence >= GIVE_UP_AFTER * self._lease and RunningJob.active:
                self._end_job(CUT_OFF)

    def _end_job(self, why: str) -> None:
        """As a supervisor would, for there may be none."""
        slot = Slot(self._site, str(self._slot))
        occupant = slot.read()
        if self._closed.is_set() or not occupant or not signals.hears_requests():
            return
        self._closed.set()
        slot.end(Verdict("stopped", why))
        signals.request_own_end()
        if not occupant.foreground:
            time.sleep(occupant.grace)
            with suppress(OSError):
                slot.press()
            os._exit(1)


def take_over(site: Site, turn: Turn, others: Iterable[str]) -> None:
    """Recover the jobs of those hosts whose lease has lapsed.

    They may only have been cut off together with us, so each first gets a last chance to renew it.
    """
    db, chance = site.db, LAST_CHANCE * site.config.lease
    for host in sorted(others):
        left, doubted = hosts.lease_of(db, host)
        if left > 0 and not doubted:
            turn.pause = min(turn.pause, left)
        elif left > 0 or not doubted or not turn.acts:
            turn.log(f"host {host}: its lease has lapsed; its jobs are recovered unless it is renewed soon")
            turn.again_in(left if doubted else chance)
            if turn.acts and not doubted:
                hosts.doubt(db, host, chance)
        else:
            db.end_transactions_of(host, older_than=chance)
            for ending in _recover(site, host):
                turn.log(f"job {ending.job_id}: {ending.outcome}. {ending.error}")
            turn.again_in(0)


def _recover(site: Site, host: str) -> list[Ending]:
    """The host's journals are out of reach, so no job of a batch is known to have started."""
    with site.db.transaction() as db:
        left, doubted = hosts.lease_of(db, host)
        if left > 0 or not doubted:
            return []
        claimed = [job for job in claims.running(db) if job["host"] == host]
        sizes = Counter((job["slot"], job["claim"]) for job in claimed)
        endings = [
            Ending(
                job["id"],
                job["claim"],
                job["attempts"],
                "killed" if sizes[job["slot"], job["claim"]] == 1 else "stopped",
                job["started_at"],
                site.time(),
                error=f"Its host {host} let its lease lapse: it was killed, frozen or cut off.",
            )
            for job in claimed
        ]
        dispatching.settle(site, endings)
        db.after_commit(site.ring)
    return endings
