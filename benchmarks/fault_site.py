"""One site of the fault run, as its user sees it: through commands, SQL, cron's output and the ledger."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any, NamedTuple

import census
import throwaway
from fault_checks import LIMIT, Line, Look, Note

CONFIG = '[workers]\nmax = 2\nmin = {warm:d}\ngrace = "2s"\n'
JOBS = Path(__file__).with_name("fault_jobs.py")


class Kind(NamedTuple):
    waits: bool
    """Cron runs `tick --wait --for`, and not a plain tick."""
    postgres: bool
    warm: bool

    def __str__(self) -> str:
        return f"{'wait' if self.waits else 'tick'}-{'postgres' if self.postgres else 'sqlite'}" + (
            "-warm" * self.warm
        )


class Interrupted(Exception):
    """The run is being ended."""


class Site:
    def __init__(self, root: Path, kind: Kind, user: int | None, minute: int, ending: Event) -> None:
        self.root, self.kind, self.user, self.minute = root, kind, user, minute
        self.module = root / "jobs" / "work.py"
        self.said: list[Line] = []
        self.left_behind: list[census.Process] = []
        self.overlong_ticks: list[float] = []
        self.server: Any = None
        self._url = ""
        self._ending, self._no_more_ticks = ending, Event()
        self._ticks: list[Thread] = []

    @contextmanager
    def running(self, first_tick: float) -> Iterator[None]:
        with ExitStack() as stack:
            self._make(stack)
            stack.callback(self._stop)
            self.command("sql", "SELECT 1").check_returncode()
            self.sql("CREATE TABLE writes (n BIGINT NOT NULL)")
            cron = Thread(target=self._cron, args=(first_tick,))
            cron.start()
            stack.callback(cron.join)
            stack.callback(self._no_more_ticks.set)
            yield

    def _make(self, stack: ExitStack) -> None:
        for name in ("jobs", "state"):
            (self.root / name).mkdir(parents=True)
        if self.kind.postgres:
            import postgres_server

            self.server = stack.enter_context(postgres_server.server())
            self._url = self.server()
            (self.root / ".env").write_text(f"TICK_DATABASE={self._url}\n")
        (self.root / "tick.toml").write_text(CONFIG.format(warm=self.kind.warm))
        (self.root / "ledger").touch()
        shutil.copy(JOBS, self.module)
        self.root.chmod(0o700)
        if self.user:
            for path in (self.root, *self.root.rglob("*")):
                os.chown(path, self.user, self.user)
            stack.enter_context(throwaway.disk(self.root / "state", self.user))
        stack.callback(shutil.copytree, self.root / "state", self.root / "kept", copy_function=_copy_if_file)

    def _stop(self) -> None:
        try:
            self.command("stop")
            for tick in self._ticks:
                tick.join()
        finally:
            self.left_behind = [each for each in census.census(self.root) if census.kill(each, self.root)]
            (self.root / "cron.log").write_text("".join(f"{at:.1f} {text}\n" for at, text in self.said))

    def pause(self, seconds: float) -> None:
        if self._ending.wait(max(0, seconds)):
            raise Interrupted

    def start(self, *command: str, **options: Any) -> "subprocess.Popen[str]":
        """As the site's user, in cron's bare environment."""
        if self.user:
            options |= {"user": self.user, "group": self.user, "extra_groups": []}
        env = {name: os.environ[name] for name in ("PYTHONPATH", "LD_LIBRARY_PATH") if name in os.environ}
        env |= {"PATH": "/usr/bin:/bin", "HOME": str(self.root)}
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        } | options
        return subprocess.Popen(command, cwd=self.root, env=env, errors="replace", process_group=0, **options)

    def _start_tick(self, *args: str, **options: Any) -> "subprocess.Popen[str]":
        limit = ["prlimit", f"--nproc={throwaway.MOST_PROCESSES}"] if self.user else []
        return self.start(
            *limit, sys.executable, "-P", "-m", "minutely", "--site", str(self.root), *args, **options
        )

    def command(self, *args: str) -> "subprocess.CompletedProcess[str]":
        with self._start_tick(*args) as process:
            try:
                output, _ = process.communicate(timeout=LIMIT)
            finally:
                process.kill()
        return subprocess.CompletedProcess(args, process.returncode, output)

    def look(self) -> Look:
        began, done = time.monotonic(), self.command("status")
        return Look(began, time.monotonic(), done.returncode == 0, done.stdout)

    def _cron(self, delay: float) -> None:
        while not self._no_more_ticks.wait(delay):
            next_at, ending = time.monotonic() + self.minute, self.tick()
            if self.minute < 60:  # On a busy machine, ticks that come so often would pile up.
                ending.join()
            delay = next_at - time.monotonic()

    def tick(self) -> Thread:
        """Start one, and keep all that it prints, as cron does. The thread ends when the tick has."""
        process = self._start_tick(*["--wait", "--for", f"{self.minute * 5 // 6}s"] * self.kind.waits)
        began = time.monotonic()

        def listen() -> None:
            assert process.stdout
            with process.stdout as lines:
                for line in lines:
                    self.said.append(Line(time.monotonic(), line.rstrip()))

        def see_it_end() -> None:
            try:
                process.wait(self.minute + LIMIT)
            except subprocess.TimeoutExpired:
                self.overlong_ticks.append(began)
                process.kill()
                process.wait()

        for work in (listen, see_it_end):
            thread = Thread(target=work)
            thread.start()
            self._ticks.append(thread)
        return thread

    def notes(self) -> list[Note]:
        *lines, _ = (self.root / "ledger").read_text().split("\n")
        return [Note(word, int(n), int(attempt), float(at)) for word, n, attempt, at in map(str.split, lines)]

    def connect(self) -> Any:
        """A connection that commits each statement."""
        if self._url:
            import psycopg

            return psycopg.connect(self._url, autocommit=True)
        return sqlite3.connect(self.root / "state" / "tick.db", timeout=LIMIT, isolation_level=None)

    def sql(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        with closing(self.connect()) as db:
            cursor = db.execute(statement.replace("?", "%s") if self._url else statement, values)
            return cursor.fetchall() if cursor.description else []

    def insert(self, jobs: list[tuple[str, dict[str, Any], float]]) -> None:
        """Each is a name, its args and a delay."""
        values = [
            value for name, args, delay in jobs for value in (name, json.dumps(args), time.time() + delay)
        ]
        rows = ", ".join(["(?, ?, ?)"] * len(jobs))
        self.sql(f"INSERT INTO jobs (name, args, run_at) VALUES {rows}", values)


def _copy_if_file(source: str, target: str) -> None:
    if os.path.isfile(source):  # The bells are pipes.
        shutil.copy(source, target)
