"""A job that has been enqueued, as the program that enqueued it sees it."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from math import inf
from typing import Any, Generic, Literal, TypeVar, cast

from minutely import times
from minutely.api.stalls import SANDBOXED, Stall
from minutely.errors import MinutelyError, UsageError
from minutely.outcomes import first_line
from minutely.queue import progress, values
from minutely.queue.progress import Progress
from minutely.queue.signatures import Signature
from minutely.queue.watching import Watcher
from minutely.site.context import Context
from minutely.site.declarations import DECLARED, Length
from minutely.store import jobs
from minutely.store.db.database import OpenTransaction
from minutely.store.jobs import Standing

Result = TypeVar("Result", covariant=True)
State = Literal["waiting", "running", "done", "failed", "cancelled"]


def wake(site: Context) -> None:
    """Have a supervisor look at the queue now, starting one if need be."""
    from minutely.slots.supervisor_slot import ensure_supervisor

    site.announce()
    ensure_supervisor(site)


class JobFailed(MinutelyError):
    """The job that was waited for has failed for good, or was cancelled. It has `id`, `state` and `error`."""

    id: int
    state: str
    error: str | None


class Handle(Generic[Result]):
    """One job, by its `id`. All else is read afresh each time. `await handle` waits for its result."""

    __slots__ = ("_made_in", "_signature", "_site", "id")

    def __init__(self, site: Context, id: int, signature: Signature | None = None) -> None:
        self.id = id
        self._site = site
        self._signature = signature
        self._made_in: Sequence[OpenTransaction] = ()

    def __repr__(self) -> str:
        return f"<Handle of job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and (self.id, self._site.state) == (other.id, other._site.state)

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def state(self) -> State:
        return cast(State, self._read().state)

    @property
    def error(self) -> str | None:
        """The error of its latest attempt, with any traceback."""
        return self._read().error

    @property
    def progress(self) -> Progress | None:
        """What the job last gave to `current().progress`, if anything."""
        return progress.of_job(self._site, self.id, self._read().claim)

    def wait(self, timeout: Length | None = None) -> Result:
        """Wait for the job to end, through any retries, and return its result.

        It raises JobFailed if the job fails or is cancelled, and TimeoutError after `timeout`, such as "5s".
        """
        deadline = inf if timeout is None else time.monotonic() + times.seconds(timeout)
        if not (job := self._read()).has_ended:
            stall = self._begin_wait()
            with closing(Watcher(self._site)) as watcher:
                while not (job := self._read()).has_ended:
                    if (left := deadline - time.monotonic()) <= 0:
                        raise TimeoutError(
                            f"Job {self.id} ({job.name}) is still {job.state}. {stall.cure()}".strip()
                        )
                    if timeout is None:
                        stall.check()
                    else:
                        stall.run_if_woken()
                    watcher.sleep(left)
        return self._outcome(job)

    def __await__(self) -> Generator[Any, None, Result]:
        from minutely.queue.awaiting import ending

        self._require_kept()
        stall = self._begin_wait()
        check = stall.check if self._site.state in SANDBOXED else None
        job = yield from ending(self._site, self.id, check).__await__()
        return self._outcome(job or self._read())

    def cancel(self) -> bool:
        """Cancel it if it waits, and have it ended if it runs. False if it has ended already."""
        from minutely.queue import mending

        self._require_kept()
        return mending.cancel(self._site, jobs.Filter([self.id]), partial(wake, self._site)) > 0

    def retry(self) -> bool:
        """Run a failed or cancelled job again with a full set of attempts, or make a waiting one ready.

        False if it is blocked, running or done, or if another job has its key.
        """
        from minutely.queue import mending

        self._require_kept()
        return mending.retry(self._site, jobs.Filter([self.id])) > 0

    def _require_kept(self) -> None:
        """Refuse a handle whose enqueue was rolled back, since SQLite gives its id to the next job."""
        if any(transaction.is_undone for transaction in self._made_in):
            raise UsageError(f"There is no job {self.id} for this handle. Its enqueue was rolled back.")

    def _read(self) -> Standing:
        self._require_kept()
        for job in jobs.standing(self._site.db, [self.id]):
            return job
        raise UsageError(f"There is no job {self.id}. It was rolled back, or retention has removed it.")

    def _begin_wait(self) -> Stall:
        if self._site.in_transaction:
            raise UsageError(f"Job {self.id} cannot be waited for inside a transaction.", "Wait after it.")
        stall = Stall(self._site, self.id)
        stall.run_if_woken()
        return stall

    def _outcome(self, job: Standing) -> Result:
        if job.state != "done":
            what = f"failed: {first_line(job.error)}"
            if job.state == "cancelled":  # The error of a job that has run is that of an attempt.
                what = f"was cancelled. {first_line(job.error) if job.claim is None else ''}".rstrip()
            failure = JobFailed(f"Job {job.id} ({job.name}) {what}")
            failure.id, failure.state, failure.error = job.id, job.state, job.error
            raise failure
        signature = self._signature or self._imported_signature(job.name)
        read = signature.decode_result if signature and job.result else values.read_plain
        return cast(Result, read(job.result or "null"))

    def _imported_signature(self, name: str) -> Signature | None:
        """That of the job's function, if this program has imported it."""
        spec = self._site.known.jobs.get(name)
        declared = spec and DECLARED.get((spec.module or "", name))
        return Signature(name, declared.function) if declared else None
