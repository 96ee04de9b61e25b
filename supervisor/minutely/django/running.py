"""One attempt at a task, in the worker: its context, its signals and its result."""

import json
from collections.abc import Callable
from functools import cache
from inspect import iscoroutinefunction
from traceback import format_exception
from typing import Any

from asgiref.sync import sync_to_async
from django.utils import timezone

from minutely import Fail, MinutelyError, RunningJob, Snooze, current
from minutely.django import results
from minutely.django.contract import BaseTaskBackend, base, normalize_json, signals, task_backends
from minutely.django.project import our_alias
from minutely.django.results import AnyTask, Status

_refuse_nan = json.JSONEncoder(allow_nan=False).encode


def job_function(task: AnyTask) -> Callable[..., Any]:
    """The function of a task's job. It reads the arguments from the job's row."""

    def run(**_):  # type: ignore[no-untyped-def]
        attempt = Attempt(task, current())
        try:
            return attempt.succeed(attempt.call())
        except Exception as error:
            attempt.fail(error)
            raise

    async def run_async(**_):  # type: ignore[no-untyped-def]
        # Receivers of the signals are plain code, which may make queries.
        attempt = await sync_to_async(Attempt)(task, current())
        try:
            return await sync_to_async(attempt.succeed)(await attempt.call())
        except Exception as error:
            await sync_to_async(attempt.fail)(error)
            raise

    return run_async if iscoroutinefunction(task.func) else run


@cache
def _our_backend(alias: str) -> BaseTaskBackend:
    """That one if it is ours. A task of another backend has come to the first of ours."""
    is_ours = hasattr(task_backends[alias], "site_folder")
    backend: BaseTaskBackend = task_backends[alias if is_ours else our_alias() or alias]
    return backend


class Attempt:
    def __init__(self, task: AnyTask, job: RunningJob) -> None:
        backend = _our_backend(task.backend)
        self._job, self._sender, self._row = job, type(backend), results.running(job)
        self._result = results.of_job(job.site, self._row, task, backend.alias)
        signals.task_started.send_robust(self._sender, task_result=self._result)

    def call(self) -> Any:
        result = self._result
        context = [base.TaskContext(task_result=result)] if result.task.takes_context else []
        return result.task.func(*context, *result.args, **result.kwargs)

    def succeed(self, returned: object) -> object:
        try:
            value = normalize_json(returned)
            _refuse_nan(value)  # As the engine would, but only after the signal had told of a success.
        except (TypeError, ValueError) as error:
            raise _Unfit from error
        self._finish(Status.SUCCESSFUL, _return_value=value)
        return value

    def fail(self, error: Exception) -> None:
        """Call it while `error` is being handled, since Django's log reads it from there."""
        if isinstance(error, Snooze):
            return
        own = error.__cause__ if isinstance(error, _Unfit) and error.__cause__ else error
        path = "minutely.Fail" if type(own) is Fail else f"{type(own).__module__}.{type(own).__qualname__}"
        traceback = "".join(format_exception(own))
        is_last = self._job.attempt - self._row["forgiven"] >= self._job.site.spec(self._job.name).attempts
        if is_last or isinstance(error, Fail):
            self._result.errors.append(results.Error(exception_class_path=path, traceback=traceback))
            self._finish(Status.FAILED)
        if isinstance(error, Fail | MinutelyError):  # Of these, the engine keeps only the message.
            first = f"{path.removeprefix('builtins.')}: {own}".splitlines()[0]
            raise (Fail if isinstance(error, Fail) else MinutelyError)(f"{first}\n\n{traceback}") from error

    def _finish(self, status: Status, **values: object) -> None:
        results.amend(self._result, status=status, finished_at=timezone.now(), **values)
        # A receiver's fault is logged, and must not make the task run again.
        signals.task_finished.send_robust(self._sender, task_result=self._result)


class _Unfit(Fail):
    """The task has run, so it is not retried, but what it returned cannot be stored."""
