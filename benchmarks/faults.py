"""The faults. Each is a context that holds one site in trouble, and gives a few words on how."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from random import Random
from threading import Event, Thread
from typing import NamedTuple

import census
import throwaway
from fault_site import Site

HOG = f"""import sys, threading
for _ in range({throwaway.MOST_PROCESSES}):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print(flush=True)
sys.stdin.read()
"""
BREAKAGES = {
    "a syntax error": "def broken(:",
    "a missing library": "import not_installed",
    "an exit on import": "raise SystemExit(0)",
    "a crash on import": "os.kill(os.getpid(), 9)",
    "an import that hangs": "time.sleep({minute} / 2)",
}
POISON: dict[str, list[object]] = {
    "name": ["nobody_declared_this", "", b"sleeps\xff", "sleeps\0", "n" * 5000],
    "args": [
        *("", "[]", "{", '{"n": "x"}', '{"n": 1e999}', b"\xff\xfe", "[" * 5000),
        *(json.dumps({"n": -1, "seconds": 0, "account": key}) for key in ("\0", "\ud800", "k" * 5000)),
    ],
    "queue": [b"\xff", "q\0", "q" * 1000],
    "state": ["running"],
    "attempts": [-5, 2**31 - 1, "many", 1.5],
    "unique_key": [b"\0", ""],
    "concurrency_key": [b"\xff", "c" * 5000],
    "trigger_name": ["gone", b"\xff"],
    "due_at": [float("inf"), -1e300, "noon"],
    "period_start": [1e300, "monday"],
    "claim": [-1, "mine"],
    "slot": ["../worker-1", b"\xff"],
}
"""Values for the columns of a job that is otherwise sound. A database may refuse some."""


class Missed(Exception):
    """The fault found nothing to strike, and does not count."""


@contextmanager
def held_lock(site: Site, random: Random) -> Iterator[str]:
    with closing(site.connect()) as db:
        if site.kind.postgres:
            db.execute("BEGIN")
            db.execute(how := f"LOCK TABLE jobs IN {random.choice(['SHARE', 'ACCESS EXCLUSIVE'])} MODE")
        else:
            db.execute(how := "BEGIN IMMEDIATE")
        yield how


@contextmanager
def full_disk(site: Site, random: Random) -> Iterator[str]:
    """Whatever room the engine frees is soon taken too."""
    ballast, lifted = site.root / "state" / "ballast", Event()

    def fill() -> None:
        with suppress(OSError):
            while True:
                file.write(bytes(2**16))

    def keep_full() -> None:
        while not lifted.wait(0.01):
            fill()

    with open(ballast, "wb", buffering=0) as file:
        fill()
        filler = Thread(target=keep_full)
        filler.start()
        try:
            yield f"{file.tell() / 2**20:.0f} MB of ballast"
        finally:
            lifted.set()
            filler.join()
            ballast.unlink()


@contextmanager
def refused_forks(site: Site, random: Random) -> Iterator[str]:
    """Another program of the site's user takes all the processes that the account may have."""
    with site.start(sys.executable, "-ISc", HOG, stdin=subprocess.PIPE) as hog:
        assert hog.stdout and hog.stdout.readline() == "\n"
        yield f"{throwaway.MOST_PROCESSES} threads"


@contextmanager
def frozen_workers(site: Site, random: Random) -> Iterator[str]:
    workers = [each for each in census.census(site.root) if each.kind == "worker"]
    chosen = workers[: random.choice([1, 2, 2])]
    frozen = [each for each in chosen if census.send(each, site.root, signal.SIGSTOP)]
    if not frozen:
        raise Missed
    try:
        yield f"{len(frozen)} of {len(workers)}"
    finally:
        for each in frozen:
            census.send(each, site.root, signal.SIGCONT)


@contextmanager
def broken_deploy(site: Site, random: Random) -> Iterator[str]:
    def deploy(text: str) -> None:
        site.module.with_suffix(".new").write_text(text)
        os.replace(site.module.with_suffix(".new"), site.module)

    how, sound = random.choice(list(BREAKAGES)), site.module.read_text()
    deploy(f"{sound}\n{BREAKAGES[how].format(minute=site.minute)}\n")
    try:
        yield how
    finally:
        deploy(sound)


@contextmanager
def poison_rows(site: Site, random: Random) -> Iterator[str]:
    refusal: type[Exception] = sqlite3.IntegrityError
    if site.kind.postgres:
        from psycopg import Error as refusal
    stored = 0
    while stored < 6:
        row: dict[str, object] = {
            "name": "sleeps",
            "args": '{"n": -1, "seconds": 0, "account": ""}',
        }
        for column in (random.choice(["name", "args"]), *random.sample(list(POISON), random.randrange(3))):
            row[column] = random.choice(POISON[column])
        with suppress(refusal):
            site.sql(
                f"INSERT INTO jobs ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()]
            )
            stored += 1
    yield f"{stored} rows"


@contextmanager
def postgres_restart(site: Site, random: Random) -> Iterator[str]:
    site.server.stop(mode := random.choice(["fast", "immediate"]))
    try:
        yield f"{mode} shutdown"
    finally:
        site.server.start()


class Fault(NamedTuple):
    inject: Callable[[Site, Random], AbstractContextManager[str]]
    of_the_host: bool = False
    """Whether it earns the jobs that it strikes a free rerun."""
    needs_root: bool = False
    needs_postgres: bool = False


FAULTS = {
    "held lock": Fault(held_lock, of_the_host=True),
    "full disk": Fault(full_disk, of_the_host=True, needs_root=True),
    "refused forks": Fault(refused_forks, of_the_host=True, needs_root=True),
    "frozen workers": Fault(frozen_workers),
    "broken deploy": Fault(broken_deploy),
    "poison rows": Fault(poison_rows),
    "PostgreSQL restart": Fault(postgres_restart, of_the_host=True, needs_postgres=True),
}
