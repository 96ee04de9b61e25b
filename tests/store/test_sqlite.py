import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from itertools import pairwise

import pytest

from minutely import MinutelyError, Site
from minutely.store.db import sqlite
from minutely.testing import Sandbox
from process_support import JOBS, lines, open_gate, quiet_tick, reaches, started
from support import wait_until

pytestmark = pytest.mark.sqlite_only

WRITER = {
    "writer": """
        from minutely import current, job

        @job(attempts=1, timeout="2s")
        def write(size=1):
            with current().transaction() as tx:
                tx.execute("INSERT INTO ledger VALUES (?, ?)", (current().id, "x" * size))
    """
}


def connect(sandbox):
    return closing(sqlite3.connect(sandbox.site.state / "tick.db", isolation_level=None, timeout=60))


def with_ledger(sandbox):
    with sandbox.site.transaction() as tx:
        tx.execute("CREATE TABLE ledger (job_id INTEGER, filler TEXT)")
    return sandbox


def assert_each_written_once(sandbox):
    jobs = sandbox.jobs("write")
    assert {(job["state"], job["attempts"]) for job in jobs} == {("done", 1)}
    assert [row[0] for row in sandbox.site.query("SELECT job_id FROM ledger ORDER BY 1")] == [
        job["id"] for job in jobs
    ]
    assert sandbox.site.query_one("PRAGMA integrity_check")[0] == "ok"


@pytest.mark.parametrize(
    "newer",
    [
        "PRAGMA user_version = 99",
        "INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('minutely', '9999_x')",
    ],
)
def test_a_newer_schema_is_refused_unchanged(make_site, newer):
    sandbox = make_site(jobs=JOBS, now=None)
    quiet_tick(sandbox)
    with connect(sandbox) as db:
        db.execute(newer)
    before = (sandbox.site.state / "tick.db").read_bytes()
    for args in ([], ["--wait"], ["enqueue", "quick"], ["status"]):
        done = sandbox.command(*args)
        assert done.returncode == 1 and "newer release" in done.stderr and "Traceback" not in done.stderr
    assert (sandbox.site.state / "tick.db").read_bytes() == before


def test_too_old_a_sqlite_is_refused_before_any_write(make_site, monkeypatch):
    sandbox = make_site(jobs=JOBS)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 25, 3))
    with pytest.raises(MinutelyError, match=r"needs 3\.26"):
        sandbox.site.enqueue("quick")
    assert not (sandbox.site.state / "tick.db").exists()


@pytest.mark.parametrize("run_at", ["'2027-01-04 10:00'", "'soon'", "1800000000000", "NULL"])
def test_a_time_that_is_not_unix_seconds_is_refused(make_site, run_at):
    sandbox = make_site()
    sandbox.tick()
    with connect(sandbox) as db, pytest.raises(sqlite3.IntegrityError, match="run_at"):
        db.execute(f"INSERT INTO jobs (name, run_at) VALUES ('quick', {run_at})")


def test_bytes_that_are_not_text_fail_only_their_own_job(make_site):
    sandbox = make_site(jobs=JOBS)
    sandbox.tick()
    with connect(sandbox) as db:
        db.execute("""INSERT INTO jobs (name, args) VALUES ('quick', CAST(x'7b226e223a22e9227d' AS TEXT)),
            (CAST(x'ff' AS TEXT), '{}'), (x'ff', '{}'), ('quick', 7), ('quick', CAST('{"n": 1}' AS BLOB))""")
    sandbox.drain()
    assert [job["state"] for job in sandbox.jobs()] == ["failed"] * 4 + ["done"]
    assert sandbox.command("jobs", "--json").returncode == sandbox.command("jobs").returncode == 0


@pytest.mark.slow
def test_an_outside_writer_delays_jobs_and_costs_no_attempt(make_site):
    sandbox = with_ledger(make_site("[workers]\nmax = 8", JOBS | WRITER, now=None))
    sandbox.site.enqueue_many("write", [{}] * 1000, wake=True)
    wait_until(lambda: sandbox.site.query_one("SELECT * FROM ledger"))
    with connect(sandbox) as db:
        db.execute("BEGIN IMMEDIATE")
        held = threading.Timer(3, lambda: None)  # Longer than the jobs' timeout.
        held.start()
        while held.is_alive():
            quiet_tick(sandbox)
    wait_until(lambda: sandbox.command("--wait").returncode == 0 and not sandbox.jobs(state="waiting"))
    assert_each_written_once(sandbox)


def test_a_reader_left_open_holds_nothing_up_and_the_wal_shrinks_after_it(make_site):
    sandbox = with_ledger(make_site(jobs=WRITER))
    wal = sandbox.site.state / "tick.db-wal"
    with connect(sandbox) as db:
        db.execute("BEGIN").execute("SELECT * FROM jobs").fetchall()
        sandbox.site.enqueue_many("write", [{"size": 100_000}] * 60)
        sandbox.drain()
        assert wal.stat().st_size > 1200 * 4096
        db.execute("ROLLBACK")
        sandbox.site.enqueue_many("write", [{"size": 100_000}] * 60)
        sandbox.drain()
        assert wal.stat().st_size < 1000 * 4096
    assert_each_written_once(sandbox)


def test_a_checkpoint_holds_the_write_lock(make_site, monkeypatch):
    sandbox, excluded = make_site(jobs=JOBS), []
    real_open = sqlite.Sqlite._open

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            path = str(sandbox.site.state / "tick.db")
            script = f"import sqlite3; sqlite3.connect({path!r}, timeout=0).execute('BEGIN IMMEDIATE')"
            excluded.append(
                b"locked" in subprocess.run([sys.executable, "-c", script], capture_output=True).stderr
            )

    def traced(db):
        connection = real_open(db)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite.Sqlite, "_open", traced)
    for _ in range(8):
        sandbox.site.enqueue("quick", {"n": "x" * 900_000})
    assert excluded and all(excluded)


def test_a_busy_writer_does_not_starve_another(make_site):
    sandbox, stop = with_ledger(make_site()), threading.Event()

    def hog():
        with Site(sandbox.root) as site:
            while not stop.is_set():
                with site.transaction() as tx:
                    tx.execute("INSERT INTO ledger VALUES (0, '')")
                    stop.wait(0.005)

    thread = threading.Thread(target=hog)
    thread.start()
    try:
        wait_until(lambda: sandbox.site.query_one("SELECT * FROM ledger"))
        rows = [sandbox.site.db.insert("INSERT INTO ledger VALUES (1, '')") for _ in range(41)]
    finally:
        stop.set()
        thread.join()
    turns_lost = sorted(later - earlier - 1 for earlier, later in pairwise(rows))
    assert turns_lost[20] <= 2


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]).returncode:
        pytest.skip("only root can mount a small disk to fill")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_is_told_and_loses_nothing(small_disk):
    with with_ledger(
        Sandbox(small_disk / "site", jobs=JOBS | WRITER, config="[workers]\nmax = 1", now=None)
    ) as sandbox:
        held = sandbox.site.enqueue("held")
        sandbox.site.enqueue_many("write", [{"size": 50_000}] * 20)
        quiet_tick(sandbox)
        started(sandbox)
        with (
            pytest.raises(OSError),
            open(small_disk / "filler", "wb") as filler,
            open("/dev/zero", "rb") as zeros,
        ):
            shutil.copyfileobj(zeros, filler)
        open_gate(sandbox)
        refused = sandbox.command("enqueue", "write")
        assert refused.returncode == 1 and "disk" in refused.stderr
        told = wait_until(lambda: sandbox.command().stderr)
        assert "disk" in told and "Traceback" not in told
        assert told not in sandbox.command().stderr
        (small_disk / "filler").unlink()
        wait_until(lambda: sandbox.command("--wait").returncode == 0 and not sandbox.jobs(state="waiting"))
        assert reaches(sandbox, held, "done")["attempts"] == len(lines(sandbox.root / "gate.started")) == 1
        assert_each_written_once(sandbox)


def test_the_wal_is_checkpointed_by_what_it_holds_and_not_by_its_size(make_site, monkeypatch):
    site, checkpoints, real = make_site(jobs=JOBS).site, [], sqlite.Sqlite._checkpoint
    monkeypatch.setattr(sqlite, "MEASURE_EVERY", 0)
    monkeypatch.setattr(sqlite.Sqlite, "_checkpoint", lambda db: checkpoints.append(n := real(db)) or n)
    for _ in range(150):
        site.enqueue("quick", {"n": "x" * 50_000})
    assert len(checkpoints) >= 3 and all(600 <= pages < 650 for pages in checkpoints)
    checkpoints.clear()
    for _ in range(6):  # Each fills a new WAL, so that no look finds it short.
        site.enqueue_many("quick", [{"n": "x" * 900_000}] * 3)
    assert len(checkpoints) == 6
