"""Measure Minutely beside its peers, and print the tables of docs/speed.md. Run it by `make bench`.

The sites and databases are made in the temporary folder, so point TMPDIR at the disk to measure.
"""

import argparse
import compileall
import os
import platform
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib.metadata import distributions, version
from pathlib import Path
from tempfile import TemporaryDirectory

import postgres_server
import rows_commands
import rows_django
import rows_factory
import rows_idle
import rows_processes
import rows_queue
import rows_sharing
import rows_steps
from harness import PEERS, Bench, Failed, Row

from minutely import MinutelyError

Group = Callable[[Bench], Iterator[Row]]

TABLES: dict[str, list[Group]] = {
    "Beside the peers": [
        rows_idle.idle,
        rows_queue.drain,
        rows_queue.backlog,
        rows_queue.postgres,
        rows_sharing.naps,
        rows_sharing.crowd,
        rows_sharing.crowd_on_postgres,
        rows_sharing.kinds,
        rows_sharing.taken_key,
        rows_sharing.rates,
        rows_queue.enqueue,
        rows_queue.typed,
        rows_queue.waiting,
        rows_queue.sandbox,
        rows_django.django,
        rows_steps.fan_in,
        rows_steps.chain,
        rows_processes.latency,
        rows_processes.resting,
        rows_processes.recovery,
        rows_factory.report,
        rows_factory.query_report,
    ],
    "At size": [
        rows_commands.commands,
        rows_commands.triggers,
        rows_steps.schedules,
        rows_factory.imports,
        rows_factory.replay,
        rows_factory.year,
    ],
}
NAMES = [group.__name__ for groups in TABLES.values() for group in groups]


def versions() -> str:
    installed = distributions(path=list(map(str, PEERS.parent.glob("lib/*/site-packages"))))
    peers = {each.name.replace("_", "-"): each.version for each in installed}
    parts = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    parts += [f"{name} {version(name)}" for name in ("minutely", "openpyxl", "psycopg")]
    parts += [
        f"{name} {peers[name]}" for name in ("huey", "supervisor", "pgqueuer", "asyncpg", "django-tasks-db")
    ]
    if folder := postgres_server.programs():
        parts.append(
            f"PostgreSQL {subprocess.check_output([folder / 'postgres', '-V'], text=True).split()[2]}"
        )
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return f"{machine}, load {os.getloadavg()[0]:.1f} at the start.\n{', '.join(parts)}."


def print_row(cells: tuple[str, ...]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def measure(group: Group, bench: Bench) -> bool:
    try:
        for row in group(bench):
            print_row(row)
    except (Failed, MinutelyError) as error:
        print_row(Row(group.__name__, f"failed: {' '.join(str(error).split())}"))
        return False
    return True


def main() -> int:
    """Exits with 1 if a row could not be measured. A missed target is only shown."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="such as 0.1, for a tenth of each size")
    parser.add_argument("--runs", type=int, default=3, help="how many runs each median is taken from")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(NAMES):
        parser.error(f"there is no group {unknown.pop()!r}. Choose from {', '.join(NAMES)}")
    if options.scale <= 0 or options.runs < 1:
        parser.error("--scale and --runs must be above 0")
    # Nothing may lead a subject to a real site or database, or make it compile at each start.
    for name in [name for name in os.environ if name.startswith(("TICK_", "PG", "PYTHONDONTWRITEBYTECODE"))]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that all that was started is ended.
    # pip has compiled the peers, but not a checkout.
    for package in ("supervisor", "jobs"):
        compileall.compile_dir(PEERS.parents[1] / package, quiet=1)
    print(versions())
    measured, began = [], time.monotonic()
    with TemporaryDirectory(prefix="bench-") as folder:
        bench = Bench(Path(folder), options.scale, options.runs)
        for title, groups in TABLES.items():
            if chosen := [group for group in groups if group.__name__ in (options.groups or NAMES)]:
                print(f"\n### {title}\n")
                print_row(("Work", "Minutely", "Against", "Ratio", "Target", "Result"))
                print_row(("---",) * len(Row._fields))
                measured += [measure(group, bench) for group in chosen]
    print(f"\nThe run took {time.monotonic() - began:.0f} s.")
    return 0 if all(measured) else 1


if __name__ == "__main__":
    sys.exit(main())
