"""Django's TaskResult, from the rows of `jobs` and `attempts`."""

import re
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from functools import lru_cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import msgspec
from asgiref.sync import sync_to_async
from django.conf import settings

from minutely import Row, RunningJob, Site
from minutely.django import calls
from minutely.django.contract import base, exceptions

T = TypeVar("T")
AnyTask: TypeAlias = "base.Task[..., Any]"
Result: TypeAlias = "base.TaskResult[Any]"
Status = base.TaskResultStatus

_STATUS = {"waiting": Status.READY, "running": Status.RUNNING, "done": Status.SUCCESSFUL}
# These end an attempt from outside, with no exception of its own.
_STAND_INS = {
    "timed out": "builtins.TimeoutError",
    "killed": "builtins.ChildProcessError",
    "cancelled": "concurrent.futures.CancelledError",
}
_JOBS = """SELECT id, name, args, state, queue, priority, run_at, attempts, forgiven, claim, created_at,
    started_at, finished_at, result FROM jobs"""

if TYPE_CHECKING:
    _Result = base.TaskResult[Any]
else:
    _Result = base.TaskResult


class Error(base.TaskError):
    """Django's own cannot find a class that is inside another, such as `User.DoesNotExist`."""

    @property
    def exception_class(self) -> type[BaseException]:
        with suppress(AttributeError, ValueError):
            found = resolve_name(self.exception_class_path)
            if isinstance(found, type) and issubclass(found, BaseException):
                return found
        return super().exception_class


class _Undoable(_Result):
    """If its transaction rolls back, SQLite gives its id to a later job, which must not pass for it."""

    __slots__ = ()

    def refresh(self) -> None:
        found = self.task.get_backend().get_result(self.id).enqueued_at
        if found and self.enqueued_at and found > self.enqueued_at:
            raise exceptions.TaskResultDoesNotExist(self.id)
        super().refresh()

    async def arefresh(self) -> None:
        await sync_to_async(self.refresh)()


def mark_undoable(site: Site, result: Result) -> None:
    """Call it just after an enqueue inside a transaction."""
    if not site.shared:
        amend(result, __class__=_Undoable, enqueued_at=_time(site.time()))


def stored(site: Site, id: int) -> Row | None:
    return site.query_one(f"{_JOBS} WHERE id = ?", (id,))


def running(job: RunningJob) -> Row:
    """The job's own row. Jobs that were claimed together are read together."""
    return _claimed(job.site, job.claim).pop(job.id, None) or stored(job.site, job.id)


@lru_cache(maxsize=1)
def _claimed(site: Site, claim: int) -> dict[int, Row]:
    return {row["id"]: row for row in site.query(f"{_JOBS} WHERE state = 'running' AND claim = ?", (claim,))}


def history(site: Site, id: int) -> list[Row]:
    """The attempts that have ended, without those that cost nothing, such as a snooze."""
    every = site.query(
        "SELECT claim, outcome, started_at, error, output FROM attempts WHERE job_id = ? ORDER BY claim",
        (id,),
    )
    return [each for each in every if each["outcome"] in ("returned", "raised", *_STAND_INS)]


def of_job(site: Site, job: Row, task: AnyTask, alias: str) -> Result:
    is_running = job["state"] == "running"
    ended = history(site, job["id"]) if job["attempts"] > is_running else []
    # The job may have moved on since its row was read.
    ended = ended[: job["attempts"] - is_running]
    attempts = [*ended, job] if is_running else ended
    errors = [_error(each) for each in ended if each["outcome"] != "returned"]
    if job["state"] == "cancelled" and not (ended and ended[-1]["outcome"] == "cancelled"):
        errors.append(Error(exception_class_path=_STAND_INS["cancelled"], traceback="Cancelled."))
    args, kwargs = calls.unpack(msgspec.json.decode(job["args"]))
    result: Result = base.TaskResult(
        task=_as_enqueued(task, job, alias),
        id=str(job["id"]),
        status=_STATUS.get(job["state"], Status.FAILED),
        enqueued_at=_time(job["created_at"]),
        started_at=_time(attempts[0]["started_at"]) if attempts else None,
        last_attempted_at=_time(attempts[-1]["started_at"]) if attempts else None,
        finished_at=_time(job["finished_at"]),
        args=args,
        kwargs=kwargs,
        backend=alias,
        errors=errors,
        worker_ids=[str(each["claim"]) for each in attempts],
    )
    return amend(result, _return_value=msgspec.json.decode(job["result"])) if job["result"] else result


def amend(frozen: T, **values: object) -> T:
    """Change a frozen object in place, as Django's own backends do."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
    return frozen


def _as_enqueued(task: AnyTask, job: Row, alias: str) -> AnyTask:
    run_after = None if job["run_at"] == job["created_at"] else _time(job["run_at"])
    queue, priority = job["queue"] or task.queue_name, job["priority"]
    if (queue, priority, run_after, alias) == (task.queue_name, task.priority, None, task.backend):
        return task
    # Not `using`, which refuses what `tick enqueue` allows.
    return amend(copy(task), queue_name=queue, priority=priority, run_after=run_after, backend=alias)


def _error(attempt: Row) -> base.TaskError:
    text = attempt["error"] or ""
    if path := _STAND_INS.get(attempt["outcome"]):
        text = f"{text}\n{attempt['output'] or ''}".strip()  # It says where the task stood.
    elif found := re.match(r"([\w.<>]+)(?::[^\n]*)?\n\n(.*)", text, re.DOTALL):
        # The exception as Python prints it, and then the traceback.
        path, text = found[1] if "." in found[1] else f"builtins.{found[1]}", f"{found[2]}\n"
    return Error(exception_class_path=path or "minutely.Fail", traceback=text)


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC if settings.USE_TZ else None)
