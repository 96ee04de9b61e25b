"""Running one job, and saying in an AttemptResult what came of it."""

import errno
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
from minutely.errors import FileInUse, MinutelyError, Unavailable, UsageError
from minutely.outcomes import AttemptResult
from minutely.queue import arguments
from minutely.runner import commands, threads
from minutely.runner.commands import LATER_SECONDS
from minutely.site import loading, wrappers
from minutely.site.cluster import cluster
from minutely.site.context import CALLING_JOB
from minutely.site.declarations import Fail, Snooze
from minutely.site.plan import JobSpec
from minutely.store.db.connection import Busy, Refused
from minutely.system.files import PACKAGE_ROOT

if TYPE_CHECKING:
    from traceback import FrameSummary

POSTPONE_SECONDS = 5
ERROR_LIMIT = 16 * 1024

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class Interrupted(BaseException):
    """Raised in a job when its worker is told to end, so that its `finally` blocks run."""


class Executor:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._pid = os.getpid()
        self._functions: dict[str, Callable[..., Any]] = {}
        self._interrupted = False
        self.running: RunningJob | None = None
        threads.follow_jobs()

    def interrupt(self) -> None:
        """From a signal's handler: end the running job, which is then never done, whatever it catches."""
        self._interrupted = True
        cancel = getattr(sys.modules.get("minutely.runner.event_loop"), "interrupt", None)
        if not (cancel and cancel()):
            raise Interrupted

    def run(self, job: RunningJob, data: bytes, result: AttemptResult) -> None:
        """Run `job` with the args in `data`, and fill in `ending`."""
        name = job.name
        try:
            self.running = job
            try:
                spec = self._site.plan.jobs.get(name) or self._unknown(name)
                args = arguments.decode_args(name, data)
                if args.keys() != spec.accepted:
                    arguments.check_names(name, spec, args)
            except UsageError as error:
                raise Fail(error) from None
            function = self._functions.get(name) or self._load(name, spec)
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
        except BaseException as error:
            if self._interrupted:
                raise Interrupted().with_traceback(error.__traceback__) from None
            self._explain(error, result)
        finally:
            self.running, job.is_running = None, False
            if os.getpid() != self._pid:
                os._exit(0)  # A child that the job forked must not go on as a second worker.

    def _unknown(self, name: str) -> JobSpec:
        """In a rolling deploy, a new job may reach a host that has yet to get its code."""
        site = self._site
        if host := cluster(site).declaring(name):
            raise Unavailable(f"The host {site.host} has no job named {name}, so it is left for {host}.")
        return site.plan.spec(name)

    def _load(self, name: str, spec: JobSpec) -> Callable[..., Any]:
        if spec.command is not None:
            self._functions[name] = partial(commands.run, spec)
        else:
            function = loading.declaration(self._site.plan, name).function
            if not name.startswith("minutely.") and (outer := wrappers.in_force()):
                function = partial(_call_wrapped, outer, function)
            self._functions[name] = function
        return self._functions[name]

    def _explain(self, error: BaseException, result: AttemptResult) -> None:
        if isinstance(error, SystemExit) and not error.code:
            return
        if isinstance(error, Snooze):
            result.outcome, result.delay, text = "snoozed", error.seconds, error.reason
        elif isinstance(error, Busy):
            result.outcome, result.delay, text = "snoozed", 1, str(error)
        elif isinstance(error, FileInUse):
            result.outcome, result.delay, text = "snoozed", LATER_SECONDS, str(error)
        elif (isinstance(error, Unavailable) and not isinstance(error, Refused)) or _host_is_exhausted(error):
            result.outcome, result.delay, text = "postponed", POSTPONE_SECONDS, str(error)
        else:
            result.outcome, result.hopeless = "raised", isinstance(error, Fail)
            text = str(error) or "Fail" if isinstance(error, Fail | MinutelyError) else _traceback(error)
        text = self._site.redact(text).encode(errors="replace").decode().replace("\0", "\ufffd")
        if len(text) > ERROR_LIMIT:
            text = f"{text[: ERROR_LIMIT // 2]}\n[cut]\n{text[-ERROR_LIMIT // 2 :]}"
        result.error = text or None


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


def _host_is_exhausted(error: BaseException) -> bool:
    """A full disk, or a fork refused at the limit of processes."""
    if not isinstance(error, OSError):
        return False
    if error.errno in (errno.EAGAIN, errno.ENOMEM):
        import traceback

        return any(
            frame.name in ("_execute_child", "_launch") for frame in traceback.extract_tb(error.__traceback__)
        )
    return error.errno in _NO_ROOM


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
