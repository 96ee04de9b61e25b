"""The promises about processes. tests/processes makes them for Linux, with signals and /proc."""

import ctypes
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from minutely.state.idle import is_idle
from minutely.system import identity
from process_support import (
    JOBS,
    alive,
    kill,
    launch,
    lines,
    open_gate,
    outcomes,
    processes,
    python,
    quiet_tick,
    reaches,
    started,
    status,
    supervisor,
    workers,
)
from support import wait_until

pytestmark = pytest.mark.windows_only

TREES = {
    "trees": """
        import os, subprocess, sys, time
        from pathlib import Path
        from minutely import current, job

        DEAF = (
            "import os, signal, sys, time; signal.signal(signal.SIGINT, signal.SIG_IGN); "
            "open(f'{sys.argv[1]}.pid', 'w').write(f'{os.getpid()}\\\\n'); time.sleep(300)"
        )

        def plant():
            python, bare = sys._base_executable, {"SYSTEMROOT": os.environ["SYSTEMROOT"]}
            subprocess.Popen([sys.executable, "-c", DEAF, "child"])
            apart = subprocess.DETACHED_PROCESS | subprocess.CREATE_BREAKAWAY_FROM_JOB
            for name, options in (("bare", {"env": bare}), ("apart", {"creationflags": apart})):
                start = f"import subprocess; subprocess.Popen({[python, '-c', DEAF, name]}, **{options})"
                subprocess.run([python, "-c", start])
            while sum(bool(path.read_text()) for path in Path().glob("*.pid")) < 3:
                time.sleep(0.01)

        @job(timeout="10s", attempts=1)
        def overruns():
            plant()
            try:
                time.sleep(300)
            finally:
                Path("cleaned").touch()

        @job(backoff=0)
        def grows():
            if current().attempt > 1:
                from psutil import pid_exists
                return [path.stem for path in Path().glob("*.pid") if pid_exists(int(path.read_text()))]
            plant()
            Path("gate.started").write_text(f"{os.getpid()}\\n")
            time.sleep(300)

        @job(timeout="1s", attempts=1)
        def deaf():
            import signal
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            time.sleep(300)
    """
}
POLITE = python(
    "import os, time\ntry:\n open('up', 'a').write(f'{os.getpid()}\\n'); time.sleep(300)\n"
    "except KeyboardInterrupt:\n open('down', 'a').write(f'{os.getpid()}\\n')"
)


def copy(sandbox, number):
    wait_until(lambda: len(lines(sandbox.root / "up")) >= number)
    return int(lines(sandbox.root / "up")[number - 1])


def test_the_bound_holds_under_overlapping_ticks(make_site):
    sandbox = make_site(f"[workers]\nmax = 2\n[services.one]\ncommand = {POLITE}", JOBS, now=None)
    sandbox.site.enqueue_many("held", [{}] * 6)
    for _ in range(2):
        ticks = [launch(sandbox) for _ in range(6)]
        while any(tick.poll() is None for tick in ticks):
            assert len(workers(sandbox)) <= 2 and len(processes(sandbox, "supervision.supervisor")) <= 1
        assert [tick.returncode for tick in ticks] == [0] * 6
        started(sandbox, count=2), copy(sandbox, 1)
        assert len(lines(sandbox.root / "gate.started")) == 2 and len(lines(sandbox.root / "up")) == 1
        kill(supervisor(sandbox))
    open_gate(sandbox)
    quiet_tick(sandbox)
    wait_until(lambda: len(sandbox.jobs("held", "done")) == 6)
    assert len(lines(sandbox.root / "gate.started")) == 6


@pytest.mark.parametrize("adopted", [False, True])
def test_a_killed_workers_job_runs_again_once_its_children_are_gone(make_site, adopted):
    sandbox = make_site("[workers]\ngrace = '1s'", TREES, now=None)
    id = sandbox.site.enqueue("grows")
    quiet_tick(sandbox)
    worker = started(sandbox)
    assert {"kind": "worker", "pid": worker}.items() <= status(sandbox)["processes"][-1].items()
    if adopted:
        kill(supervisor(sandbox))
        quiet_tick(sandbox)
        assert alive(worker)
    kill(worker)
    reaches(sandbox, id, "done")
    assert (outcomes(sandbox, id), sandbox.result(id)) == (["killed", "returned"], [])


def test_a_timeout_lets_the_job_clean_up_and_ends_all_its_children(make_site):
    sandbox = make_site("[workers]\ngrace = '3s'", TREES, now=None)
    id = sandbox.site.enqueue("overruns")
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        quiet_tick(sandbox)
        assert "Timed out" in reaches(sandbox, id, "failed")["error"]
        stranger.communicate(b"\n")
    children = [int(path.read_text()) for path in sandbox.root.glob("*.pid")]
    assert len(children) == 3 and not any(map(alive, children))
    assert (sandbox.root / "cleaned").exists() and stranger.returncode == 0


def test_a_job_that_ignores_the_request_is_killed(make_site):
    sandbox = make_site("[workers]\ngrace = '1s'", TREES, now=None)
    id = sandbox.site.enqueue("deaf")
    sandbox.command("--wait")
    assert outcomes(sandbox, id) == ["timed out"] and not workers(sandbox)


def test_a_service_is_restarted_and_stopped_gently(make_site):
    command = POLITE.replace(python("").split(",")[0], '["python"')
    sandbox = make_site(f"[services.one]\ncommand = {command}", now=None)
    quiet_tick(sandbox)
    kill(copy(sandbox, 1))
    second = copy(sandbox, 2)
    assert second in [process["pid"] for process in status(sandbox)["processes"]]
    assert sandbox.command("restart").returncode == 0
    third = copy(sandbox, 3)
    assert sandbox.command("stop").returncode == 0
    assert lines(sandbox.root / "down") == [str(second), str(third)] and not processes(sandbox)


def test_an_open_log_is_rotated(make_site):
    talker = python(
        "import os, time\nprint('₦' * 3000)\nwhile not os.path.exists('more'): time.sleep(0.01)\n"
        "print('after'); time.sleep(300)"
    )
    sandbox = make_site(f"[retention]\nlog_size = '5kB'\n[services.talk]\ncommand = {talker}", now=None)
    quiet_tick(sandbox)
    log = sandbox.site.state / "logs" / "service-talk-1.log"
    wait_until(lambda: Path(f"{log}.1").exists() and log.stat().st_size == 0)
    (sandbox.root / "more").touch()
    assert wait_until(lambda: b"after" in log.read_bytes()) and log.read_bytes().strip() == b"after"
    assert Path(f"{log}.1").read_text(encoding="utf-8").strip() == "₦" * 3000


def test_commands_are_found_on_the_sites_path_and_keep_the_venv(make_site):
    config = """
        [jobs.listed]
        command = ["python", "-c", "import sys, tempfile; print(sys.prefix, tempfile.gettempdir(), input())"]
        [jobs.batch]
        command = ["bin/hello"]
        [jobs.shell]
        command = "echo attempt %TICK_ATTEMPT%"
    """
    sandbox = make_site(config, now=None)
    (sandbox.root / "bin").mkdir()
    (sandbox.root / "bin" / "hello.bat").write_text("@echo from a batch file\n")
    ids = [sandbox.site.enqueue(name, {"n": 1}) for name in ("listed", "batch", "shell")]
    quiet_tick(sandbox, "--wait")
    listed, batch, shell = (sandbox.command("logs", id).stdout for id in ids)
    assert listed.startswith(f"{sys.prefix} {sandbox.site.state / 'tmp'}") and '{"n":1}' in listed
    assert (batch, shell) == ("from a batch file\n", "attempt 1\n")
    assert "cannot be found" not in sandbox.command("doctor").stdout


@pytest.mark.parametrize("lets_go", [True, False])
def test_the_end_of_the_ticks_job_object_loses_nothing(make_site, monkeypatch, lets_go):
    """As when Task Scheduler ends a task."""
    from minutely.system.windows import api, jobs

    if not lets_go:
        monkeypatch.setattr(jobs, "_BREAKAWAY_OK", 0)
    sandbox = make_site(jobs=JOBS, now=None)
    id = sandbox.site.enqueue("held")
    starter = "import subprocess, sys, time; input(); subprocess.run(sys.argv[1:]); print(); time.sleep(300)"
    line = [sys._base_executable, "-u", "-c", starter, *sandbox.command_line()]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as task:
        with jobs.create(None) as job:
            api.kernel.AssignProcessToJobObject(job, int(task._handle))
            task.stdin.write(b"\n")
            task.stdout.readline()
            survivors = [started(sandbox), supervisor(sandbox)]
        task.wait(30)
    wait_until(lambda: list(map(alive, survivors)) == [lets_go] * 2)
    open_gate(sandbox)
    quiet_tick(sandbox)
    reaches(sandbox, id, "done")
    assert outcomes(sandbox, id) == (["returned"] if lets_go else ["killed", "returned"])


def test_a_child_has_a_console_of_its_own_and_no_window(make_site):
    source = """
        import ctypes, os
        from minutely import job

        @job
        def look():
            kernel, pids = ctypes.windll.kernel32, (ctypes.c_uint32 * 9)()
            count = kernel.GetConsoleProcessList(pids, 9)
            return [pids[:count] == [os.getpid()], kernel.GetConsoleWindow()]
    """
    sandbox = make_site(jobs={"look": source}, now=None)
    id = sandbox.site.enqueue("look")
    quiet_tick(sandbox, "--wait")
    assert sandbox.result(id) == [True, 0]


def test_ctrl_c_spares_a_console_that_a_stranger_shares(tmp_path):
    """Such as that of the shell in which `tick --inline` runs."""
    inner = "import os, time; print(os.getpid(), flush=True); time.sleep(300)"
    outer = f"import subprocess, sys; sys.exit(subprocess.call([sys.executable, '-c', {inner!r}]))"
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    line, hidden = [sys._base_executable, "-c", outer], subprocess.CREATE_NO_WINDOW
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, creationflags=hidden
    ) as shell:
        process = identity.find(int(shell.stdout.readline()))
        identity.send([process], "TERM")
        identity.send([process._replace(birth=process.birth - 1)], "KILL")
        assert psutil.Process(process.pid).is_running()
        identity.send([process], "KILL")
        assert (shell.communicate()[1], shell.returncode) == (b"", 0x40010004)


def test_a_live_site_is_backed_up_and_restored(make_site, tmp_path):
    sandbox = make_site(jobs=JOBS, now=None)
    id, backup = sandbox.site.enqueue("held"), tmp_path / "backup.zip"
    quiet_tick(sandbox)
    started(sandbox)
    for words in (["backup", backup], ["backup", backup], ["restore", backup, "--force"], ["start"]):
        done = sandbox.command(*words)
        assert done.returncode == 0, done.stderr
    open_gate(sandbox)
    quiet_tick(sandbox, "--wait")
    reaches(sandbox, id, "done")


def test_an_idle_tick_passes_the_gate_and_misses_no_insert(make_site):
    import sqlite3

    sandbox = make_site(jobs=JOBS, now=None)
    sandbox.site.close()

    def idle():
        quiet_tick(sandbox)
        return is_idle(str(sandbox.root))

    wait_until(idle)
    outsider = sqlite3.connect(sandbox.site.state / "tick.db", isolation_level=None)
    for id in (1, 2):
        outsider.execute("INSERT INTO jobs (name, args) VALUES ('quick', '{}')")
        assert not is_idle(str(sandbox.root))
        quiet_tick(sandbox)
        reaches(sandbox, id, "done")
    outsider.close()
