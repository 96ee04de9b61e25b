"""Running a job that is a command."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any

import msgspec

from minutely.api.running import RunningJob, current
from minutely.config.environment import exportable
from minutely.errors import MinutelyError
from minutely.runner.host_faults import NO_PROCESS, CannotStart, CommandFailed
from minutely.site.declarations import Snooze
from minutely.site.plan import JobSpec
from minutely.slots import untold
from minutely.system.process import TOKEN

EXIT_LATER = 75
LATER_SECONDS = 60


def run(spec: JobSpec, /, **args: Any) -> None:
    from minutely.system.spawning import describe_exit, describe_refusal, start_attached

    assert spec.command is not None
    job, command = current(), spec.command
    env = _environment(job, spec)
    if isinstance(command, str) and spec.env.get("SHELL"):
        command = [spec.env["SHELL"], "-c", command]
    folder = Path(job.site.plan.root, os.path.expanduser(spec.cwd))
    if not folder.is_dir():
        raise MinutelyError(f"Cannot run the command: its cwd, {folder}, is not a folder.")
    sys.stdout.flush()
    with _telling(job, spec) as (stdout, stderr):
        try:
            child = start_attached(command, env, folder, stdout, stderr)
        except (FileNotFoundError, PermissionError) as error:
            refusal = describe_refusal(error, command)
            raise MinutelyError(f"Cannot run {refusal} PATH is {env['PATH']}.") from None
        except OSError as error:
            if error.errno in NO_PROCESS:
                raise CannotStart(f"The host refuses to start a process: {error.strerror}.") from None
            raise
        # If this is interrupted the child is left alone, to use its grace time.
        child.communicate(msgspec.json.encode(args) if spec.stdin is None else spec.stdin.encode())
    if child.returncode == EXIT_LATER:
        raise Snooze(LATER_SECONDS)
    if child.returncode:
        raise CommandFailed(f"The command {describe_exit(child.returncode)}.")


def _environment(job: RunningJob, spec: JobSpec) -> dict[str, str]:
    from minutely.system.spawning import host_environment

    env = dict(os.environ)
    if not spec.inherit_env:
        ours = {name: env[name] for name in (TOKEN, "TICK_SITE") if name in env}
        env = {name: value for name, value in host_environment().items() if name not in ("USER", "LANG")}
        env |= ours
    facts = {"JOB_ID": job.id, "ATTEMPT": job.attempt, "DUE": job.due and job.due.isoformat()}
    if job.period:
        facts |= {"PERIOD_START": job.period.start.isoformat(), "PERIOD_END": job.period.end.isoformat()}
    return env | exportable(spec.env) | {f"TICK_{name}": str(value) for name, value in facts.items() if value}


@contextmanager
def _telling(job: RunningJob, spec: JobSpec) -> Iterator[tuple[int | None, int | None]]:
    """The descriptors for the command's output and errors. What `tell` asks for is left for a tick."""
    if spec.tell == "failure":
        yield None, None
        return
    output, taps = bytearray(), list[_Tap]()
    try:
        with ExitStack() as writing:
            # Only one pipe for both streams keeps their order, so there are two only to tell them apart.
            for _ in range(2 if spec.tell == "stderr" else 1):
                taps.append(_Tap(output))
                writing.callback(os.close, taps[-1].inlet)
            yield taps[0].inlet, taps[-1].inlet
        for tap in taps:  # This waits for any child that still holds the pipe.
            tap.join()
    finally:
        for tap in taps:  # A command that is being ended may still have last words.
            tap.join(job.site.config.workers.grace / len(taps) * 0.8)
        if taps and taps[-1].has_heard:
            untold.leave(job.site, job.id, job.name, bytes(output), spec.env.get("MAILTO", ""))


class _Tap(Thread):
    """A pipe whose contents go to the worker's log as they come, and whose end is kept in `output`."""

    def __init__(self, output: bytearray) -> None:
        super().__init__(daemon=True)
        self._output = output
        assert sys.__stdout__
        self._log = sys.__stdout__.buffer
        self._outlet, self.inlet = os.pipe()
        self.has_heard = False
        try:
            self.start()
        except RuntimeError:
            os.close(self._outlet)
            os.close(self.inlet)
            raise CannotStart("The host refuses to start a thread.") from None

    def run(self) -> None:
        with open(self._outlet, "rb", buffering=0) as pipe:
            while data := pipe.read(65536):
                self.has_heard = True
                self._output += data
                del self._output[: -untold.LIMIT]
                with suppress(OSError):  # On a full disk the command must not be left blocked.
                    self._log.write(data)
                    self._log.flush()
