"""Running one job, and saying in an AttemptResult what came of it."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from functools import partial
from itertools import dropwhile
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from minutely.api.running import CALLERS_OF_JOBS, RunningJob
from minutely.api.site import Site
from minutely.errors import MinutelyError, UsageError
from minutely.outcomes import POSTPONE_SECONDS, AttemptResult
from minutely.queue import arguments, parking
from minutely.queue.signatures import Signature
from minutely.runner import host_faults, threads
from minutely.runner.host_faults import CannotStart
from minutely.site import loading, wrappers
from minutely.site.cluster import cluster
from minutely.site.context import CALLING_JOB
from minutely.site.declarations import Fail, Snooze
from minutely.site.plan import JobSpec
from minutely.system.files import PACKAGE_ROOT

if TYPE_CHECKING:
    from traceback import FrameSummary

ERROR_LIMIT = 16 * 1024


class Interrupted(BaseException):
    """Raised in a job when its worker is told to end, so that its `finally` blocks run."""


class Executor:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._pid = os.getpid()
        self._functions: dict[str, Callable[..., Any]] = {}
        self._signatures: dict[str, Signature] = {}
        self._wrappers: dict[str, list[wrappers.Wrapper]] = {}
        self._is_async: dict[str, bool] = {}
        self.alone: RunningJob | None = None
        """The job that is running, if it has the process to itself."""
        self.in_company: Callable[[CoroutineType[Any, Any, object]], object] = _awaited
        """How the thread of any other job waits for a coroutine."""
        threads.follow_jobs()

    def interrupt(self) -> None:
        """From a signal's handler: end the job that runs alone."""
        if self.alone:
            self.alone.is_interrupted = True
            cancel = getattr(sys.modules.get("minutely.runner.event_loop"), "interrupt", None)
            if not (cancel and cancel()):
                raise Interrupted

    def is_async(self, name: str) -> bool:
        """Whether a job is an `async def`."""
        if name not in self._is_async:
            import inspect

            self._is_async[name] = False
            with suppress(CannotStart, KeyError):  # It fails, with the cause, when it is run.
                function = self._functions.get(name) or self._load(name, self._site.plan.jobs[name])
                self._is_async[name] = inspect.iscoroutinefunction(function)
        return self._is_async[name]

    def run(self, job: RunningJob, data: bytes, result: AttemptResult, was_postponed: bool = False) -> bool:
        """Run `job` with the args in `data`, and fill in `result`. False if none of its code ran."""
        try:
            function, args = self._prepare(job.name, data, was_postponed)
            result.started_at = self._site.time()  # A rate counts from here.
            # In a context of its own, so that no later job and no write of ours joins what it leaves open.
            self._keep(job, copy_context().run(self._call, job, function, args), result)
        except BaseException as error:
            return self._keep_error(job, error, result)
        finally:
            self.alone, job.is_running = None, False
            if os.getpid() != self._pid:
                os._exit(0)  # A child that the job forked must not go on as a second worker.
        return True

    async def arun(self, job: RunningJob, data: bytes, result: AttemptResult, was_postponed: bool) -> bool:
        """`run`, as a task of its own beside others."""
        try:
            function, args = self._prepare(job.name, data, was_postponed)
            result.started_at = self._site.time()
            CALLING_JOB.set(job)
            outer = self._wrappers.get(job.name)
            with _wrapped(outer, job) if outer else nullcontext():
                try:
                    returned = await function(**args)
                except ExceptionGroup as group:
                    from minutely.runner.event_loop import unwrapped

                    raise unwrapped(group) from group.__cause__
            self._keep(job, returned, result)
        except BaseException as error:
            CALLING_JOB.set(None)
            return self._keep_error(job, error, result)
        finally:
            if os.getpid() != self._pid:
                os._exit(0)
        return True

    def _prepare(
        self, name: str, data: bytes, was_postponed: bool
    ) -> tuple[Callable[..., Any], dict[str, Any]]:
        if was_postponed and (fault := host_faults.lasting(self._site)):
            raise CannotStart(fault)
        try:
            spec = self._site.plan.jobs.get(name) or self._unknown(name)
            args = arguments.decode_args(name, data)
            if args.keys() != spec.accepted:
                arguments.check_names(name, spec, args)
        except UsageError as error:
            raise Fail(error) from None
        function = self._functions.get(name) or self._load(name, spec)
        try:
            if args and name in self._signatures:
                self._signatures[name].convert_args(args, data)
        except UsageError as error:
            raise Fail(error) from None
        return function, args

    def _call(self, job: RunningJob, function: Callable[..., Any], args: dict[str, Any]) -> object:
        CALLING_JOB.set(job)
        if outer := self._wrappers.get(job.name):
            with _wrapped(outer, job):
                returned = function(**args)
                return self._awaited(job, returned) if type(returned) is CoroutineType else returned
        returned = function(**args)
        return self._awaited(job, returned) if type(returned) is CoroutineType else returned

    def _awaited(self, job: RunningJob, coroutine: "CoroutineType[Any, Any, object]") -> object:
        return _awaited(coroutine) if job is self.alone else self.in_company(coroutine)

    def _keep(self, job: RunningJob, returned: object, result: AttemptResult) -> None:
        if job.is_interrupted:
            raise Interrupted
        result.awaits_sync = job.awaits_sync
        try:
            result.result = None if returned is None else self._signatures[job.name].encode_result(returned)
        except UsageError as error:
            raise Fail(error) from None

    def _keep_error(self, job: RunningJob, error: BaseException, result: AttemptResult) -> bool:
        is_alone = job is self.alone
        if isinstance(error, Interrupted) or (is_alone and isinstance(error, KeyboardInterrupt)):
            raise error
        if isinstance(error, CannotStart):
            result.outcome, result.error = "postponed", self._storable(str(error))
            result.delay = parking.PARKED_SECONDS if error.parked else POSTPONE_SECONDS
            return False
        if os.getpid() != self._pid:
            _end_child(error)
        if job.is_interrupted:
            raise Interrupted().with_traceback(error.__traceback__) from None
        self._explain(job, error, result)
        return True

    def _unknown(self, name: str) -> JobSpec:
        """In a rolling deploy, a new job may reach a host that has yet to get its code."""
        site = self._site
        if host := cluster(site).declaring(name):
            raise CannotStart(f"The host {site.host} has no job named {name}, so it is left for {host}.")
        if parking.awaits_mending(site.plan, name):
            raise CannotStart(f"There is no job named {name!r:.200} yet.{site.plan.hint(name)}", parked=True)
        return site.plan.spec(name)

    def _load(self, name: str, spec: JobSpec) -> Callable[..., Any]:
        if spec.command is not None:
            from minutely.runner import commands

            self._functions[name] = partial(commands.run, spec)
        else:
            try:
                function = loading.declaration(self._site.plan, name).function
            except loading.ImportFailed as error:
                raise CannotStart(error, parking.awaits_mending(self._site.plan, name)) from None
            self._signatures[name] = Signature(name, function)
            if not name.startswith("minutely."):
                self._wrappers[name] = wrappers.in_force()
            self._functions[name] = function
        return self._functions[name]

    def _explain(self, job: RunningJob, error: BaseException, result: AttemptResult) -> None:
        if isinstance(error, SystemExit) and not error.code:
            return
        if isinstance(error, Snooze):
            result.outcome, result.delay, text = "snoozed", error.seconds, error.reason
            result.holds_queue = error.queue
        else:
            import traceback

            result.outcome, result.hopeless = "raised", isinstance(error, Fail)
            text = str(error) or "Fail" if isinstance(error, Fail | MinutelyError) else _traceback(error)
            traceback.clear_frames(error.__traceback__)  # They may hold a lock, or a temporary file.
            if not (result.hopeless or job is self.alone) and host_faults.may_be_a_neighbours(error):
                result.outcome = "interrupted"
            elif not result.hopeless and host_faults.behind(self._site, error, job.deadline):
                result.outcome, result.delay = "postponed", POSTPONE_SECONDS
        result.error = self._storable(text)

    def _storable(self, text: str) -> str | None:
        text = self._site.redact(text).encode(errors="replace").decode().replace("\0", "\ufffd")
        if len(text) > ERROR_LIMIT:
            text = f"{text[: ERROR_LIMIT // 2]}\n[cut]\n{text[-ERROR_LIMIT // 2 :]}"
        return text or None


CALLERS_OF_JOBS.update((Executor._call.__code__, Executor.arun.__code__))


def _wrapped(outer: list[wrappers.Wrapper], job: RunningJob) -> AbstractContextManager[None]:
    job.is_wrapped = True
    return wrappers.within(outer, job)


def _awaited(coroutine: "CoroutineType[Any, Any, object]") -> object:
    from minutely.runner import event_loop

    return event_loop.run(coroutine)


def _end_child(error: BaseException) -> None:
    """End a child that the job forked as Python would end a script."""
    code = error.code if isinstance(error, SystemExit) else _traceback(error)
    if code is None or isinstance(code, int):
        os._exit((code or 0) & 0xFF)
    print(code, file=sys.stderr)
    os._exit(1)


def _traceback(error: BaseException) -> str:
    """What went wrong, and then where, without the engine's first frames."""
    import traceback

    described = traceback.TracebackException.from_exception(error)
    # A syntax error names its own place.
    described.stack[:] = _from_users_code(described.stack) or (
        [] if isinstance(error, SyntaxError) else described.stack[1:]
    )
    what = [line for line in described.format_exception_only() if not line.startswith(" ")]
    return f"{''.join(what[:1]).splitlines()[0]}\n\n{''.join(described.format())}".rstrip()


def where_interrupted(error: Interrupted) -> str:
    """Where a job stood when it was told to end."""
    import traceback

    frames = _from_users_code(traceback.extract_tb(error.__traceback__))
    frames = [frame for frame in frames if not frame.filename.startswith(os.path.dirname(__file__))]
    return "".join(["It was ended here:\n", *traceback.format_list(frames)]) if frames else ""


def _from_users_code(stack: "list[FrameSummary]") -> "list[FrameSummary]":
    """The frames from the first that is neither the engine's nor Python's own."""
    engine = f"{PACKAGE_ROOT}{os.sep}"

    def is_ours(frame: "FrameSummary") -> bool:
        installed = "-packages" in frame.filename and not frame.filename.startswith(engine)
        return not (installed or loading.is_users(frame.filename))

    return list(dropwhile(is_ours, stack))
