import json
import os
import signal
import subprocess

import pytest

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
    started,
    status,
    supervisor,
    workers,
)
from support import wait_until

BRISK = "[workers]\ngrace = '0.3s'\nidle = '0.2s'\n"
VERSION = """
    import os, time
    from minutely import job

    @job
    def version(gate=None):
        if gate:
            open(gate + ".started", "a").write(f"{os.getpid()}\\n")
            while not os.path.exists(gate + ".open"):
                time.sleep(0.01)
        return "%s"
"""


@pytest.fixture
def sandbox(make_site):
    return make_site(BRISK, JOBS, now=None)


def test_no_worker_starts_without_work_and_none_remains_after_it(make_site):
    sandbox = make_site(BRISK + "max = 4", JOBS, now=None)
    for _ in range(3):
        quiet_tick(sandbox)
        assert processes(sandbox) == []
    id = sandbox.site.enqueue("held")
    quiet_tick(sandbox)
    assert [started(sandbox)] == workers(sandbox)
    assert sorted(process["kind"] for process in status(sandbox)["processes"]) == ["supervisor", "worker"]
    open_gate(sandbox)
    reaches(sandbox, id, "done")
    wait_until(lambda: not processes(sandbox))


def test_overlapping_ticks_never_pass_the_bound(sandbox):
    sandbox.site.enqueue_many("held", [{}] * 100)
    ticks = [launch(sandbox, stderr=subprocess.PIPE) for _ in range(20)]
    while any(tick.poll() is None for tick in ticks):
        assert len(workers(sandbox)) <= 2
    assert [(tick.returncode, tick.communicate()[1]) for tick in ticks] == [(0, b"")] * 20
    started(sandbox, count=2)
    assert len(workers(sandbox)) == len(lines(sandbox.root / "gate.started")) == 2
    assert len(processes(sandbox, "supervision.supervisor")) == 1


def test_a_slow_job_starts_once_however_many_ticks_pass(sandbox):
    id = sandbox.site.enqueue("held")
    quiet_tick(sandbox)
    pid = started(sandbox)
    os.kill(pid, signal.SIGSTOP)
    for _ in range(3):
        quiet_tick(sandbox)
    os.kill(pid, signal.SIGCONT)
    open_gate(sandbox)
    reaches(sandbox, id, "done")
    assert outcomes(sandbox, id) == ["returned"]


def test_a_killed_workers_job_runs_again_without_a_tick(sandbox):
    id = sandbox.site.enqueue("held", wake=True)
    kill(started(sandbox))
    started(sandbox, count=2)
    open_gate(sandbox)
    reaches(sandbox, id, "done")
    assert sandbox.result(id) == 2
    first = sandbox.site.query_one("SELECT * FROM attempts WHERE number = 1")
    assert (first["outcome"], first["output"]) == ("killed", "before the gate\n")
    assert "killed by SIGKILL" in first["error"]


def test_the_next_tick_recovers_when_everything_was_killed(sandbox):
    id = sandbox.site.enqueue("held", wake=True)
    pid = started(sandbox)
    kill(supervisor(sandbox))
    kill(pid)
    open_gate(sandbox)
    quiet_tick(sandbox, "--wait")
    assert outcomes(sandbox, id) == ["killed", "returned"]


def test_a_job_that_keeps_killing_its_worker_fails_and_the_rest_run(make_site):
    source = "import os\nfrom minutely import job\n@job(backoff=0)\ndef poison(): os.abort()"
    sandbox = make_site(BRISK + "max = 1", JOBS | {"poison": source}, now=None)
    poison, behind = sandbox.site.enqueue("poison"), sandbox.site.enqueue("quick")
    assert "SIGABRT" in sandbox.command("--wait").stderr
    assert outcomes(sandbox, poison) == ["killed"] * 3
    assert sandbox.jobs()[0]["state"] == "failed"
    assert sandbox.result(behind) == 0


def test_a_timeout_lets_the_job_clean_up_and_shows_where_it_stood(sandbox):
    id = sandbox.site.enqueue("hangs")
    sandbox.command("--wait")
    assert (sandbox.jobs()[0]["state"], sandbox.jobs()[0]["error"]) == ("failed", "Timed out after 1s.")
    assert lines(sandbox.root / "cleaned") == ["up"]
    assert "in hold" in sandbox.command("logs", id).stdout


def test_a_timeout_kills_a_job_and_children_that_ignore_term(sandbox):
    id = sandbox.site.enqueue("stubborn", wake=True)
    reaches(sandbox, id, "failed")
    family = [started(sandbox, "never"), *map(int, lines(sandbox.root / "children"))]
    assert len(family) == 3 and not any(map(alive, family))
    assert outcomes(sandbox, id) == ["timed out"]


def test_a_new_supervisor_adopts_a_worker_and_enforces_its_timeout(sandbox):
    id = sandbox.site.enqueue("stubborn", wake=True)
    pid = started(sandbox, "never")
    kill(supervisor(sandbox))
    sandbox.command("--wait")
    assert outcomes(sandbox, id) == ["timed out"]
    assert not any(map(alive, [pid, *map(int, lines(sandbox.root / "children"))]))


def test_a_job_that_hangs_in_its_final_transaction_is_still_timed_out(make_site):
    source = """
        import time
        from minutely import current, job

        @job(timeout="1s", attempts=1)
        def hog():
            with current().transaction() as tx:
                tx.enqueue("quick")
                time.sleep(300)
    """
    sandbox = make_site(BRISK, JOBS | {"hog": source}, now=None)
    id = sandbox.site.enqueue("hog")
    sandbox.command("--wait")
    assert outcomes(sandbox, id) == ["timed out"]
    assert sandbox.jobs("quick") == []


@pytest.mark.parametrize("adopted", [False, True])
@pytest.mark.parametrize("how", [{}, {"start_new_session": True}, {"env": {}}])
def test_leftover_children_are_ended_before_the_job_runs_again(sandbox, how, adopted):
    id = sandbox.site.enqueue("parent", {"how": how}, wake=True)
    pid = started(sandbox, "never")
    if adopted:
        kill(supervisor(sandbox))
    kill(pid)
    quiet_tick(sandbox, "--wait")
    assert sandbox.result(id) == []


def test_cancel_ends_a_running_job(sandbox):
    id = sandbox.site.enqueue("held", wake=True)
    pid = started(sandbox)
    assert sandbox.command("logs", id).stdout == "before the gate\n"
    assert sandbox.command("cancel", id).returncode == 0
    reaches(sandbox, id, "cancelled")
    assert not alive(pid) and outcomes(sandbox, id) == ["cancelled"]


def test_a_running_job_shows_its_output_so_far_and_how_long_it_has_run(sandbox):
    id = sandbox.site.enqueue("held", wake=True)
    started(sandbox)
    shown = sandbox.command("show", id).stdout
    assert "running for" in shown and "Output so far:\n  before the gate\n" in shown
    running = json.loads(sandbox.command("show", id, "--json").stdout)["running"]
    assert running["output"] == "before the gate\n"
    assert 0 < running["seconds"] < status(sandbox)["running"][0]["seconds"]
    assert f"job {id} (held) in worker-1 for " in sandbox.command("status").stdout


def test_stop_ends_all_and_holds_the_site_and_costs_no_attempt(sandbox):
    id = sandbox.site.enqueue("held", wake=True)
    started(sandbox)
    assert sandbox.command("stop").returncode == 0
    assert processes(sandbox) == []
    open_gate(sandbox)
    quiet_tick(sandbox)
    assert processes(sandbox) == []
    assert [(job["state"], job["attempts"]) for job in sandbox.jobs()] == [("waiting", 0)]
    sandbox.command("start")
    quiet_tick(sandbox, "--wait")
    assert sandbox.result(id) == 1


def test_restart_replaces_the_processes_and_costs_no_attempt(sandbox):
    id = sandbox.site.enqueue("held", wake=True)
    first = started(sandbox)
    assert sandbox.command("restart").returncode == 0
    assert not alive(first)
    started(sandbox, count=2)
    open_gate(sandbox)
    reaches(sandbox, id, "done")
    assert sandbox.result(id) == 1


def test_a_stalled_batch_is_handed_back_and_a_kill_costs_only_the_job_in_flight(make_site):
    sandbox = make_site(BRISK + "max = 1", JOBS, now=None)
    ids = sandbox.site.enqueue_many(
        "quick", ({"n": n, "gate": "gate" if n == 700 else None} for n in range(1000))
    )
    quiet_tick(sandbox)
    pid = started(sandbox)
    wait_until(lambda: [job["id"] for job in sandbox.jobs(state="running")] == [ids[700]])
    assert len(sandbox.jobs(state="done")) == 700
    kill(pid)
    open_gate(sandbox)
    quiet_tick(sandbox, "--wait")
    assert [job["attempts"] for job in sandbox.jobs()] == [1] * 700 + [2] + [1] * 299
    assert len({job["claim"] for job in sandbox.jobs()}) < 900


def test_after_a_kill_in_mid_batch_only_the_job_in_flight_runs_again(make_site):
    source = """
        import os
        from minutely import current, job

        @job
        def step(n):
            open("ran", "a").write(f"{n}\\n")
            if n == 700 and current().attempt == 1:
                os.kill(os.getpid(), 9)
    """
    sandbox = make_site(BRISK + "max = 1", {"step": source}, now=None)
    sandbox.site.enqueue_many("step", ({"n": n} for n in range(1000)))
    quiet_tick(sandbox, "--wait")
    assert list(map(int, lines(sandbox.root / "ran"))) == sorted([*range(1000), 700])
    assert sum(job["attempts"] for job in sandbox.jobs()) == 1001


def test_after_a_power_cut_a_job_that_may_not_have_started_keeps_its_attempt(sandbox):
    id = sandbox.site.enqueue("held", wake=True)
    pid = started(sandbox)
    kill(supervisor(sandbox))
    kill(pid)
    for unsynced in (sandbox.site.state / "slots").glob("*.j*"):
        unsynced.write_bytes(b"\0" * 40)
    open_gate(sandbox)
    quiet_tick(sandbox, "--wait")
    assert sandbox.result(id) == 1


def test_a_warm_worker_stays_and_the_next_job_runs_edited_code(make_site):
    sandbox = make_site(BRISK + "min = 1\nmax = 1", {"app": VERSION % "v1"}, now=None)
    quiet_tick(sandbox)
    warm = wait_until(lambda: workers(sandbox))
    first = sandbox.site.enqueue("version")
    reaches(sandbox, first, "done")
    assert workers(sandbox) == warm
    sandbox.write_job("app", VERSION % "v2")
    second = sandbox.site.enqueue("version")
    reaches(sandbox, second, "done")
    assert (sandbox.result(first), sandbox.result(second)) == ("v1", "v2")


def test_after_a_symlink_deploy_a_job_ends_on_its_release_and_the_next_runs_the_new(make_site, tmp_path):
    old, new = (make_site(BRISK + "max = 1", {"app": VERSION % name}, now=None) for name in ("v1", "v2"))
    (new.root / "state").rename(new.root / "unused")
    (new.root / "state").symlink_to(old.root / "state")
    (new.root / ".env").write_bytes((old.root / ".env").read_bytes())
    current = tmp_path / "current"
    current.symlink_to(old.root)
    first = old.site.enqueue("version", {"gate": "gate"})
    second = old.site.enqueue("version")
    command = [*old.command_line()[:-1], str(current)]
    subprocess.run(command, check=True)
    started(old)
    (tmp_path / "next").symlink_to(new.root)
    (tmp_path / "next").replace(current)
    subprocess.run(command, check=True)
    assert [job["state"] for job in old.jobs()] == ["running", "waiting"]
    open_gate(old)
    reaches(old, second, "done")
    assert (old.result(first), old.result(second)) == ("v1", "v2")


@pytest.mark.parametrize("limit", ["max_memory = '1MB'", "max_age = '1s'"])
def test_a_worn_worker_is_replaced_between_jobs(make_site, limit):
    source = (
        "import os, time\nfrom minutely import job\n@job\ndef pid(nap): return time.sleep(nap) or os.getpid()"
    )
    sandbox = make_site(f"{BRISK}max = 1\n{limit}", {"pid": source}, now=None)
    ids = sandbox.site.enqueue_many("pid", [{"nap": 1.1 * ("age" in limit)}, {"nap": 0}])
    quiet_tick(sandbox, "--wait")
    assert sandbox.result(ids[0]) != sandbox.result(ids[1])


def test_children_get_the_sites_environment_and_no_descriptor_of_ours(make_site, monkeypatch):
    source = """
        import os, subprocess
        from minutely import job

        @job
        def look():
            listing = "ls -l /proc/self/fd 2>/dev/null"
            held = subprocess.check_output(listing, shell=True, close_fds=False, text=True)
            return [os.environ.get(name) for name in ("FROM_SHELL", "FROM_FILE", "PASSED")], os.getcwd(), held
    """
    monkeypatch.setenv("FROM_SHELL", "1")
    monkeypatch.setenv("PASSED", "3")
    sandbox = make_site("pass_env = ['PASSED']", {"look": source}, now=None, env={"FROM_FILE": "$2"})
    id = sandbox.site.enqueue("look")
    quiet_tick(sandbox, "--wait")
    variables, folder, descriptors = sandbox.result(id)
    assert (variables, folder) == ([None, "$2", "3"], str(sandbox.root))
    assert "pipe" in descriptors and "state" not in descriptors


def test_abandoned_temporary_files_go_and_a_live_jobs_stay(make_site):
    source = """
        import tempfile
        from jobs.work import hold
        from minutely import current, job

        @job(attempts=1)
        def writer(gate):
            with open(current().site.reports / f".{gate}.tmp", "w"), tempfile.NamedTemporaryFile(prefix=gate):
                hold(gate)
    """
    sandbox = make_site(BRISK, JOBS | {"writer": source}, now=None)
    sandbox.site.enqueue_many("writer", [{"gate": "dead"}, {"gate": "live"}], wake=True)
    started(sandbox, "live")
    kill(started(sandbox, "dead"))

    def left():
        files = [*sandbox.site.reports.iterdir(), *(sandbox.site.state / "tmp").glob("*/*")]
        return [file.name.lstrip(".")[:4] for file in files]

    wait_until(lambda: left() == ["live", "live"])


@pytest.mark.slow
def test_a_frozen_idle_worker_does_not_keep_a_job_waiting(make_site):
    sandbox = make_site(BRISK + "min = 1", JOBS, now=None)
    reaches(sandbox, sandbox.site.enqueue("quick", wake=True), "done")
    (warm,) = workers(sandbox)
    with sandbox.site.transaction():  # So that it is not frozen with the write lock.
        os.kill(warm, signal.SIGSTOP)
    assert reaches(sandbox, sandbox.site.enqueue("quick"), "done")["slot"] == "worker-2"
