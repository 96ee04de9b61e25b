"""A short chaos run, and proof that its checks can fail. `make chaos` is the full one."""

import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from support import CHECKOUT, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the chaos run reads /proc")


@pytest.fixture
def chaos(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    monkeypatch.delenv("TICK_DATABASE", raising=False)
    from chaos import Chaos

    return Chaos(tmp_path / "site", seed=1)


def failed(chaos):
    return {check: cases for check, cases in chaos.breaches().items() if cases}


def test_kills_break_no_promise(chaos):
    chaos.run(jobs=500, kills=25)
    assert failed(chaos) == {}
    assert chaos.enqueued == 500
    assert chaos.kills.total() == 25
    assert set(chaos.kills) == {"worker", "supervisor", "tick"}


def test_the_jobs_notice_company(chaos):
    import fcntl

    from chaos import LIMIT, WORKERS, Run

    chaos.enqueue(Run("keyed", [{"n": 1, "seconds": 0, "account": 7}]))
    chaos.enqueue(Run("limited", [{"n": 2, "seconds": 0}]))
    with ExitStack() as held:
        for name, seats in {"job-1": 1, "key-7": 1, "queue": LIMIT, "workers": WORKERS}.items():
            for seat in range(seats):
                file = held.enter_context(open(chaos.root / "evidence" / f"{name}.{seat}", "wb"))
                fcntl.flock(file, fcntl.LOCK_EX)
        chaos.run(jobs=0, kills=0)
    assert failed(chaos) == {
        "jobs running twice at once": ["job-1"],
        "concurrency keys broken": ["key-7"],
        "queue limits passed": ["queue"],
        "process bounds passed": ["workers"],
    }


def test_lost_repeated_and_damaged_work_is_noticed(chaos):
    from chaos import Run

    chaos.enqueue(Run("short", [{"n": 1}]))
    chaos.enqueue(Run("short_write", [{"n": 2}]))
    chaos.enqueue(Run("keyed", [{"n": 3, "seconds": 0, "account": 7}] * 2))
    with chaos.site.transaction() as tx:
        tx.execute("UPDATE jobs SET state = 'done' WHERE id = 1")
        tx.execute("UPDATE jobs SET state = 'failed' WHERE id = 2")
    chaos.run(jobs=0, kills=0)
    with closing(sqlite3.connect(chaos.root / "state" / "tick.db")) as db:
        db.executescript(
            """CREATE INDEX wrong ON writes (n) WHERE n < 0; PRAGMA writable_schema = ON;
            UPDATE sqlite_master SET sql = 'CREATE INDEX wrong ON writes (n)' WHERE name = 'wrong'"""
        )
    found = failed(chaos)
    assert found.pop("faults found by integrity_check")
    assert found == {
        "jobs lost": [1, 2],
        "jobs not done": [(2, "failed", None)],
        "final writes made twice": [3],
        "reruns beyond one for each killed worker": [0],
    }


def test_a_leftover_is_noticed_and_a_stranger_is_spared(chaos, tmp_path):
    import census
    from chaos_jobs import CHILD

    with subprocess.Popen(CHILD, cwd=chaos.root) as ours, subprocess.Popen(CHILD, cwd=tmp_path) as stranger:
        try:
            (seen,) = wait_until(lambda: census.census(chaos.root))
            assert not census.kill(seen._replace(birth=seen.birth - 1), chaos.root)
            chaos.run(jobs=0, kills=0)
            assert failed(chaos) == {"processes left after `tick stop`": [seen]}
            assert (ours.wait(), stranger.poll()) == (-9, None)
        finally:
            ours.kill()
            stranger.kill()


def test_early_lost_and_repeated_steps_are_noticed(chaos):
    from chaos_steps import CHUNKS

    site, steps = chaos.site, chaos.steps
    steps.nodes += [site.enqueue("node", {"n": n, "parents": [2] * n, "seconds": 0}) for n in (0, 1)] + [0]
    steps.imports = 1
    with site.transaction() as tx:
        tx.execute_many("INSERT INTO steps VALUES (?, ?)", [("node", 0), ("chunk", 0), ("chunk", 0)])
    chaos.run(jobs=0, kills=0)
    assert failed(chaos) == {
        "children started early": [1],
        "children lost": [2],
        "children released twice": [0],
        "chunks lost": list(range(1, CHUNKS)),
        "chunks written twice": [0],
    }
