"""Kill a site's workers, supervisors and ticks at random while it works, then check the promises.

The seed fixes the jobs, the kinds of victim and how far the work has got at each kill. The instant that a
kill lands on is up to the machine. The evidence is the jobs' own and the process table's. Linux only.
"""

import argparse
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import census
import chaos_jobs
import chaos_steps
import fault_run
from chaos_jobs import LIMIT, WORKERS

from minutely import create_site

CONFIG = f"[workers]\nmax = {WORKERS}\nmin = 1\n\n[queues.narrow]\nlimit = {LIMIT}\n"
BOUNDS = {"worker": WORKERS, "supervisor": 1}
VICTIMS = {"worker": 7, "supervisor": 1.5, "tick": 1.5}
LONGEST_RUN = {"short": 150, "short_write": 40, "short_last": 40, "short_keyed": 40, "uneven": 40}
"""Jobs are enqueued in runs of one kind. The other kinds come up to 10 at a time."""
KINDS = [*LONGEST_RUN, "long", "long_write", "keyed", "limited", "chain", "parent"]
WRITERS = {"short_write", "short_last", "long_write", "keyed", "chain"}
STALL_SECONDS = 60


class Run(NamedTuple):
    name: str
    each: list[dict[str, Any]]


def plan(count: int, random: Random) -> list[Run]:
    """Jobs numbered from 0. A `chain` job enqueues one more, numbered from `count`."""
    runs: list[Run] = []
    n = 0
    while n < count:
        for name in random.sample(KINDS, len(KINDS)):
            size = min(count - n, random.randint(3, LONGEST_RUN.get(name, 10)))
            runs.append(Run(name, [{"n": number} for number in range(n, n + size)]))
            n += size
            for args in runs[-1].each:
                args |= {} if name.startswith("short") else {"seconds": random.uniform(0.005, 0.06)}
                args |= {"account": random.randrange(2)} if name.endswith("keyed") else {}
                args |= {"then": count + args["n"]} if name == "chain" else {}
    return [run for run in runs if run.each]


class Chaos:
    def __init__(self, folder: Path, seed: int) -> None:
        self.root = folder.resolve()
        self.seed = seed
        (self.root / "evidence").mkdir(parents=True)
        (self.root / "jobs").mkdir()
        shutil.copy(chaos_jobs.__file__, self.root / "jobs")
        shutil.copy(chaos_steps.__file__, self.root / "jobs")
        self.site = create_site(self.root, CONFIG)
        self.steps = chaos_steps.Steps(self.site, seed)
        with self.site.transaction() as tx:
            tx.execute("CREATE TABLE writes (n BIGINT NOT NULL)")
        self.enqueued = 0
        self.must_end: set[int] = set()
        self.must_write: set[int] = set()
        self.ledger: dict[str, Counter[str]] = {"start": Counter(), "end": Counter(), "crowded": Counter()}
        self.kills: Counter[str] = Counter()
        self.most: Counter[str] = Counter()
        self.left_behind: list[census.Process] = []
        self.stalled = False
        self._ticks: list[subprocess.Popen[bytes]] = []
        self._timing = Random(seed)
        self._read = 0
        self._next_tick = self._progressed = time.monotonic()

    def enqueue(self, run: Run) -> None:
        self.site.enqueue_many(run.name, run.each)
        self.enqueued += len(run.each)
        numbers = {args[key] for args in run.each for key in ("n", "then") if key in args}
        # One that is killed after its commit is done, though it never noted its end.
        (self.must_write if run.name in WRITERS else self.must_end).update(numbers)

    def run(self, jobs: int, kills: int) -> None:
        """Kills are spread over the work, and work is fed in step with them, so neither outruns the other."""
        random = Random(self.seed)
        runs = plan(jobs, random)
        try:
            for mark in sorted(random.randrange(jobs) for _ in range(kills)):
                while runs and self.enqueued < mark + 15 * jobs / kills:
                    self.enqueue(runs.pop(0))
                self.steps.feed()
                (kind,) = random.choices(list(VICTIMS), list(VICTIMS.values()))
                self._kill_one(kind, mark, random.uniform(0, 0.2 if kind == "tick" else 0.02))
            for run in runs:
                self.enqueue(run)
            while not self.stalled and self.site.query_one(
                "SELECT 1 FROM jobs WHERE state = 'waiting' OR state = 'running' LIMIT 1"
            ):
                self._watch()
        finally:
            self._stop()

    def _kill_one(self, kind: str, mark: int, delay: float) -> None:
        while not self.stalled:
            self._watch()
            if len(self.ledger["start"]) >= mark:
                if kind == "tick":
                    self._start_ticks()
                time.sleep(delay)
                victims = [process for process in self._watch() if process.kind == kind]
                if victims and census.kill(self._timing.choice(victims), self.root):
                    self.kills[kind] += 1
                    self._progressed = time.monotonic()
                    return
                delay /= 2

    def _watch(self) -> list[census.Process]:
        """Stand in for cron, at a far higher rate, and count the processes."""
        time.sleep(0.003)
        self.read_ledger()
        alive = census.census(self.root)
        counts = Counter(process.kind for process in alive)
        self.most |= counts
        self._ticks = [tick for tick in self._ticks if tick.poll() is None]
        if not self._ticks and (not counts["supervisor"] or time.monotonic() > self._next_tick):
            self._start_ticks()
        self.stalled = time.monotonic() - self._progressed > STALL_SECONDS
        return alive

    def _start_ticks(self) -> None:
        self._next_tick = time.monotonic() + 2
        for _ in range(min(self._timing.randint(1, 3), 4 - len(self._ticks))):
            self._ticks.append(self._tick())

    def _tick(self, *args: str) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", "minutely", "--site", str(self.root), *args]
        with open(self.root / "evidence" / "ticks.log", "ab") as log:
            return subprocess.Popen(command, cwd=self.root, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _stop(self) -> None:
        for tick in self._ticks:
            tick.wait()
        self._tick("stop").wait()
        self.site.close()
        self.left_behind = [
            process for process in census.census(self.root) if census.kill(process, self.root)
        ]

    def read_ledger(self) -> None:
        with open(self.root / "evidence" / "ledger", "a+b") as file:
            file.seek(self._read)
            *lines, _ = file.read().split(b"\n")
        for line in lines:
            self._read += len(line) + 1
            self._progressed = time.monotonic()
            word, subject = line.decode().split()
            self.ledger[word][subject] += 1

    @property
    def reruns(self) -> int:
        return self.ledger["start"].total() - len(self.ledger["start"])

    def breaches(self) -> dict[str, list[Any]]:
        """Each check, with the cases that fail it."""
        self.read_ledger()
        with closing(sqlite3.connect(self.root / "state" / "tick.db")) as db:
            writes = Counter(n for (n,) in db.execute("SELECT n FROM writes NOT INDEXED"))
            undone = db.execute("SELECT id, state, error FROM jobs WHERE state <> 'done'").fetchall()
            integrity = [line for (line,) in db.execute("PRAGMA integrity_check") if line != "ok"]
        crowded, ended = self.ledger["crowded"], set(map(int, self.ledger["end"]))
        logs = [*self.root.glob("state/logs/supervisor.log*"), *self.root.glob("evidence/ticks.log")]
        return {
            "jobs lost": sorted((self.must_end - ended) | (self.must_write - writes.keys())),
            "jobs not done": undone,
            "jobs running twice at once": [name for name in crowded if name.startswith("job-")],
            "final writes made twice": [n for n, count in writes.items() if count > 1],
            "reruns beyond one for each killed worker": [*range(self.kills["worker"], self.reruns)],
            **self.steps.breaches(),
            "concurrency keys broken": [name for name in crowded if name.startswith("key-")],
            "queue limits passed": [name for name in crowded if name == "queue"],
            "process bounds passed": [kind for kind, bound in BOUNDS.items() if self.most[kind] > bound]
            + [name for name in crowded if name == "workers"],
            "processes left after `tick stop`": self.left_behind,
            "crashes of a tick or supervisor": [log.name for log in logs if b"Traceback" in log.read_bytes()],
            "stalls": [f"no progress for {STALL_SECONDS} s"] * self.stalled,
            "faults found by integrity_check": integrity,
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--faults", type=int, default=fault_run.FULL_RUN, help="to inject after the kills")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.jobs < 1 or options.kills < 0:
        parser.error("--jobs must be at least 1, and --kills at least 0")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the site is stopped.
    os.environ.pop("TICK_DATABASE", None)
    chaos, began = Chaos(Path(tempfile.mkdtemp(prefix="chaos-")), options.seed), time.monotonic()
    chaos.run(options.jobs, options.kills)
    breaches = chaos.breaches()
    chained = len(chaos.must_end | chaos.must_write) - chaos.enqueued
    print(f"seed {options.seed}, {time.monotonic() - began:.0f} s")
    print(f"jobs: {chaos.enqueued:,}, and {chained:,} more from final transactions")
    print(f"final writes: {len(chaos.must_write):,}")
    print(f"jobs in graphs: {len(chaos.steps.nodes):,}; with checkpoints: {chaos.steps.imports:,}")
    print(f"SIGKILLs: {chaos.kills.total():,} ({_by_kind(chaos.kills)})")
    print(f"jobs run again: {chaos.reruns:,}")
    print(f"most at once: {_by_kind(chaos.most)}")
    if not conclude(chaos, breaches):
        return 1
    return 0 if options.faults < 1 or fault_run.run(options.faults, options.seed) else 1


def conclude(chaos: Chaos, breaches: dict[str, list[Any]]) -> bool:
    """Print each check, and remove the site if all have passed."""
    for check, cases in breaches.items():
        print(f"{check}: {len(cases)}", *cases[:5])
    if any(breaches.values()):
        print(f"FAILED. The site is kept in {chaos.root}")
        return False
    shutil.rmtree(chaos.root)
    return True


def _by_kind(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in VICTIMS)


if __name__ == "__main__":
    sys.exit(main())
