"""Testing your own jobs: a temporary site with a set clock, whose jobs run in the test's process."""

import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from email import message_from_bytes, policy
from email.message import EmailMessage
from pathlib import Path
from textwrap import dedent
from threading import Lock
from typing import Any

import msgspec

from minutely import times
from minutely.api.handles import Handle
from minutely.api.site import SANDBOXES, Site
from minutely.api.stalls import SANDBOXED, Sandboxed
from minutely.config.base import convert
from minutely.config.sections import DEFAULT_MODULES, Config
from minutely.errors import ConfigError, UsageError
from minutely.site import modules
from minutely.site.context import calling_job
from minutely.site.lookalikes import reusing_survey
from minutely.slots.slot import Slots
from minutely.state.files import OUTBOX
from minutely.store import jobs as stored_jobs
from minutely.ticking import control, full, inline

_OURS = b"# Written by a Sandbox.\n"


class Sandbox:
    """A site in the empty `folder`, with `config` as its tick.toml and `sandbox = true` added.

    Until it is closed it catches every enqueue and mail of this process, whichever Site they are made on.

    `jobs` is a folder of job modules to copy, or their source by module name. Copied modules can import what
    the test can, and what lies beside their folder. With `now=None` the clock is the real one. Its database
    and mail stay in the folder unless `config` or `env` say otherwise.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        config: str = "",
        jobs: Mapping[str, str] | str | os.PathLike[str] | None = None,
        now: str | datetime | None = "2027-01-04T00:00",
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.root = Path(os.path.abspath(folder))
        _require_unused(self.root)
        self.root.mkdir(parents=True, exist_ok=True)
        (self.root / ".env").write_bytes(_OURS)
        self._write_config(config)
        # A TICK_DATABASE in the developer's shell must not lead a test to their real database.
        variables = {"TICK_DATABASE": ""}
        if isinstance(jobs, Mapping):
            for name, source in jobs.items():
                self.write_job(name, source)
        elif jobs is not None:
            variables["PYTHONPATH"] = _share_imports(str(self._copy(Path(os.path.abspath(jobs)))))
        variables |= env or {}
        lines = (f"{name}={msgspec.json.encode(value).decode()}\n" for name, value in variables.items())
        (self.root / ".env").write_bytes(_OURS + "".join(lines).encode())
        with reusing_survey(self.root):
            self.site = Site(self.root, now)
        self._draining = Lock()
        SANDBOXES.append(self.site)
        SANDBOXED[self.site.state] = Sandboxed(self.drain, set())

    def write_job(self, module: str, source: str) -> None:
        """Write a job module. Its source may be indented."""
        file = self.root / self._folders[0] / f"{module.replace('.', '/')}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(source), encoding="utf-8")

    def _copy(self, source: Path) -> Path:
        """Copy a folder of job modules, or those of a whole site. Returns the folder of the real site."""
        for folder in self._folders:
            if folder.name and source.parts[-len(folder.parts) :] == folder.parts:
                home = source.parents[len(folder.parts) - 1]
                break
        else:
            if self._folders[0].name and not (source / "tick.toml").exists():
                shutil.copytree(source, self.root / self._folders[0], dirs_exist_ok=True)
                return source.parent
            home = source
        for place in modules.places(home, self._patterns):
            (self.root / place).parent.mkdir(parents=True, exist_ok=True)
            if (home / place).is_dir():
                shutil.copytree(home / place, self.root / place, dirs_exist_ok=True)
            elif (home / place).exists():
                shutil.copy(home / place, self.root / place)
        return home

    def configure(self, config: str) -> None:
        """Replace tick.toml."""
        self._write_config(config)
        self.site.refresh()

    def _write_config(self, config: str) -> None:
        decided, self._patterns = False, DEFAULT_MODULES
        with suppress(tomllib.TOMLDecodeError, ConfigError):  # The site says what is wrong.
            values = tomllib.loads(config)
            decided = "sandbox" in values
            self._patterns = convert({"modules": values.get("modules") or DEFAULT_MODULES}, Config).modules
        self._folders = [modules.fixed_part(pattern) for pattern in self._patterns]
        (self.root / self._folders[0]).mkdir(parents=True, exist_ok=True)
        (self.root / "tick.toml").write_text(
            config if decided else f"sandbox = true\n{config}", encoding="utf-8"
        )

    def set_clock(self, now: str | datetime) -> None:
        self.site.frozen_at = times.instant(now, self.site.zone).timestamp()

    def advance(self, duration: str | float | timedelta) -> None:
        self.site.frozen_at = self.site.time() + times.seconds(duration)

    def tick(self) -> list[str]:
        """Fire what is due, and start nothing. Returns the decisions, as `tick -v` prints them."""
        lines: list[str] = []
        full.one_pass(self.site, lines.append, detach=False)
        return lines

    def drain(self) -> None:
        """Tick, then run jobs until none is ready. A retry is ready once the clock has been advanced."""
        # Threads take turns, since a worker changes the process's folder. A job that waits has the turn.
        with nullcontext() if calling_job() else self._draining:
            self.tick()
            if "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop():
                from concurrent.futures import ThreadPoolExecutor

                # Jobs need an event loop of their own, and this thread has an async test's.
                with ThreadPoolExecutor(1) as aside:
                    aside.submit(inline.run_ready, self.site).result()
            else:
                inline.run_ready(self.site)

    def jobs(self, name: str | None = None, state: str | None = None) -> list[dict[str, Any]]:
        """Rows of the jobs table, oldest first. `args` and `result` are JSON text."""
        which = stored_jobs.Filter(name=name, states=[state] if state else [])
        return [msgspec.structs.asdict(row) for row in stored_jobs.find(self.site.db, which)]

    def result(self, id: int | Handle[Any]) -> Any:
        """What a job returned: plain JSON for an id, typed for a handle. Fails the test unless it is done."""
        (job,) = stored_jobs.standing(self.site.db, [id.id if isinstance(id, Handle) else id])
        if job.state != "done":
            raise AssertionError(f"Job {job.id} ({job.name}) is {job.state}: {job.error}")
        return id.wait() if isinstance(id, Handle) else msgspec.json.decode(job.result or "null")

    def mails(self) -> list[EmailMessage]:
        """What the file transport has sent, oldest first."""
        files = sorted((self.site.state / OUTBOX).glob("*.eml"))
        return [message_from_bytes(file.read_bytes(), policy=policy.default) for file in files]

    def command_line(self, *args: object) -> list[str]:
        now = [] if self.site.frozen_at is None else ["--now", self.site.now().isoformat()]
        return [sys.executable, "-P", "-m", "minutely", "--site", str(self.root), *now, *map(str, args)]

    def command(self, *args: object, timeout: float = 120) -> subprocess.CompletedProcess[str]:
        """Run the real `tick` command, at the sandbox's time."""
        line = self.command_line(*args)
        return subprocess.run(
            line, capture_output=True, encoding="utf-8", timeout=timeout, stdin=subprocess.DEVNULL
        )

    def close(self) -> None:
        """End any processes that commands have left, and catch nothing more."""
        if self.site in SANDBOXES:
            SANDBOXES.remove(self.site)
        SANDBOXED.pop(self.site.state, None)
        if Slots(self.site).recorded():
            self.site.frozen_at = self.site.frozen_at if self.site.config.sandbox else None
            control.stop(self.site)
        self.site.close()

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _require_unused(root: Path) -> None:
    """Refuse a folder with settings that no Sandbox wrote, since they would be overwritten."""
    env = root / ".env"
    is_ours = env.exists() and env.read_bytes().startswith(_OURS)
    if not is_ours and (env.exists() or (root / "tick.toml").exists()):
        raise UsageError(
            f"{root} has a tick.toml or .env of its own.",
            "Give the Sandbox an empty folder, and name the folder of your jobs with jobs=.",
        )


def _share_imports(home: str) -> str:
    """Put the folder of the real site on the test's import path, and return that path for children."""
    if home not in sys.path:
        sys.path.append(home)
    # Last, so that it hides neither the standard library nor the sandbox's own modules.
    return os.pathsep.join([*(folder for folder in map(os.path.abspath, sys.path) if folder != home), home])
