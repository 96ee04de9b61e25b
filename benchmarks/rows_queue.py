"""Throughput: enqueueing and draining."""

import shutil
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import postgres_server
import psycopg
from harness import PEERS, TICK, Bench, Row, background, in_turns, produce, run, tick, versus, wait_until

from minutely import Site
from minutely.testing import Sandbox

JOBS = 50_000


def _rate(count: int, began: float, folder: Path, unfinished: Callable[[], object]) -> float:
    """The database is left in peace until the last job has begun."""
    wait_until((folder / "last").exists, pause=0.005)
    return count / (wait_until(lambda: not unfinished(), pause=0.005) - began)


def drain_site(root: Path, count: int, job: str = "small") -> float:
    with Site(root) as site:
        ids = site.enqueue_many(job, ({"n": n} for n in reversed(range(count))))
    unfinished = "SELECT 1 FROM jobs WHERE id BETWEEN ? AND ? AND state <> 'done' ORDER BY id DESC LIMIT 1"
    with site:
        site.query("SELECT 1")
        began = time.monotonic()
        with background(root, TICK, "--wait"):
            rate = _rate(count, began, root, lambda: site.query(unfinished, (ids[0], ids[-1])))
    shutil.rmtree(root)
    return rate


def drain_huey(bench: Bench, count: int, **env: str) -> float:
    folder = bench.folder("work.py", "huey_app.py")
    produce(folder, "each", count, {"SYNCHRONOUS": "NORMAL"})
    consumer = [PEERS / "huey_consumer", "huey_app.huey", "--workers=2", "--worker-type=process", "--quiet"]
    began = time.monotonic()
    with background(folder, *consumer, env=env), closing(sqlite3.connect(folder / "huey.db")) as db:
        return _rate(count, began, folder, lambda: db.execute("SELECT 1 FROM task LIMIT 1").fetchall())


def drain_pgqueuer(bench: Bench, count: int, url: str) -> float:
    folder, env = postgres_server.pgqueuer_folder(bench, url), {"PGDSN": url}
    produce(folder, "bulk", count, env)
    worker = partial(background, folder, *postgres_server.PGQUEUER, env=env)
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("ANALYZE")  # The statistics that a table in use would have.
        began = time.monotonic()
        with worker(), worker():
            return _rate(
                count, began, folder, lambda: db.execute("SELECT 1 FROM pgqueuer LIMIT 1").fetchall()
            )


def drain(bench: Bench) -> Iterator[Row]:
    count = bench.size(JOBS)
    ways = {
        "ours": lambda: drain_site(bench.site(), count),
        "default": lambda: drain_huey(bench, count),
        "normal": lambda: drain_huey(bench, count, SYNCHRONOUS="NORMAL"),
    }
    rates, work = in_turns(bench.runs, ways), f"Drain {count:,} small jobs, 2 workers"
    yield versus(work, "/s", rates["ours"], "huey", rates["default"], "≥ 5")
    yield versus(work, "/s", rates["ours"], "huey, synchronous=NORMAL", rates["normal"], "≥ 2")


def backlog(bench: Bench) -> Iterator[Row]:
    count, rows = bench.size(JOBS), bench.size(1_000_000)
    future, waiting = bench.site(), bench.site()
    for root, options in ((future, {"delay": "30d"}), (waiting, {"queue": "other"})):
        with Site(root) as site:
            site.enqueue_many("hang", [None] * rows, **options)

    def paused() -> Path:
        root = bench.site(like=waiting)
        tick(root, "pause", "other")
        return root

    sites = {
        "none": bench.site,
        "finished jobs": partial(bench.site, like=bench.old_site),
        "future jobs": partial(bench.site, like=future),
        "jobs in a paused queue": paused,
        # The limited queue's one job keeps a third worker asleep.
        "jobs in a limited queue": partial(
            bench.site, "[workers]\nmax = 3\n[queues.other]\nlimit = 1\n", like=waiting
        ),
    }
    ways = {name: lambda make=make: drain_site(make(), count) for name, make in sites.items()}
    rates = in_turns(bench.runs, ways)
    for name in list(sites)[1:]:
        yield versus(f"Drain behind {rows:,} {name}", "/s", rates[name], "a new site", rates["none"], "≥ 0.9")


def enqueue(bench: Bench) -> Iterator[Row]:
    few, many = bench.size(10_000), bench.size(JOBS)
    ways = {
        "each": lambda: few / produce(bench.site(), "each", few),
        "huey": lambda: few / produce(bench.folder("work.py", "huey_app.py"), "each", few),
        "bulk": lambda: many / produce(bench.site(), "bulk", many),
    }
    rates = in_turns(bench.runs * 3, ways)  # Both wait mostly for the disk, whose speed drifts.
    yield versus(f"Enqueue {few:,}, one by one", "/s", rates["each"], "huey", rates["huey"], "≥ 1")
    yield versus(f"Enqueue {many:,} in bulk", "/s", rates["bulk"], "huey, one by one", rates["huey"], "≥ 20")


def typed(bench: Bench) -> Iterator[Row]:
    count = bench.size(10_000)

    def through(action: str) -> float:
        root = bench.site()
        return count / (produce(root, action, count) + tick(root, "--wait").seconds)

    rates = in_turns(bench.runs, {action: partial(through, action) for action in ("typed", "untyped")})
    work = f"Enqueue {count:,} typed calls one by one, and drain them"
    yield versus(work, "/s", rates["typed"], "by name, with no annotations", rates["untyped"], "≥ 0.9")


def waiting(bench: Bench) -> Iterator[Row]:
    site, huey = bench.site("[workers]\nmin = 1\nmax = 1\n"), bench.folder("work.py", "huey_app.py")
    consumer = [PEERS / "huey_consumer", "huey_app.huey", "--quiet"]
    with background(site, TICK), background(huey, *consumer):
        took = in_turns(
            bench.runs, {"ours": partial(produce, site, "wait", 9), "huey": partial(produce, huey, "wait", 9)}
        )
    work = "Enqueue to result, warm idle worker"
    yield versus(work, "ms", took["ours"] * 1000, "huey", took["huey"] * 1000, "≤ 0.1")


def sandbox(bench: Bench) -> Iterator[Row]:
    source = "from minutely import job\n@job\ndef echo(n: int) -> int:\n    return n\n"

    def test() -> float:
        began = time.monotonic()
        with Sandbox(bench.folder(), jobs={"echo": source}) as box:
            id = box.site.enqueue("echo", {"n": 7})
            box.drain()
            assert box.result(id) == 7
        return (time.monotonic() - began) * 1000

    test()  # It imports the modules, and makes the survey that later sandboxes reuse.
    ways = {"ours": test, "bare": lambda: run(bench.root, sys.executable, "-c", "").seconds * 1000}
    took = in_turns(bench.runs * 5, ways)
    work = "A Sandbox test of one job, after the first"
    yield versus(work, "ms", took["ours"], "starting Python", took["bare"], "< 3")


def postgres(bench: Bench) -> Iterator[Row]:
    count = bench.size(JOBS)
    work = f"Drain {count:,} small jobs on PostgreSQL, 2 workers"
    if not postgres_server.programs():
        yield Row(work, postgres_server.MISSING)
        return
    with postgres_server.server() as new_database:
        ways = {
            "theirs": lambda: drain_pgqueuer(bench, count, new_database()),
            "ours": lambda: drain_site(bench.site(database=new_database()), count),
        }
        rates = in_turns(bench.runs, ways)
    yield versus(work, "/s", rates["ours"], "pgqueuer", rates["theirs"], "≥ 2")
