"""A host's lease on a shared database: keeping it, and ending jobs without it.

A lock on one host says nothing to another, so here age has to stand in for proof of death. A claim still
guards every write, so a host that was wrongly taken for dead can do no more than run a job in vain.
"""

import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from threading import Event, Thread
from typing import TYPE_CHECKING

from minutely.site.context import Claim, Context
from minutely.slots.slot import Slot, StopRequest
from minutely.store import claims, hosts, opening
from minutely.store.db.database import Database, lock_timeout
from minutely.system import bell, signals

if TYPE_CHECKING:
    from minutely.store.db.postgres import Postgres

TAKEN_OVER = "This host's lease had lapsed, and another host has taken the job over."
CUT_OFF = "Ended because this host could not reach the database to renew its lease."

# As parts of the lease.
RENEW_EVERY = 1 / 6
GIVE_UP_AFTER = 0.9


class Keeper:
    """Renews the lease from a thread with a connection of its own, which also hears other hosts' news.

    The supervisor and each worker have one, so the lease lasts while any of them lives. A worker's is
    given its `slot` and a way to see the `running` jobs, which it ends if one is no longer this host's.
    """

    def __init__(
        self,
        site: Context,
        rings: str | None,
        slot: str | None = None,
        running: Callable[[], list[Claim]] = list,
    ) -> None:
        self._site, self._rings, self._slot, self._running = site, rings, slot, running
        self._lease = float(site.config.lease)
        self._renewed_at = float("-inf")
        self._silence = 0.0
        self._closed = Event()
        connection = opening.postgres(site.location, site.host, self._lease)()
        Thread(target=self._keep, args=(connection,), daemon=True).start()
        if slot:
            Thread(target=self._count_silence, daemon=True).start()

    def renew_if_stale(self) -> None:
        """Make sure of the lease before a claim, in case the thread has fallen behind."""
        if time.monotonic() - self._renewed_at > 2 * RENEW_EVERY * self._lease:
            self._renew(self._site.db)

    def close(self) -> None:
        self._closed.set()

    def _renew(self, db: Database) -> None:
        began = time.monotonic()
        hosts.renew(db, self._site.host, self._lease)
        self._renewed_at, self._silence = began, 0

    def _keep(self, connection: "Postgres") -> None:
        db, every = Database(lambda: connection), RENEW_EVERY * self._lease
        due = time.monotonic() + every
        with closing(db), lock_timeout(every):
            while not self._closed.is_set():
                try:
                    if (left := due - time.monotonic()) <= 0:
                        self._renew(db)
                        if any(
                            not claims.stands(db, job.id, job.claim) and job.is_running
                            for job in self._running()
                        ):
                            self._end_job(TAKEN_OVER)
                        due = time.monotonic() + every
                    elif self._rings is None:
                        self._closed.wait(left)
                    elif connection.hear(min(left, 2)):
                        bell.ring(self._rings)
                except Exception:  # The passes tell what is wrong with the database. This must go on.
                    connection.close()
                    self._closed.wait(min(1, every / 2))

    def _count_silence(self) -> None:
        """Apart from the renewals, which can hang. Time spent frozen is not counted."""
        step = self._lease / 20
        while not self._closed.wait(step):
            self._silence += step
            if self._silence >= GIVE_UP_AFTER * self._lease and self._running():
                self._end_job(CUT_OFF)

    def _end_job(self, why: str) -> None:
        """As a supervisor would, for there may be none."""
        slot = Slot(self._site, str(self._slot))
        record = slot.read()
        if self._closed.is_set() or not record or not signals.hears_requests():
            return
        self._closed.set()
        slot.end(StopRequest("stopped", why))
        signals.request_own_end()
        if not record.foreground:
            time.sleep(record.grace)
            with suppress(OSError):
                slot.kill_if_overdue()
            os._exit(1)
