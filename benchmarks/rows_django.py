"""Django's tasks: one project on Minutely and on django-tasks-db."""

import json
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlsplit

import postgres_server
import psycopg
from harness import PEERS, TICK, Bench, Row, background, in_turns, run, versus, wait_until

TASKS = 5000
PEER = "django-tasks-db"
MANAGE = "django_project.py"


def project(bench: Bench, python: object, app: str, backend: str, url: str) -> Path:
    folder = bench.folder("work.py", MANAGE)
    shop = bench.folder("django_shop_tasks.py").rename(folder / "shop")
    (shop / "django_shop_tasks.py").rename(shop / "tasks.py")
    (shop / "__init__.py").touch()
    database: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(folder / "db.sqlite3")}
    if url:
        parts = urlsplit(url)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": parts.path[1:], "CONN_MAX_AGE": 60}
        database |= {"HOST": parts.hostname, "PORT": parts.port}
        database |= {"USER": parts.username, "PASSWORD": parts.password}
    else:
        with closing(sqlite3.connect(database["NAME"])) as db:
            db.execute("PRAGMA journal_mode = WAL")
    choices = {"app": app, "backend": backend, "database": database}
    (folder / "choices.json").write_text(json.dumps(choices), encoding="utf-8")
    run(folder, python, MANAGE, "migrate")
    return folder


def rates(
    folder: Path, python: object, count: int, workers: list[list[object]], where: str, unfinished: str
) -> tuple[float, float]:
    """Of enqueueing and of draining. `where` is the queue's database."""
    enqueued = count / float(run(folder, python, MANAGE, "produce", count).output)
    db = psycopg.connect(where, autocommit=True) if "://" in where else sqlite3.connect(folder / where)
    with closing(db), ExitStack() as stack:
        db.execute("ANALYZE" if "://" in where else "SELECT 1")
        began = time.monotonic()
        for command in workers:
            stack.enter_context(background(folder, *command))
        wait_until((folder / "last").exists, pause=0.005, patience=600)
        ended = wait_until(lambda: not db.execute(f"{unfinished} LIMIT 1").fetchall(), pause=0.005)
    return enqueued, count / (ended - began)


def ours(bench: Bench, count: int, url: str) -> tuple[float, float]:
    folder = project(bench, sys.executable, "minutely.django", "minutely.django.Backend", url)
    (folder / ".env").write_text(f"TICK_DATABASE={url}\n", encoding="utf-8")
    run(folder, sys.executable, MANAGE, "tick", "init")
    unfinished = "SELECT 1 FROM jobs WHERE state <> 'done'"
    return rates(folder, sys.executable, count, [[TICK, "--wait"]], url or "state/tick.db", unfinished)


def theirs(bench: Bench, count: int, url: str) -> tuple[float, float]:
    python = PEERS / "python"
    folder = project(bench, python, "django_tasks_db", "django_tasks_db.DatabaseBackend", url)
    worker: list[object] = [python, MANAGE, "db_worker", "--no-startup-delay", "--verbosity", "0"]
    unfinished = "SELECT 1 FROM django_tasks_database_dbtaskresult WHERE status <> 'SUCCESSFUL'"
    return rates(folder, python, count, [worker, worker], url or "db.sqlite3", unfinished)


def compare(bench: Bench, on: str, new_database: Callable[[], str]) -> Iterator[Row]:
    count = bench.size(TASKS)
    ways = {
        way.__name__: partial(lambda way: way(bench, count, new_database()), way) for way in (ours, theirs)
    }
    found = in_turns(bench.runs, ways, lambda turns: [median(each) for each in zip(*turns, strict=True)])
    (we_add, we_drain), (they_add, they_drain) = found["ours"], found["theirs"]
    yield versus(f"Enqueue {count:,} Django tasks on {on}", "/s", we_add, PEER, they_add, "≥ 1")
    yield versus(f"Drain {count:,} Django tasks on {on}, 2 workers", "/s", we_drain, PEER, they_drain, "≥ 5")


def django(bench: Bench) -> Iterator[Row]:
    yield from compare(bench, "SQLite", str)
    if not postgres_server.programs():
        yield Row("Django tasks on PostgreSQL", postgres_server.MISSING)
        return
    with postgres_server.server() as new_database:
        yield from compare(bench, "PostgreSQL", new_database)
