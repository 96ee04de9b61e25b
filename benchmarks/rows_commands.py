"""Every command on a new site and on an old one, and a tick with many triggers due."""

import shlex
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from harness import TICK, Bench, Row, Timed, daily_triggers, floor, run, tick, typical, versus
from rows_factory import timed_row

from minutely.cli.main import COMMANDS

EVERYDAY = ("enqueue broken", "jobs", "jobs --state failed", "status")
SCRIPT = [
    "--help",
    "init NEW",
    "--dry-run",
    "-v",
    "enqueue broken",
    "--wait",
    "show ID",
    "retry ID",
    "--inline",
    "jobs",
    "jobs --state failed",
    "dismiss ID",
    "status",
    "status --html NEW",
    "sql 'SELECT count(*) FROM jobs'",
    "crontab",
    "doctor",
    "logs",
    "events",
    "schedule",
    "why t0",
    "run t0",
    "cancel ID",
    "backfill t0 --from 2026-01-01 --until 2026-01-08",
    "pause t0",
    "resume t0",
    "mail test you@example.com",
    "mail list",
    "backup FILE",
    "--site NEW restore FILE",
    "stop",
    "start",
    "restart",
]
"""In an order that gives each something to do. ID is the last job made, and NEW a path to make."""


def _play(bench: Bench, site: Path) -> Iterator[tuple[str, Timed]]:
    scratch = bench.folder()
    stand_ins: dict[str, object] = {"FILE": scratch / "backup.zip"}
    env = {"PATH": str(TICK.parent)}  # So that `doctor` finds no crontab of the user's to read.
    try:
        for number, line in enumerate(SCRIPT):
            stand_ins["NEW"] = scratch / str(number)
            words = [stand_ins.get(word, word) for word in shlex.split(line)]
            yield "floor", floor(site)
            yield (
                line,
                (took := run(site, TICK, *words, env=env, accept=(0, 1) if line == "doctor" else (0,))),
            )
            if words[0] in ("enqueue", "run"):
                stand_ins["ID"] = took.output
    finally:
        tick(site, "stop")
        shutil.rmtree(scratch)
        shutil.rmtree(site)


def commands(bench: Bench) -> Iterator[Row]:
    config = daily_triggers(1, time.gmtime().tm_hour + 12)
    samples: dict[tuple[str, bool], list[Timed]] = defaultdict(list)
    for old in (False, True) * bench.runs:
        site = bench.site(config, like=bench.old_site if old else None)
        tick(site)
        for line, took in _play(bench, site):
            samples[line, old].append(took)
    least = typical(samples["floor", False] + samples["floor", True]).seconds
    yield Row(
        f"The floor. Each pair is a new site and one with {bench.size(1_000_000):,} jobs",
        f"{least * 1000:.1f} ms",
    )
    for line in SCRIPT:
        new, old = typical(samples[line, False]), typical(samples[line, True])
        target = "≤ 12" if line in EVERYDAY else ""
        work = f"`tick {line}`"
        yield versus(work, "s", max(new.seconds, old.seconds), "floor", least, target)._replace(
            figure=f"{new.seconds * 1000:,.0f} and {old.seconds * 1000:,.0f} ms, {old.mib:.0f} MiB",
            peer="floor",
            ratio=f"{new.seconds / least:.1f} and {old.seconds / least:.1f}",
        )
    for name in sorted(COMMANDS.keys() - {word for line in SCRIPT for word in line.split()}):
        yield Row(f"`tick {name}`", "not measured")


def triggers(bench: Bench) -> Iterator[Row]:
    count, samples = bench.size(1000), []
    for _ in range(bench.runs):
        site = bench.site("sandbox = true\n" + daily_triggers(count, hour=2))
        tick(site, "--now", "2027-01-04T00:00")
        try:
            samples.append(tick(site, "--now", "2027-01-04T03:00"))
        finally:
            tick(site, "stop")
    yield timed_row(f"A tick with {count:,} triggers due", typical(samples))
