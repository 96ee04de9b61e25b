"""Work that stands still is told whatever the cause, and a worker that is the cause is replaced."""

import os
import resource
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from minutely.supervision.reconciler import Reconciler, stored_problems
from process_support import (
    JOBS,
    alive,
    launch,
    open_gate,
    outcomes,
    processes,
    quiet_tick,
    reaches,
    sabotage,
    started,
    status,
    supervisor,
    workers,
)
from support import wait_until

QUICK = "[workers]\ngrace = '0.1s'\n"
IMPATIENT = """
import sys
if "runner." not in " ".join(sys.orig_argv):
    from minutely.supervision import pass_state
    pass_state.LASTING = 1
    from minutely.supervision import progress
    progress.PATIENCE = progress.SHORT_PATIENCE = 0.5
"""
CARELESS = """
    import sqlite3, threading
    from minutely import current, job

    kept, WRITE = [], "UPDATE jobs SET priority = 7"

    def leave_open(site):
        kept.append(site.transaction())
        kept[-1].__enter__().execute(WRITE)

    @job(attempts=1)
    def careless(how):
        site = current().site
        if how == "connection":
            kept.append(sqlite3.connect(site.state / "tick.db"))
            kept[-1].execute(WRITE)
        elif how == "transaction":
            leave_open(site)
        else:
            (thread := threading.Thread(target=leave_open, args=[site])).start()
            thread.join()
"""


@pytest.fixture
def impatient(monkeypatch, tmp_path):
    sabotage(monkeypatch, tmp_path / "host", IMPATIENT)


@pytest.mark.parametrize("how", ["connection", "transaction", "thread"])
def test_a_worker_that_blocks_itself_is_replaced_and_that_is_told(make_site, impatient, how):
    sandbox = make_site(f"{QUICK}max = 1", JOBS | {"careless": CARELESS}, now=None)
    if how == "connection" and sandbox.site.shared:
        pytest.skip("this is about the SQLite file")
    culprit, behind = sandbox.site.enqueue("careless", {"how": how}), sandbox.site.enqueue("quick")
    told = sandbox.command("--wait").stderr
    assert f"could not record job {culprit} (careless)" in told and "rolled back" in told
    assert outcomes(sandbox, culprit) == outcomes(sandbox, behind) == ["returned"]
    assert [job["priority"] for job in sandbox.jobs()] == [0, 0] and status(sandbox)["healthy"]


@pytest.mark.sqlite_only
def test_ready_work_that_does_not_start_is_told_with_what_is_known(make_site, impatient):
    sandbox = make_site(QUICK, JOBS, now=None)
    sandbox.tick()
    id = sandbox.site.enqueue("quick")
    with closing(sqlite3.connect(sandbox.site.state / "tick.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        told = wait_until(lambda: sandbox.command().stderr)
        assert f"Job {id} is ready" in told and "locked" in told and not status(sandbox)["healthy"]
    reaches(sandbox, id, "done")
    wait_until(lambda: "Cleared" in sandbox.command().stderr)


def test_a_frozen_idle_worker_is_replaced_when_work_waits_for_it(make_site, impatient):
    sandbox = make_site(f"{QUICK}max = 1\nmin = 1", JOBS, now=None)
    reaches(sandbox, sandbox.site.enqueue("quick", wake=True), "done")
    (worker,) = workers(sandbox)
    wait_until(lambda: sandbox.command().returncode == 0)
    os.kill(worker, signal.SIGSTOP)
    assert outcomes(sandbox, reaches(sandbox, sandbox.site.enqueue("quick"), "done")["id"]) == ["returned"]
    assert not alive(worker)


def test_a_stall_is_counted_across_ticks_whose_supervisors_never_run(make_site, monkeypatch):
    sandbox = make_site(jobs=JOBS)
    monkeypatch.setattr("minutely.supervision.progress.LASTING", 0.05)
    sandbox.site.enqueue("quick")
    wait_until(lambda: sandbox.tick() and "stalled" in stored_problems(sandbox.site))
    sandbox.drain()
    sandbox.tick()
    assert stored_problems(sandbox.site) == {}


def test_an_unforeseen_error_in_a_step_is_a_problem(make_site, monkeypatch):
    sandbox = make_site(jobs=JOBS)
    monkeypatch.setattr("minutely.queue.dispatching.route", lambda _: 1 / 0)
    Reconciler(sandbox.site, lambda _: None, starts=False).run()
    (problem,) = status(sandbox)["problems"]
    assert problem.startswith("Cannot start workers: ZeroDivisionError")


@pytest.mark.sqlite_only
def test_ready_work_for_which_no_tick_comes_is_a_problem_after_two_minutes(make_site):
    sandbox = make_site(jobs=JOBS, now=None)
    sandbox.site.enqueue("quick")
    assert status(sandbox)["healthy"]
    with sandbox.site.transaction() as tx:
        tx.execute("UPDATE jobs SET run_at = run_at - 121, created_at = created_at - 121")
    assert "No tick has come" in status(sandbox)["problems"][0]


def test_workers_that_are_replaced_after_each_job_are_a_problem_until_the_limit_is_raised(make_site):
    sandbox = make_site("[workers]\nmax_memory = '1MB'", JOBS)
    sandbox.site.enqueue_many("quick", [{}] * 6)
    assert "workers.max_memory is 1 MB" in sandbox.command("--wait").stderr
    sandbox.configure("")
    assert sandbox.command().stderr.startswith("Cleared: Each worker")


def test_wait_for_tells_a_crashing_service_once_and_sends_no_heartbeat(make_site):
    config = "[services.consumer]\ncommand = 'echo no broker; exit 1'"
    sandbox = make_site(config, now=None)
    wait_until(lambda: "no broker" in sandbox.command("--wait", "--for", "0.5s").stderr)
    with socket.create_server(("127.0.0.1", 0)) as monitor:
        sandbox.configure(f"{config}\n[alerts]\nheartbeat = 'http://127.0.0.1:{monitor.getsockname()[1]}/'")
        quiet_tick(sandbox, "--wait", "--for", "0.1s")
    assert not status(sandbox)["healthy"] and not (sandbox.site.state / "chore-heartbeat.json").exists()


@pytest.mark.parametrize("next_tick", [["--wait", "--for", "2s"], []])
def test_wait_for_lets_the_next_tick_use_a_free_worker_while_it_winds_down(make_site, next_tick):
    sandbox = make_site(jobs=JOBS, now=None)
    long = sandbox.site.enqueue("held")
    for seconds in (1, 4, 16):  # On a slow host, the time may be over before a worker has started.
        first = launch(sandbox, "--wait", "--for", f"{seconds}s")
        wait_until(lambda tick=first: tick.poll() is not None or (sandbox.root / "gate.started").exists())
        if first.poll() is None:
            break
    with first:
        try:
            wait_until((sandbox.site.state / "slots" / "worker-1.retire").exists)
            quick = sandbox.site.enqueue("quick")
            wait_until(lambda: sandbox.command(*next_tick).returncode == 0 and outcomes(sandbox, quick))
            assert first.poll() is None
        finally:
            open_gate(sandbox)
    assert first.returncode == 0 and outcomes(sandbox, long) == ["returned"]


def test_wait_for_runs_a_job_even_if_a_worker_takes_longer_than_that_to_start(make_site):
    sandbox = make_site(jobs=JOBS, now=None)
    quick = sandbox.site.enqueue("quick")
    assert sandbox.command("--wait", "--for", "0s").returncode == 0
    assert outcomes(sandbox, quick) == ["returned"]


@pytest.mark.parametrize("tick", [["--wait", "--for", "0.2s"], []])
def test_a_refused_thread_crashes_no_tick(make_site, monkeypatch, tmp_path, tick):
    sandbox = make_site("[services.nap]\ncommand = ['sleep', '300']", now=None)
    refusal = (
        "import threading\ndef refuse(_): raise RuntimeError('refused')\nthreading.Thread.start = refuse"
    )
    sabotage(monkeypatch, tmp_path / "host", refusal)
    done = sandbox.command(*tick)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.sqlite_only
def test_wait_for_ends_and_tells_when_the_disk_is_full(make_site, impatient):
    sandbox = make_site(QUICK, {"loud": "from minutely import job\n@job\ndef loud(): print('x' * 10_000)"})
    sandbox.site.enqueue_many("loud", [{}] * 200)
    sandbox.site.close()

    def tick():
        done = subprocess.run(
            sandbox.command_line("--wait", "--for", "1s"),
            capture_output=True,
            text=True,
            timeout=60,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19)),
        )
        return done.returncode and done.stderr

    assert "Check the disk" in wait_until(tick) and workers(sandbox) == []


def test_a_supervisor_leaves_a_database_of_a_newer_release_and_the_site_can_be_stopped(make_site):
    sandbox = make_site("[services.nap]\ncommand = ['sleep', '300']", JOBS, now=None)
    sandbox.site.enqueue("held", wake=True)
    started(sandbox)
    first = supervisor(sandbox)
    with sandbox.site.transaction() as tx:
        if sandbox.site.shared:
            tx.execute("INSERT INTO _migrations VALUES ('minutely', '9999_future')")
        else:
            tx.execute("PRAGMA user_version = 9999")
    os.utime(sandbox.root / "tick.toml")  # It opens the database anew.
    sandbox.site.ring_here()
    wait_until(lambda: not alive(first))
    assert sandbox.command("stop").returncode == 0 and processes(sandbox) == []
