"""Running one job, and saying in an Ending what came of it."""

import errno
import os
import sys
from collections.abc import Callable
from functools import partial
from itertools import dropwhile
from types import CoroutineType
from typing import TYPE_CHECKING, Any

import msgspec

from minutely import arguments, loading
from minutely.errors import FileInUse, MinutelyError, Unavailable, UsageError
from minutely.outcomes import Ending
from minutely.plan import JobSpec
from minutely.running import Fail, RunningJob, Snooze, current
from minutely.site import Site
from minutely.store import hosts
from minutely.store.database import Busy, Dawdled

if TYPE_CHECKING:
    from traceback import FrameSummary

EXIT_LATER = 75
LATER_SECONDS = 60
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

    def run(self, job: RunningJob, data: bytes, ending: Ending) -> None:
        """Run `job` with the args in `data`, and fill in `ending`."""
        name, args = job.name, None
        RunningJob.active = job
        try:
            try:
                spec = self._site.plan.jobs.get(name) or self._unknown(name)
                args = arguments.decode_args(name, data)
                if args.keys() != spec.accepted:
                    arguments.check_names(name, spec, args)
            except UsageError as error:
                raise Fail(error) from None
            result = (self._functions.get(name) or self._load(name, spec))(**args)
            if type(result) is CoroutineType:
                import asyncio

                result = asyncio.run(result)
            try:
                ending.result = None if result is None else arguments.encode_result(name, result)
            except UsageError as error:
                raise Fail(error) from None
        except (Interrupted, KeyboardInterrupt):
            raise
        except BaseException as error:
            self._explain(error, ending)
        finally:
            RunningJob.active = None
            if os.getpid() != self._pid:
                os._exit(0)  # A child that the job forked must not go on as a second worker.

    def _unknown(self, name: str) -> JobSpec:
        """In a rolling deploy, a new job may reach a host that has yet to get its code."""
        site = self._site
        if site.shared and (host := hosts.declaring(site.db, name, but=site.host)):
            raise Unavailable(f"The host {site.host} has no job named {name}, so it is left for {host}.")
        return site.plan.spec(name)

    def _load(self, name: str, spec: JobSpec) -> Callable[..., Any]:
        if spec.command is not None:
            self._functions[name] = partial(_run_command, spec.command)
        else:
            self._functions[name] = loading.declaration(self._site.plan, name).function
        return self._functions[name]

    def _explain(self, error: BaseException, ending: Ending) -> None:
        if isinstance(error, SystemExit) and not error.code:
            return
        if isinstance(error, Snooze):
            ending.outcome, ending.delay, text = "snoozed", error.seconds, error.reason
        elif isinstance(error, Busy):
            ending.outcome, ending.delay, text = "snoozed", 1, str(error)
        elif isinstance(error, FileInUse):
            ending.outcome, ending.delay, text = "snoozed", LATER_SECONDS, str(error)
        elif (isinstance(error, Unavailable) and not isinstance(error, Dawdled)) or _host_is_exhausted(error):
            ending.outcome, ending.delay, text = "postponed", POSTPONE_SECONDS, str(error)
        else:
            ending.outcome, ending.hopeless = "raised", isinstance(error, Fail)
            text = str(error) or "Fail" if isinstance(error, Fail | MinutelyError) else _traceback(error)
        text = self._site.redact(text).encode(errors="replace").decode().replace("\0", "\ufffd")
        if len(text) > ERROR_LIMIT:
            text = f"{text[: ERROR_LIMIT // 2]}\n[cut]\n{text[-ERROR_LIMIT // 2 :]}"
        ending.error = text or None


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
    """Where a job stood when it was told to end. The last frame is the signal's handler."""
    import traceback

    frames = _from_users_code(traceback.extract_tb(error.__traceback__)[:-1])
    return "".join(["It was ended here:\n", *traceback.format_list(frames)]) if frames else ""


def _from_users_code(stack: "list[FrameSummary]") -> "list[FrameSummary]":
    """The frames from the first that is neither the engine's nor Python's own."""
    engine = os.path.dirname(loading.__file__) + os.sep

    def is_ours(frame: "FrameSummary") -> bool:
        installed = "-packages" in frame.filename and not frame.filename.startswith(engine)
        return not (installed or loading.is_users(frame.filename))

    return list(dropwhile(is_ours, stack))


def _run_command(command: str | list[str], /, **args: Any) -> None:
    from minutely.system.spawning import describe_exit, describe_refusal, start_attached

    job = current()
    facts = {"JOB_ID": job.id, "ATTEMPT": job.attempt, "DUE": job.due and job.due.isoformat()}
    if job.period:
        facts |= {"PERIOD_START": job.period.start.isoformat(), "PERIOD_END": job.period.end.isoformat()}
    env = os.environ | {f"TICK_{name}": str(value) for name, value in facts.items() if value}
    sys.stdout.flush()
    try:
        child = start_attached(command, env)
    except (FileNotFoundError, PermissionError) as error:
        raise MinutelyError(f"Cannot run {describe_refusal(error, command)} PATH is {env['PATH']}.") from None
    # If this is interrupted the child is left alone, to use its grace time.
    child.communicate(msgspec.json.encode(args))
    if child.returncode == EXIT_LATER:
        raise Snooze(LATER_SECONDS)
    if child.returncode:
        raise MinutelyError(f"The command {describe_exit(child.returncode)}.")
