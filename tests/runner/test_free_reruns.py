import errno
import pathlib
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest

from minutely.runner import host_faults
from process_support import lines, outcomes, status
from support import wait_until

SOURCE = """
    import os, sqlite3, subprocess, threading
    from minutely import FileInUse, Unavailable, current, job

    kept = []

    @job(attempts=1)
    def step(code):
        with open("ran", "a") as file:
            print(current().attempt, file=file)
        exec(code)

    def write():
        with current().transaction() as tx:
            tx.enqueue("step", {"code": ""}, delay="1d")

    def lock():
        kept.append(sqlite3.connect("state/tick.db", check_same_thread=False))
        kept[0].execute("BEGIN IMMEDIATE")
"""


@pytest.fixture
def sandbox(make_site):
    return make_site("", {"work": SOURCE})


def drain(sandbox, times):
    for _ in range(times):
        sandbox.drain()
        sandbox.advance("1m")
    return len(lines(sandbox.root / "ran"))


@pytest.mark.parametrize(
    "code",
    [
        "open('/dev/full', 'wb', 0).write(b'x')",
        "raise BlockingIOError(11, 'busy')",
        'raise RuntimeError("can\'t start new thread")',
        "raise Unavailable('The shop is down.')",
        "raise FileInUse('It is open.')",
    ],
)
def test_an_error_uses_an_attempt_if_the_host_is_well(sandbox, code):
    id = sandbox.site.enqueue("step", {"code": code})
    assert (drain(sandbox, 2), outcomes(sandbox, id)) == (1, ["raised"])


@pytest.mark.parametrize(
    ("code", "owner", "name", "error"),
    [
        ("import pathlib; pathlib.Path('f').write_bytes(b'x')", pathlib.Path, "write_bytes", errno.EDQUOT),
        ("subprocess.run(['true'])", subprocess.Popen, "_execute_child", errno.EAGAIN),
        # On PostgreSQL a worker needs threads of its own.
        pytest.param(
            "threading.Thread().start()", threading, "_start_new_thread", None, marks=pytest.mark.sqlite_only
        ),
    ],
)
def test_a_fault_of_the_host_is_free_and_the_job_waits_until_it_is_gone(
    sandbox, monkeypatch, code, owner, name, error
):
    id = sandbox.site.enqueue("step", {"code": code})
    real = getattr(owner, name, None) or pytest.skip("this Python starts threads in another way")

    def faulty(*args, **options):
        if (sandbox.root / "ran").exists() and (
            owner is not pathlib.Path or args[0].name[:6] in ("f", ".probe")
        ):
            raise OSError(error, "refused") if error else RuntimeError("refused")
        return real(*args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, faulty)
        assert drain(sandbox, 6) == 1
    assert "held up" in str(status(sandbox)["problems"])
    assert drain(sandbox, 1) == 2
    assert [(job["id"], job["state"], job["attempts"]) for job in sandbox.jobs()] == [(id, "done", 1)]


def test_a_fault_that_comes_back_with_each_run_is_the_jobs_own(sandbox, monkeypatch):
    monkeypatch.setattr(host_faults, "behind", lambda *_: "The disk is full.")
    id = sandbox.site.enqueue("step", {"code": "1 / 0"})
    assert (drain(sandbox, 6), outcomes(sandbox, id)) == (4, ["postponed"] * 3 + ["raised"])


@pytest.mark.sqlite_only
@pytest.mark.parametrize("own", [True, False])
def test_only_another_programs_lock_is_free(sandbox, own):
    wait = "import time\nwhile not os.path.exists('locked'): time.sleep(0.01)"
    code = f"""{"lock()" if own else wait}
current().deadline = 0
threading.Timer(2.5, lambda: kept and kept[0].rollback()).start()
write()"""
    id = sandbox.site.enqueue("step", {"code": code})
    sandbox.command()
    if not own:
        wait_until((sandbox.root / "ran").exists)
        with closing(sqlite3.connect(sandbox.site.state / "tick.db", timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            (sandbox.root / "locked").touch()
            wait_until(lambda: "locked" in (sandbox.site.state / "slots/worker-1.journal").read_text())
    assert wait_until(lambda: outcomes(sandbox, id))[0] == ("raised" if own else "postponed")


@pytest.mark.parametrize(
    "sql",
    [
        "SET LOCAL statement_timeout = 1; SELECT pg_sleep(1)",
        "DO $$ BEGIN RAISE insufficient_privilege; END $$",
    ],
)
def test_a_servers_error_about_one_statement_uses_an_attempt(sandbox, sql):
    if not sandbox.site.shared:
        pytest.skip("only for PostgreSQL")
    statements = sql.split("; ") if sql.startswith("SET") else [sql]
    code = f"with current().site.transaction() as tx:\n for sql in {statements}: tx.execute(sql)"
    id = sandbox.site.enqueue("step", {"code": code})
    assert (drain(sandbox, 2), outcomes(sandbox, id)) == (1, ["raised"])
    assert "refused a statement" in sandbox.jobs()[0]["error"]


def test_the_jobs_of_a_broken_module_wait_for_its_mending_and_hold_up_nobody(make_site):
    good = "from minutely import job\n@job(attempts=1)\ndef {}(): return 1\n"
    sandbox = make_site("", {"a": good.format("one"), "b": good.format("other")}, now=None)
    sandbox.write_job("a", good.format("one") + "1 / 0")
    sandbox.site.refresh()
    ids = sandbox.site.enqueue_many("one", [{}] * 300)
    with sandbox.site.transaction() as tx:
        tx.execute("INSERT INTO jobs (name) VALUES ('new')")
    other = sandbox.site.enqueue("other")
    assert "ZeroDivisionError" in sandbox.command("--wait").stderr
    assert sandbox.result(other) == 1
    waiting = sandbox.jobs(state="waiting")
    assert [job["attempts"] for job in waiting] == [0] * 301 and "ZeroDivisionError" in waiting[0]["error"]
    sandbox.command("--wait")
    assert sandbox.jobs(state="waiting") == waiting
    sandbox.write_job("a", good.format("one") + good.format("new"))
    sandbox.command("--wait")
    assert len(sandbox.jobs(state="done")) == 302 and outcomes(sandbox, ids[0]) == ["postponed", "returned"]
    assert status(sandbox)["healthy"]


def test_an_import_that_kills_only_the_worker_uses_no_attempt(make_site):
    source = """
        import os
        from minutely import job

        if "MINUTELY_PROCESS" in os.environ:
            os._exit(1)

        @job(attempts=1)
        def one(): pass
    """
    sandbox = make_site("", {"a": source})
    sandbox.site.enqueue("one")
    assert "could not be imported" in sandbox.command("--wait").stderr
    assert [(job["state"], job["attempts"]) for job in sandbox.jobs()] == [("waiting", 0)]


def test_a_job_keeps_its_place_if_its_worker_is_killed_while_importing(make_site):
    source = """
        import os
        from minutely import job

        if "MINUTELY_PROCESS" in os.environ and not os.path.exists("once"):
            open("once", "w").close()
            os.kill(os.getpid(), 9)

        @job(attempts=1, concurrency_key="customer")
        def deliver(n):
            with open("ran", "a") as file:
                print(n, file=file)
    """
    sandbox = make_site("", {"a": source})
    ids = sandbox.site.enqueue_many("deliver", [{"n": n} for n in range(3)])
    assert sandbox.command("--wait").returncode == 0
    assert lines(sandbox.root / "ran") == ["0", "1", "2"]
    assert outcomes(sandbox, ids[0]) == ["stopped", "returned"]
