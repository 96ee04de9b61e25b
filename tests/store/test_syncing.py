"""Which commits wait for the disk, and what a power cut does to the others."""

import pytest

from minutely.store.db import sqlite
from minutely.ticking import inline

pytestmark = pytest.mark.sqlite_only

JOBS = {
    "writers": """
        import functools, os
        from contextlib import nullcontext
        from pathlib import Path
        from minutely import current, job

        def write(tx):
            tx.execute("INSERT INTO ledger VALUES (?)", (current().id,))

        @job
        def last():
            with current().transaction() as tx:
                write(tx)

        @job
        def returning():
            with current().transaction() as tx:
                count = write(tx)
            return count

        @job
        def followed():
            with current().transaction() as tx:
                write(tx)
            Path("source.csv").unlink(missing_ok=True)

        @job
        def returning_a_call():
            with current().transaction() as tx:
                write(tx)
            return os.getpid()

        @job
        def in_a_branch(early=True):
            if early:
                with current().transaction() as tx:
                    write(tx)
                return os.getpid()
            with current().transaction() as tx:
                write(tx)

        @job
        def in_a_try():
            try:
                with current().transaction() as tx:
                    write(tx)
            finally:
                os.getpid()

        @job
        def inside_another():
            with nullcontext(), current().transaction() as tx:
                write(tx)

        @job
        def through_a_call():
            last()
            os.getpid()

        def acknowledging(function):
            @functools.wraps(function)
            def call():
                function()
                os.getpid()
            return call

        @job
        @acknowledging
        def decorated():
            with current().transaction() as tx:
                write(tx)

        @job
        def checkpointing():
            with current().transaction() as tx:
                write(tx)
                tx.checkpoint(1)

        @job
        def die(undo):
            # Once, in a batch whose earlier jobs are noted in the journal but not yet recorded.
            unrecorded = "SELECT id FROM jobs WHERE state = 'running' AND committed = 1"
            with current().site.transaction() as tx:
                if os.path.exists("died") or not tx.query(unrecorded):
                    return
                if undo:
                    tx.execute(f"DELETE FROM ledger WHERE job_id IN ({unrecorded})")
                    tx.execute("UPDATE jobs SET committed = 0 WHERE state = 'running'")
            Path("died").touch()
            os.kill(os.getpid(), 9)
    """
}
WRAPPED = """
from minutely import around, current, job

@around
def acknowledging(job):
    yield

@job
KIND wrapped():
    with current().transaction() as tx:
        how = "synced" if tx.query_one("PRAGMA synchronous")[0] >= 2 else "not synced"
    return how
"""


@pytest.fixture
def make(make_site):
    def make(*config, **options):
        sandbox = make_site(*config, jobs=JOBS, **options)
        with sandbox.site.transaction() as tx:
            tx.execute("CREATE TABLE ledger (job_id INTEGER)")
        return sandbox

    return make


@pytest.fixture
def commits(monkeypatch):
    """For each commit from now on: the last job's state, the ledger's size, and whether it is synced."""
    seen, real_commit = [], sqlite.Sqlite.commit

    def commit(db):
        sql = """SELECT (SELECT state FROM jobs ORDER BY id DESC), (SELECT count(*) FROM ledger),
            synchronous >= 2 FROM pragma_synchronous"""
        seen.append(tuple(db.run(sql).fetchall()[0]))
        real_commit(db)

    def watch():
        monkeypatch.setattr(sqlite.Sqlite, "commit", commit)
        return seen

    return watch


def test_a_final_transaction_is_on_disk_before_any_more_of_its_job_runs(make, commits):
    sandbox = make()
    sandbox.tick()
    seen, synced = commits(), {}
    shared = ["last", "returning"]
    others = ["followed", "returning_a_call", "in_a_branch", "in_a_try", "inside_another", "through_a_call"]
    for count, name in enumerate([*shared, *others, "decorated"], 1):
        sandbox.site.enqueue(name)
        seen.clear()
        inline.run_ready(sandbox.site)
        claim, final, result = seen
        assert (claim, final[:2], result) == (
            ("running", count - 1, 0),
            ("running", count),
            ("done", count, 1),
        )
        synced[name] = final[2]
    assert [name for name in synced if not synced[name]] == shared


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_it_is_on_disk_before_a_wrapper_goes_on(make, kind):
    sandbox = make("[queues.default]\nper_worker = 2", now=None)
    (sandbox.root / "jobs" / "wrapped.py").write_text(WRAPPED.replace("KIND", kind))
    ids = sandbox.site.enqueue_many("wrapped", [{}] * 2)
    assert sandbox.command("--wait").returncode == 0
    assert [sandbox.result(id) for id in ids] == ["synced"] * 2


def test_an_enqueue_and_a_checkpoint_are_on_disk_when_they_return(make, commits):
    sandbox = make()
    sandbox.tick()
    inline.run_ready(sandbox.site)
    with sandbox.site.db.transaction(synced=False):
        pass
    sandbox.site.enqueue("checkpointing")
    assert sandbox.site.query_one("PRAGMA synchronous")[0] >= 2
    seen = commits()
    inline.run_ready(sandbox.site)
    assert ("running", 1, 1) in seen


def test_no_job_starts_on_what_a_power_cut_could_undo(make, commits):
    sandbox = make()
    sandbox.tick()
    with sandbox.site.transaction() as tx:
        tx.execute("INSERT INTO jobs (name, state, committed, claim) VALUES ('last', 'running', 1, 1)")
    sandbox.site.enqueue("last")
    seen = commits()
    inline.run_ready(sandbox.site)
    assert seen[:2] == [("running", 0, 0), ("running", 0, 1)]


@pytest.mark.parametrize("power_cut", [False, True])
def test_writes_happen_once_though_the_journal_outlives_their_commit(make, power_cut):
    sandbox = make("[workers]\nmax = 1", now=None)
    ids = []
    with sandbox.site.transaction() as tx:
        for _ in range(50):
            ids.append(tx.enqueue("last"))
            tx.enqueue("die", {"undo": power_cut})
    assert sandbox.command("--wait").returncode == 0
    assert (sandbox.root / "died").exists()
    assert {(job["state"], job["attempts"]) for job in sandbox.jobs("last")} == {("done", 1)}
    assert [id for (id,) in sandbox.site.query("SELECT job_id FROM ledger ORDER BY 1")] == ids
