"""Jobs that can be held at a known point, and ways to look at the real processes of a site."""

import json
import subprocess
import sys

import psutil

from support import wait_until

JOBS = {
    "work": """
        import os, signal, subprocess, sys, time
        from pathlib import Path
        from minutely import current, job

        def note(name, text):
            with open(name, "a") as file:
                file.write(f"{text}\\n")

        def hold(gate):
            note(f"{gate}.started", os.getpid())
            while not Path(f"{gate}.open").exists():
                time.sleep(0.01)

        @job
        def quick(n=0, gate=None):
            note("quick.ran", n)
            if gate:
                hold(gate)
            return n

        @job(backoff=0)
        def held(gate="gate"):
            print("before the gate")
            hold(gate)
            return current().attempt

        @job(timeout="1s", attempts=1)
        def hangs():
            try:
                hold("never")
            finally:
                note("cleaned", "up")

        STUBBORN = (
            "import os, signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); "
            "open('children', 'a').write(f'{os.getpid()}\\\\n'); time.sleep(300)"
        )

        def start_children(**how):
            before = len(Path("children").read_text().split()) if Path("children").exists() else 0
            subprocess.Popen([sys.executable, "-c", STUBBORN], **how)
            while not Path("children").exists() or len(Path("children").read_text().split()) == before:
                time.sleep(0.01)

        @job(timeout="2s", attempts=1)
        def stubborn():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            start_children()
            start_children(start_new_session=True)
            hold("never")

        @job
        def parent(how):
            if current().attempt > 1:
                return [int(pid) for pid in Path("children").read_text().split() if alive(int(pid))]
            start_children(**how)
            hold("never")

        def alive(pid):
            import psutil
            return psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"
    """
}


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def started(sandbox, gate="gate", count=1):
    """The pid of the worker that reached the gate for the `count`th time."""
    wait_until(lambda: len(lines(sandbox.root / f"{gate}.started")) >= count)
    return int(lines(sandbox.root / f"{gate}.started")[count - 1])


def open_gate(sandbox, gate="gate"):
    (sandbox.root / f"{gate}.open").touch()


def reaches(sandbox, id, state):
    return wait_until(lambda: next((job for job in sandbox.jobs(state=state) if job["id"] == id), None))


def outcomes(sandbox, id):
    rows = sandbox.site.query("SELECT outcome FROM attempts WHERE job_id = ? ORDER BY claim", (id,))
    return [row[0] for row in rows]


def status(sandbox):
    return json.loads(sandbox.command("status", "--json").stdout)


def processes(sandbox, word=""):
    """From the process table, not from the site's records: its processes with `word` in their command."""
    found = {}
    for process in psutil.process_iter():
        try:
            env, command = process.environ(), " ".join(process.cmdline())
            if env.get("TICK_SITE") == str(sandbox.root) and "MINUTELY_PROCESS" in env and word in command:
                found.setdefault(env["MINUTELY_PROCESS"], process.pid)  # Not a fork that is about to exec.
        except psutil.Error:
            continue
    return sorted(found.values())


def workers(sandbox):
    return processes(sandbox, "runner.worker")


def supervisor(sandbox):
    return wait_until(lambda: processes(sandbox, "supervision.supervisor"))[0]


def kill(*pids):
    for pid in pids:
        psutil.Process(pid).kill()
    wait_until(lambda: not any(map(alive, pids)))


def quiet_tick(sandbox, *args):
    done = sandbox.command(*args)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def launch(sandbox, *args, **options):
    return subprocess.Popen(sandbox.command_line(*args), stdin=subprocess.DEVNULL, **options)


def python(source):
    """A TOML command that runs `source`."""
    return json.dumps([sys.executable, "-c", source])


def sabotage(monkeypatch, folder, source):
    """Run `source` at the start of every Python that the test starts, to make the host misbehave."""
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(folder))
