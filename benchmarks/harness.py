"""What the groups of rows share: folders, clocks, taking turns, and the rows themselves."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from minutely import create_site

SUBJECTS = Path(__file__).resolve().parent / "subjects"
PEERS = SUBJECTS.parents[1] / ".venv-bench" / "bin"
TICK = Path(sys.executable).with_name("tick")
FLOOR = (
    "import sqlite3; sqlite3.connect('state/tick.db').execute('SELECT 1 FROM triggers LIMIT 1').fetchall()"
)


class Failed(Exception):
    """A row cannot be measured."""


class Timed(NamedTuple):
    seconds: float
    mib: float
    output: str = ""


class Row(NamedTuple):
    work: str
    figure: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    result: str = ""


def spell(value: float, unit: str) -> str:
    number = f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:#.3g}"
    return f"{number}{unit}" if unit.startswith("/") else f"{number} {unit}"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def versus(work: str, unit: str, ours: float, peer: str, theirs: float, target: str = "") -> Row:
    """`target` bounds the ratio of ours to theirs, as in "≥ 5", "≤ 0.5" or "< 1"."""
    ratio = ours / theirs
    row = Row(work, spell(ours, unit), f"{peer}: {spell(theirs, unit)}", f"{ratio:.3g}", target)
    if not target:
        return row
    bound = float(target[1:])
    return row._replace(
        result=verdict({"≥": ratio >= bound, "≤": ratio <= bound, "<": ratio < bound}[target[0]])
    )


def at_most(work: str, unit: str, ours: float, limit: float) -> Row:
    return Row(
        work,
        spell(ours, unit),
        target=f"≤ {spell(limit, unit)}",
        result=verdict(ours <= limit),
    )


def run(folder: Path, *command: object, env: Mapping[str, str] = {}, accept: Sequence[int] = (0,)) -> Timed:
    """From a command's start to its exit, and the peak memory of the largest process that it waited for."""
    done = subprocess.run(
        [sys.executable, "-I", "-S", SUBJECTS / "stopwatch.py", *map(str, command)],
        cwd=folder,
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    if done.returncode or int(figures.split()[2]) not in accept:
        raise Failed(f"{' '.join(map(str, command))} failed: {(output + done.stderr).strip()[-500:]}")
    seconds, kib, _ = figures.split()
    return Timed(float(seconds), int(kib) / 1024, output.strip())


def tick(site: Path, *words: object, accept: Sequence[int] = (0,)) -> Timed:
    return run(site, TICK, "--site", site, *words, accept=accept)


def as_from_cron(site: Path) -> Timed:
    """A tick by the line that `tick crontab` prints. The script that older pips write imports `re` first."""
    return run(site, sys.executable, "-P", "-c", "import minutely.__main__", "--site", site)


def floor(site: Path) -> Timed:
    return run(site, sys.executable, "-c", FLOOR)


def typical(samples: Sequence[Timed]) -> Timed:
    return Timed(median(each.seconds for each in samples), median(each.mib for each in samples))


def in_turns(rounds: int, ways: Mapping[str, Callable[[], Any]], middle: Any = median) -> dict[str, Any]:
    """The median of each way. They take turns, so that all meet the same load."""
    turns = [{name: way() for name, way in ways.items()} for _ in range(rounds)]
    return {name: middle([turn[name] for turn in turns]) for name in ways}


def wait_until(condition: Callable[[], object], pause: float = 0.002, patience: float = 120) -> float:
    """When the first look that found `condition` true began."""
    deadline = time.monotonic() + patience
    while (now := time.monotonic()) < deadline:
        if condition():
            return now
        time.sleep(pause)
    raise Failed(f"Waited {patience} s for {condition.__qualname__}.")


def lines(file: Path) -> list[str]:
    return file.read_text(encoding="ascii").split("\n")[:-1] if file.exists() else []


@contextmanager
def background(folder: Path, *command: object, env: Mapping[str, str] = {}) -> Iterator[int]:
    """Gives the pid. Afterwards a site is stopped, and anything else is sent SIGTERM."""
    with open(folder / "output", "ab") as log:
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=os.environ | env, stdout=log, stderr=log
        )
    with process:
        try:
            yield process.pid
        except Failed as error:
            said = (folder / "output").read_text(encoding="utf-8")[-300:]
            raise Failed(f"{error} {Path(str(command[0])).name} said: {said}") from None
        finally:
            if command[0] == TICK:
                tick(folder, "stop")
            else:
                process.terminate()


class Bench:
    """One run of the benchmark. All that it makes is under `folder`."""

    def __init__(self, folder: Path, scale: float, runs: int) -> None:
        self.root, self.scale, self.runs = folder, scale, runs

    def size(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def folder(self, *programs: str) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.root))
        for program in programs:
            shutil.copy(SUBJECTS / program, folder)
        return folder

    def site(self, config: str = "", database: str = "", like: Path | None = None) -> Path:
        """A site with the benchmark's jobs, and perhaps a copy of another's database."""
        root = self.folder()
        self.folder("work.py", "minutely_app.py").rename(root / "jobs")
        (root / "jobs" / "__pycache__").mkdir()  # Made later, it would count as new code and end the workers.
        if database:
            (root / ".env").write_text(f"TICK_DATABASE={database}\n", encoding="utf-8")
        if like:
            (root / "state").mkdir(0o700)
            for file in like.glob("state/tick.db*"):
                with open(shutil.copy(file, root / "state"), "rb") as copy:
                    os.fsync(copy.fileno())
        create_site(root, config).close()
        return root

    @cached_property
    def old_site(self) -> Path:
        """A site that has really run 1,000,000 jobs."""
        site = self.site()
        produce(site, "bulk", self.size(1_000_000))
        tick(site, "--wait")
        return site


def produce(folder: Path, action: str, count: int, env: Mapping[str, str] = {}) -> float:
    """Enqueue from a process of the subject's own. Gives the seconds spent enqueueing."""
    if (folder / "tick.toml").exists():
        program = [sys.executable, "-m", "jobs.minutely_app"]
    else:
        program = [PEERS / "python", next(folder.glob("*_app.py"))]
    return float(run(folder, *program, action, count, env=env).output)


def daily_triggers(count: int, hour: int) -> str:
    return "".join(
        f'[triggers.t{n}]\ncron = "{n % 60} {hour % 24} * * *"\njob = "small"\nargs = {{ n = 1 }}\n'
        for n in range(count)
    )
