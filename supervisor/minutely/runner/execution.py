"""Running one job, and saying in an AttemptResult what came of it."""

import os
import sys
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from itertools import dropwhile
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from minutely.api.running import RunningJob, current
from minutely.api.site import Site
from minutely.errors import MinutelyError, UsageError
from minutely.outcomes import POSTPONE_SECONDS, AttemptResult
from minutely.queue import arguments, parking
from minutely.queue.signatures import Signature
from minutely.runner import commands, host_faults, threads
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
        self._interrupted = False
        self.running: RunningJob | None = None
        threads.follow_jobs()

    def interrupt(self) -> None:
        """From a signal's handler: end the running job, which is then never done, whatever it catches."""
        self._interrupted = True
        cancel = getattr(sys.modules.get("minutely.runner.event_loop"), "interrupt", None)
        if not (cancel and cancel()):
            raise Interrupted

    def run(self, job: RunningJob, data: bytes, result: AttemptResult, was_postponed: bool = False) -> bool:
        """Run `job` with the args in `data`, and fill in `result`. False if none of its code ran."""
        name = job.name
        try:
            if was_postponed and (fault := host_faults.lasting(self._site)):
                raise CannotStart(fault)
            self.running = job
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
            result.started_at = self._site.time()  # A rate counts from here.
            # In a context of its own, so that no later job and no write of ours joins what it leaves open.
            returned = copy_context().run(_call, job, function, args)
            if self._interrupted:
                raise Interrupted
            try:
                result.result = None if returned is None else arguments.encode_result(name, returned)
            except UsageError as error:
                raise Fail(error) from None
        except (Interrupted, KeyboardInterrupt):
            raise
        except CannotStart as error:
            result.outcome, result.error = "postponed", self._storable(str(error))
            result.delay = parking.PARKED_SECONDS if error.parked else POSTPONE_SECONDS
            return False
        except BaseException as error:
            if os.getpid() != self._pid:
                _end_child(error)
            if self._interrupted:
                raise Interrupted().with_traceback(error.__traceback__) from None
            self._explain(error, result)
        finally:
            self.running, job.is_running = None, False
            if os.getpid() != self._pid:
                os._exit(0)  # A child that the job forked must not go on as a second worker.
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
            self._functions[name] = partial(commands.run, spec)
        else:
            try:
                function = loading.declaration(self._site.plan, name).function
            except loading.ImportFailed as error:
                raise CannotStart(error, parking.awaits_mending(self._site.plan, name)) from None
            self._signatures[name] = Signature(name, function)
            if not name.startswith("minutely.") and (outer := wrappers.in_force()):
                function = partial(_call_wrapped, outer, function)
            self._functions[name] = function
        return self._functions[name]

    def _explain(self, error: BaseException, result: AttemptResult) -> None:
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
            if not result.hopeless and host_faults.behind(self._site, error):
                result.outcome, result.delay = "postponed", POSTPONE_SECONDS
        result.error = self._storable(text)

    def _storable(self, text: str) -> str | None:
        text = self._site.redact(text).encode(errors="replace").decode().replace("\0", "\ufffd")
        if len(text) > ERROR_LIMIT:
            text = f"{text[: ERROR_LIMIT // 2]}\n[cut]\n{text[-ERROR_LIMIT // 2 :]}"
        return text or None


def _call(job: RunningJob, function: Callable[..., Any], args: dict[str, Any]) -> object:
    CALLING_JOB.set(job)
    returned = function(**args)
    return _awaited(returned) if type(returned) is CoroutineType else returned


def _call_wrapped(outer: list[wrappers.Wrapper], function: Callable[..., Any], /, **args: Any) -> object:
    job = current()
    return wrappers.call_within(outer, job, partial(_call, job, function, args))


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
