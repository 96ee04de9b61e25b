import fcntl
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from minutely.site import plan as plans
from process_support import (
    JOBS,
    alive,
    kill,
    launch,
    lines,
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
from support import CHECKOUT, wait_until

HOURLY = "[triggers.hourly]\ncron = '0 * * * *'\njob = 'quick'\n"


@pytest.fixture
def sandbox(make_site):
    return make_site("[workers]\nidle = '0.2s'\ngrace = '0.3s'\n", JOBS, now=None)


def imports_of_a_tick(sandbox):
    line = [sys.executable, "-X", "importtime", *sandbox.command_line()[1:]]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    return {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}


def becomes_idle(sandbox):
    wait_until(lambda: "click" not in imports_of_a_tick(sandbox))


@pytest.mark.sqlite_only
def test_an_idle_tick_imports_no_library_and_writes_nothing_to_the_database(make_site):
    sandbox = make_site("[triggers.rare]\ncron = '0 0 29 2 *'\njob = 'quick'", JOBS, now=None)
    becomes_idle(sandbox)
    database = sandbox.site.state / "tick.db"
    before, ticks = database.stat().st_mtime_ns, lines(sandbox.site.state / "ticks")
    assert not imports_of_a_tick(sandbox) & {"sqlite3", "click", "msgspec", "psutil", "croniter", "json"}
    assert database.stat().st_mtime_ns == before
    assert len(lines(sandbox.site.state / "ticks")) == len(ticks) + 1


@pytest.mark.sqlite_only
@pytest.mark.parametrize("stays_open", [False, True])
def test_the_gate_notices_a_plain_insert(sandbox, stays_open):
    import sqlite3

    other = sqlite3.connect(sandbox.site.state / "tick.db")
    if stays_open:
        sandbox.site.enqueue("quick", delay="1d")
    becomes_idle(sandbox)
    with other:
        id = other.execute("INSERT INTO jobs (name) VALUES ('quick')").lastrowid
    if not stays_open:
        other.close()
    quiet_tick(sandbox)
    reaches(sandbox, id, "done")
    other.close()


@pytest.mark.sqlite_only
def test_the_gate_notices_an_edit_and_a_dead_supervisor(sandbox):
    becomes_idle(sandbox)
    sandbox.configure("[services.nap]\ncommand = ['sleep', '300']")
    quiet_tick(sandbox)
    first = supervisor(sandbox)
    becomes_idle(sandbox)
    kill(first)
    quiet_tick(sandbox)
    assert supervisor(sandbox) != first


def test_a_supervisor_stays_for_what_is_due_within_the_minute(make_site):
    sandbox = make_site("[triggers.often]\nevery = '1s'\njob = 'quick'", JOBS, now=None)
    id = sandbox.site.enqueue("quick", delay="1s")
    quiet_tick(sandbox)
    reaches(sandbox, id, "done")
    wait_until(lambda: len(sandbox.jobs(state="done")) >= 3)


def test_a_tick_leaves_nothing_of_crons_open(sandbox, tmp_path):
    sandbox.site.enqueue("held")
    for _ in range(2):
        with open(tmp_path / "host.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            tick = launch(sandbox, pass_fds=[lock.fileno()], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
            assert tick.communicate(timeout=60) == (b"", b"")
        worker = started(sandbox)
    assert os.getsid(worker) == worker


def test_a_frozen_supervisor_is_replaced_and_its_worker_adopted(sandbox):
    id = sandbox.site.enqueue("held", wake=True)
    worker, first = started(sandbox), supervisor(sandbox)
    os.kill(first, signal.SIGSTOP)
    wait_until(lambda: sandbox.command().returncode == 0 and not alive(first))
    quiet_tick(sandbox)
    assert supervisor(sandbox) != first and workers(sandbox) == [worker]
    open_gate(sandbox)
    reaches(sandbox, id, "done")


def forge_record(sandbox, **changes):
    """A worker's record as a killed one leaves it, with some of it changed."""
    id = sandbox.site.enqueue("held", wake=True)
    worker = started(sandbox)
    kill(supervisor(sandbox))
    kill(worker)
    path = sandbox.site.state / "slots" / "worker-1.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {key: change(record[key]) for key, change in changes.items()}))
    open_gate(sandbox)
    return id


def test_a_stranger_with_a_recorded_pid_gets_no_signal(sandbox):
    with subprocess.Popen(["sleep", "300"], start_new_session=True) as stranger:
        try:
            id = forge_record(sandbox, process=lambda old: [stranger.pid, old[1]])
            quiet_tick(sandbox, "--wait")
            sandbox.command("stop")
            assert stranger.poll() is None
        finally:
            stranger.kill()
    assert outcomes(sandbox, id) == ["killed", "returned"]


def test_a_zombie_does_not_count_as_a_worker(sandbox):
    id = sandbox.site.enqueue("held")
    with launch(sandbox, "--inline", stdout=subprocess.DEVNULL) as unreaped:
        kill(started(sandbox))
        assert psutil.Process(unreaped.pid).status() == psutil.STATUS_ZOMBIE
        open_gate(sandbox)
        quiet_tick(sandbox, "--wait")
    assert outcomes(sandbox, id) == ["killed", "returned"]


def test_the_supervisor_reaps_its_children(make_site):
    sandbox = make_site(
        "[workers]\nmax_memory = '1MB'\n[services.nap]\ncommand = ['sleep', '300']", JOBS, now=None
    )
    ids = sandbox.site.enqueue_many("quick", [{}] * 6, wake=True)
    reaches(sandbox, ids[-1], "done")
    parent = psutil.Process(supervisor(sandbox))

    def children():
        with suppress(psutil.NoSuchProcess):
            return sorted(child.name() for child in parent.children())

    wait_until(lambda: children() == ["cat", "sleep"])  # The service, and what carries its output.
    kill(*(first := processes(sandbox, "sleep 300")))
    wait_until(lambda: processes(sandbox, "sleep 300") not in ([], first) and children() == ["cat", "sleep"])


def test_a_worker_in_another_pid_namespace_is_judged_by_its_lock(sandbox):
    id = forge_record(sandbox, place=lambda old: [old[0], old[1], "pid:[1]"])
    with open(sandbox.site.state / "slots" / "worker-1.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "worker-1: running job" in sandbox.command("-v").stdout
        assert outcomes(sandbox, id) == []
    quiet_tick(sandbox, "--wait")
    assert outcomes(sandbox, id) == ["killed", "returned"]


NETWORK_DISK = """
import psutil
mounts = psutil.disk_partitions
psutil.disk_partitions = lambda all: [mount._replace(fstype="%s") for mount in mounts(all)]
"""


@pytest.mark.sqlite_only
@pytest.mark.parametrize("kind", ["nfs", "unknown"])
def test_on_a_network_disk_wal_stays_off_and_another_hosts_worker_is_left_alone(
    make_site, monkeypatch, tmp_path, kind
):
    sabotage(monkeypatch, tmp_path / "host", NETWORK_DISK % kind)
    sandbox = make_site(jobs=JOBS, now=None)
    id = forge_record(sandbox, place=lambda old: ["elsewhere", "", ""])
    assert sandbox.site.query_one("PRAGMA journal_mode")[0] == "delete"
    assert "The host elsewhere" in sandbox.command().stderr
    assert outcomes(sandbox, id) == []
    sandbox.command("start", "--take-over")
    reaches(sandbox, id, "done")


HIDDEN_TABLE = """
import builtins, os, psutil
def hide(real):
    def call(path=".", *args, **kwargs):
        if str(path).startswith("/proc"):
            raise PermissionError(13, "Permission denied", path)
        return real(path, *args, **kwargs)
    return call
builtins.open, os.listdir = hide(open), hide(os.listdir)
"""


@pytest.mark.slow
def test_with_a_hidden_process_table_the_bound_holds_and_only_own_children_are_signalled(
    make_site, monkeypatch, tmp_path
):
    sandbox = make_site("[workers]\nmax = 1\ngrace = '0.3s'", JOBS, now=None)
    timed_out, held, behind = (sandbox.site.enqueue(name) for name in ("hangs", "held", "quick"))
    with monkeypatch.context() as patch:
        sabotage(patch, tmp_path / "host", HIDDEN_TABLE)
        quiet_tick(sandbox)
        adopted = started(sandbox)
        kill(supervisor(sandbox))
        sandbox.command("cancel", held)
        wait_until(
            lambda: (
                "worker-1: ending it" in sandbox.command("logs", "supervisor").stdout.split("Timed out")[-1]
            )
        )
        sandbox.command()
        assert workers(sandbox) == [adopted]
        open_gate(sandbox)
        reaches(sandbox, behind, "done")
    assert outcomes(sandbox, timed_out) == ["timed out"]


def test_where_locks_do_not_work_nothing_starts_and_the_error_says_why(sandbox, monkeypatch, tmp_path):
    sandbox.site.enqueue("quick")
    no_locks = "import fcntl\ndef flock(*_): raise OSError(37, 'No locks available')\nfcntl.flock = flock"
    sabotage(monkeypatch, tmp_path / "host", no_locks)
    done = sandbox.command()
    assert done.returncode == 1
    assert "No locks available" in done.stderr and "Traceback" not in done.stderr
    assert processes(sandbox) == [] and sandbox.jobs()[0]["attempts"] == 0


NO_FORK = """
import os, subprocess
real = subprocess._fork_exec
def fork_exec(args, *rest):
    if os.path.exists(%r) and %r in " ".join(map(str, args)):
        raise BlockingIOError(11, "Resource temporarily unavailable")
    return real(args, *rest)
subprocess._fork_exec, subprocess._USE_POSIX_SPAWN = fork_exec, False
"""


@pytest.mark.parametrize("refused", ["supervision.supervisor", "runner.worker", "/bin/true"])
def test_a_failing_fork_is_told_and_costs_no_attempt(make_site, monkeypatch, tmp_path, refused):
    sandbox, limit = (
        make_site("[jobs.shell]\ncommand = ['/bin/true']\nattempts = 1"),
        tmp_path / "at the limit",
    )
    id = sandbox.site.enqueue("shell")
    limit.touch()
    sabotage(monkeypatch, tmp_path / "host", NO_FORK % (str(limit), refused))
    wait_until(lambda: "temporarily unavailable" in sandbox.command().stderr)
    limit.unlink()
    sandbox.advance("1m")
    assert "Cleared" in sandbox.command("--wait").stderr + sandbox.command().stderr
    assert (reaches(sandbox, id, "done")["attempts"]) == 1


def test_a_host_that_kills_what_a_tick_leaves_is_reported_and_inline_works_there(sandbox):
    id = sandbox.site.enqueue("quick", delay="50s")

    def tick_and_kill():
        told = sandbox.command().stderr
        kill(supervisor(sandbox))
        return "keep dying" in told

    wait_until(tick_and_kill)
    sandbox.command("retry", id)
    assert "job 1 (quick): returned" in sandbox.command("--inline").stderr


def test_inline_imports_from_the_pythonpath_of_env(make_site):
    source = "from minutely import job\n@job\ndef far():\n    import distant\n    return distant.ANSWER"
    sandbox = make_site("", {"far": source}, None, {"PYTHONPATH": "lib"})
    (sandbox.site.root / "lib").mkdir()
    (sandbox.site.root / "lib/distant.py").write_text("ANSWER = 42")
    sandbox.site.enqueue("far")
    assert "job 1 (far): returned 42" in sandbox.command("--inline").stderr


def test_inline_gives_a_job_the_terminal_and_respects_the_bound(make_site):
    source = "from minutely import job\n@job\ndef ask():\n    answer = 42\n    breakpoint()"
    sandbox = make_site("[workers]\nmax = 1", JOBS | {"ask": source}, now=None)
    sandbox.site.enqueue("ask")
    done = subprocess.run(
        sandbox.command_line("--inline"), input="p answer\nc\n", capture_output=True, text=True
    )
    assert "(Pdb) 42" in done.stdout and sandbox.jobs()[0]["state"] == "done"
    sandbox.site.enqueue("held", wake=True)
    started(sandbox)
    assert "slots are taken" in sandbox.command("--inline").stderr


def test_wait_for_claims_nothing_after_its_time_and_lets_running_jobs_finish(make_site):
    sandbox = make_site("[workers]\nmax = 1\n[services.nap]\ncommand = ['sleep', '300']", JOBS, now=None)
    sandbox.site.enqueue_many("held", [{}, {}])
    with launch(sandbox, "--wait", "--for", "3s") as tick:
        started(sandbox)
        wait_until((sandbox.site.state / "slots" / "worker-1.retire").exists)
        open_gate(sandbox)
    assert tick.returncode == 0 and processes(sandbox) == []
    assert [job["state"] for job in sandbox.jobs()] == ["done", "waiting"]


def test_a_dry_run_explains_and_changes_nothing_and_verbose_explains_a_real_one(make_site):
    sandbox = make_site(HOURLY, JOBS)
    sandbox.tick()
    sandbox.advance("1h")
    assert "hourly" in sandbox.command("--dry-run").stdout
    assert sandbox.jobs() == [] and processes(sandbox) == []
    said = sandbox.command("-v").stdout
    assert "hourly" in said and "worker-1: to be started: jobs are ready" in said
    assert reaches(sandbox, 1, "done")["finished_at"] == sandbox.site.time()


@pytest.mark.parametrize(
    "args", [[], ["--wait"], ["--inline"], ["enqueue", "quick"], ["stop"], ["pause", "hourly"]]
)
def test_now_changes_nothing_outside_a_sandbox(make_site, args):
    sandbox = make_site(f"sandbox = false\n{HOURLY}", JOBS)
    done = sandbox.command(*args)
    assert done.returncode == 2 and "sandbox" in done.stderr
    assert status(sandbox)["last_tick"] is None and sandbox.jobs() == [] and not sandbox.site.stopped
    assert sandbox.command("--dry-run").returncode == 0


def test_tick_py_takes_its_own_folder_as_the_site(sandbox, tmp_path):
    (sandbox.root / "tick.py").write_bytes((CHECKOUT / "tick.py").read_bytes())
    done = subprocess.run(
        [sys.executable, sandbox.root / "tick.py", "enqueue", "quick"], cwd=tmp_path, env={}
    )
    assert done.returncode == 0 and len(sandbox.jobs()) == 1


KILL_AFTER_ONE_FIRING = """
import os
from minutely.store import jobs
real = jobs.insert_fired
jobs.insert_fired = lambda *args: (real(*args), os.kill(os.getpid(), 9))
"""


def test_a_tick_killed_between_two_firings_loses_and_doubles_neither(make_site, monkeypatch, tmp_path):
    sandbox = make_site(HOURLY + HOURLY.replace("hourly", "other"), JOBS)
    sandbox.tick()
    sandbox.advance("1h")
    with monkeypatch.context() as patch:
        sabotage(patch, tmp_path / "host", KILL_AFTER_ONE_FIRING)
        assert sandbox.command().returncode == -signal.SIGKILL
    ticks = [launch(sandbox, "--wait") for _ in range(3)]
    assert [tick.wait() for tick in ticks] == [0, 0, 0]
    assert sorted(job["trigger_name"] for job in sandbox.jobs(state="done")) == ["hourly", "other"]


@pytest.mark.parametrize(("overlap", "at_once"), [("false", 1), ("true", 2)])
def test_a_triggers_jobs_overlap_only_if_it_says_so(make_site, overlap, at_once):
    rule = f"[triggers.slow]\ncron = '@hourly'\njob = 'held'\ncatch_up = 'all'\noverlap = {overlap}"
    sandbox = make_site(rule, JOBS)
    sandbox.tick()
    sandbox.advance("2h")
    quiet_tick(sandbox)
    started(sandbox, count=at_once)
    reaches(sandbox, sandbox.site.enqueue("quick", priority=-1), "done" if at_once == 1 else "waiting")
    assert len(sandbox.jobs("held", "running")) == at_once


@pytest.mark.parametrize("edits_settings", [False, True])
@pytest.mark.parametrize("args", [(), ("--wait",)])
@pytest.mark.slow
def test_a_tick_that_finds_no_supervisor_ends_an_overdue_job_during_a_slow_import(
    make_site, args, edits_settings
):
    config = "[workers]\nidle = '0.2s'\n[jobs.late]\ncommand = 'echo $$ > gate.started; exec sleep 300'\n"
    config += "timeout = '2s'\nattempts = 1\n"
    extras = "[services.nap]\ncommand = ['sleep', '299']\n[triggers.often]\nevery = '1s'\njob = 'quick'"
    sandbox = make_site(config + extras * edits_settings, JOBS, now=None)
    sandbox.site.enqueue("late", wake=True)
    overdue = started(sandbox)
    kill(supervisor(sandbox))
    kill(*processes(sandbox, "sleep 299"))
    if edits_settings:
        settings = sandbox.root / "tick.toml"
        settings.write_text(settings.read_text().replace(extras, ""))
    fired = len(sandbox.site.query("SELECT id FROM jobs"))
    (sandbox.root / "jobs" / "slow.py").write_text(
        "import os, time\nwhile not os.path.exists('import.open'):\n    time.sleep(0.05)\n"
    )
    with launch(sandbox, *args) as ticking:
        try:
            wait_until(lambda: not alive(overdue))
            assert ticking.poll() is None
            # What the edit has removed neither starts nor fires meanwhile.
            assert not processes(sandbox, "sleep 299")
            assert len(sandbox.site.query("SELECT id FROM jobs")) == fired
        finally:
            open_gate(sandbox, "import")
    assert ticking.returncode == 0 and not plans.read(sandbox.site.state).broken
