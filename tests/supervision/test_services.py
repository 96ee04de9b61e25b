import json
import subprocess

import psutil
import pytest

from minutely.system.posix import table
from process_support import alive, kill, launch, lines, processes, python, quiet_tick, status, supervisor
from support import wait_until

NAP = "[services.nap]\ncommand = ['sleep', '300']\n"
HOOKS = """
    from minutely import hook, job

    @hook()
    def record(event):
        open("heard", "a").write(f"{event.kind}|{event.name}|{event.pid}\\n")

    @hook("process started", "job failed")
    def faulty(event):
        raise RuntimeError("a bad hook")

    @job(attempts=1)
    def fails():
        raise ValueError
"""


def copies(sandbox, word, count):
    return wait_until(lambda: len(found := processes(sandbox, word)) == count and (found or True))


def test_counts_hold_under_overlapping_ticks_and_closed_descriptors(make_site):
    closer = python(
        "import os, time; os.closerange(3, 1024); open('closed', 'a').write('.\\n'); time.sleep(299)"
    )
    sandbox = make_site(f"{NAP}count = 2\n[services.closer]\ncommand = {closer}\ncount = 4", now=None)
    for _ in range(2):
        ticks = [launch(sandbox) for _ in range(6)]
        while any(tick.poll() is None for tick in ticks):
            assert len(processes(sandbox, "sleep 300")) <= 2 and len(processes(sandbox, "closerange")) <= 4
        wait_until(lambda: len(lines(sandbox.root / "closed")) >= 4)
        kill(supervisor(sandbox))
    quiet_tick(sandbox)
    assert len(lines(sandbox.root / "closed")) == 4
    listed = [process["pid"] for process in status(sandbox)["processes"] if process["kind"] == "service"]
    assert sorted(listed) == sorted(copies(sandbox, "sleep 300", 2) + copies(sandbox, "closerange", 4))


@pytest.mark.parametrize("adopted", [False, True])
def test_a_killed_copy_is_replaced(make_site, adopted):
    sandbox = make_site(NAP, now=None)
    quiet_tick(sandbox)
    (first,) = copies(sandbox, "sleep 300", 1)
    if adopted:
        kill(supervisor(sandbox))
        quiet_tick(sandbox)
    kill(first)
    assert copies(sandbox, "sleep 300", 1) != [first]


def test_edits_and_pauses_take_effect(make_site):
    sandbox = make_site(f"{NAP}count = 3", now=None)
    quiet_tick(sandbox)
    before = copies(sandbox, "sleep 300", 3)
    sandbox.configure(NAP)
    quiet_tick(sandbox)
    assert copies(sandbox, "sleep 300", 1)[0] in before
    sandbox.configure(NAP.replace("300", "301"))
    quiet_tick(sandbox)
    copies(sandbox, "sleep 301", 1)
    assert processes(sandbox, "sleep 300") == []
    sandbox.command("pause", "nap")
    wait_until(lambda: not processes(sandbox))
    sandbox.command("resume", "nap")
    quiet_tick(sandbox)
    copies(sandbox, "sleep 301", 1)
    sandbox.configure("")
    quiet_tick(sandbox)
    wait_until(lambda: not processes(sandbox))


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("timeout = '0.5s'", "Timed out after 0.5s."),
        ("idle_timeout = '0.5s'", "without output"),
        ("max_memory = '30MB'", "past its max_memory"),
    ],
)
def test_a_copy_past_a_limit_is_ended_and_replaced(make_site, limit, cause):
    hog = python("import time; memory = b'x' * 50_000_000; time.sleep(300)")
    sandbox = make_site(f"[services.hog]\ncommand = {hog}\n{limit}", now=None)
    quiet_tick(sandbox)

    def events():
        return [
            event
            for event in sandbox.site.query("SELECT * FROM events ORDER BY id")
            if "timed" not in event["kind"]
        ]

    wait_until(lambda: len(events()) >= 3)
    first, finished, second = events()[:3]
    assert cause in finished["detail"] and finished["pid"] == first["pid"] != second["pid"]
    assert not alive(first["pid"])


@pytest.mark.slow
def test_output_keeps_a_copy_from_its_idle_timeout_and_its_log_is_rotated(make_site):
    talker = python("import time\nfor n in range(10**6): print(n, 'x' * 100); time.sleep(0.01)")
    sandbox = make_site(
        f"[services.talk]\ncommand = {talker}\nidle_timeout = '3s'\n[retention]\nlog_size = '2KB'", now=None
    )
    quiet_tick(sandbox)
    rotated = sandbox.site.state / "logs" / "service-talk-1.log.1"
    wait_until(lambda: len(lines(rotated)) > 2 and int(lines(rotated)[-2].split()[0]) > 400)
    assert rotated.stat().st_size <= 4096
    assert [event["kind"] for event in json.loads(sandbox.command("events", "--json").stdout)] == [
        "process started"
    ]


def test_a_copy_gets_its_env_cwd_nice_and_stop_signal_and_is_killed_after_its_grace(make_site):
    source = (
        "import os, signal, time\n"
        "signal.signal(signal.SIGUSR1, lambda *_: print('asked to stop'))\n"
        "print(os.environ['COLOUR'], os.environ['TICK_COPY'], os.path.basename(os.getcwd()))\n"
        "time.sleep(300)"
    )
    settings = "env = { COLOUR = 'red' }\ncwd = 'jobs'\nnice = 5\nstop_signal = 'USR1'\ngrace = '1s'"
    sandbox = make_site(f"[services.app]\ncommand = {python(source)}\n{settings}", now=None)
    quiet_tick(sandbox)
    wait_until(lambda: sandbox.command("logs", "app").stdout == "red 1 jobs\n")
    (pid,) = copies(sandbox, "COLOUR", 1)
    assert psutil.Process(pid).nice() == min(19, psutil.Process().nice() + 5)
    sandbox.command("stop")
    assert not alive(pid)
    assert sandbox.command("logs", "app", "-n", 1).stdout == "asked to stop\n"


@pytest.mark.parametrize(
    "command", ["'test -e cure || { echo no cure; exit 3; }; exec sleep 300'", "['./cure']"]
)
def test_a_crash_loop_is_told_and_never_given_up(make_site, command):
    sandbox = make_site(f"[services.app]\ncommand = {command}", now=None)
    told = wait_until(lambda: sandbox.command().stderr)
    assert "app keeps crashing" in told and ("no cure" in told or "No such file" in told)
    quiet_tick(sandbox)
    assert sandbox.command("status").returncode == 1
    (sandbox.root / "new").write_text("#!/bin/sh\nexec sleep 300\n")
    (sandbox.root / "new").chmod(0o700)
    (sandbox.root / "new").rename(sandbox.root / "cure")
    wait_until(
        lambda: any(
            psutil.Process(pid).name() == "sleep" for pid in processes(sandbox, "sleep 300")[:1] if alive(pid)
        )
    )


def test_hooks_hear_events_in_order_and_a_failing_one_harms_nothing(make_site):
    sandbox = make_site(f"{NAP}timeout = '1s'", {"hooks": HOOKS}, now=None)
    sandbox.site.enqueue("fails", wake=True)

    def heard(name):
        return [line.split("|")[::2] for line in lines(sandbox.root / "heard") if f"|{name}|" in line]

    wait_until(lambda: len(heard("nap")) >= 4 and heard("fails"))
    pid = heard("nap")[0][1]
    assert heard("nap")[:3] == [
        ["process started", pid],
        ["process timed out", pid],
        ["process finished", pid],
    ]
    assert heard("fails") == [["job failed", "None"]]
    assert sandbox.jobs("hook.faulty", "failed") and not heard("hook.faulty")


def test_a_copy_hears_its_stop_signal_though_the_tick_ignored_it(make_site):
    sandbox = make_site(f"{NAP}stop_signal = 'HUP'\ngrace = '20s'", now=None)
    subprocess.run(["nohup", *sandbox.command_line()], check=True, capture_output=True)
    copies(sandbox, "sleep 300", 1)
    sandbox.command("stop")
    assert "killed by SIGHUP" in sandbox.command("events").stdout


def relays(sandbox):
    pipe = str(sandbox.site.state / "slots/service-app-1.pipe")
    cats = [process.pid for process in psutil.process_iter(["name"]) if process.info["name"] == "cat"]
    return [pid for pid in cats if any(path.startswith(pipe) for path in table.files_of(pid))]


@pytest.mark.parametrize("adopted", [False, True])
def test_a_copy_cannot_wipe_its_log_and_outlives_the_process_that_guards_it(make_site, adopted):
    command = (
        "echo one; echo two > /dev/stderr; until test -e go; do sleep 0.02; done; "
        "echo three > /dev/stdout; touch said; exec sleep 300"
    )
    sandbox = make_site(f"[services.app]\ncommand = '{command}'", now=None)
    log = sandbox.site.state / "logs/service-app-1.log"
    quiet_tick(sandbox)
    wait_until(lambda: "two" in lines(log))
    assert lines(log) == ["one", "two"]
    if adopted:
        kill(supervisor(sandbox))
        quiet_tick(sandbox)
        assert len(relays(sandbox)) == 1
        kill(supervisor(sandbox))
    kill(*relays(sandbox))
    (sandbox.root / "go").touch()
    wait_until((sandbox.root / "said").exists)
    quiet_tick(sandbox)
    wait_until(lambda: lines(log) == ["one", "two", "three"])
    sandbox.command("stop")
    wait_until(lambda: not relays(sandbox))


def test_what_an_adopted_copy_leaves_is_known_by_its_output(make_site):
    command = python(
        "import subprocess, time; left = subprocess.Popen(['/bin/sleep', '300'], env={}); "
        "open('pids', 'a').write(f'{left.pid}\\n'); time.sleep(299)"
    )
    sandbox = make_site(f"[services.app]\ncommand = {command}", now=None)
    quiet_tick(sandbox)
    left = int(wait_until(lambda: lines(sandbox.root / "pids"))[0])
    kill(supervisor(sandbox))
    kill(*copies(sandbox, "sleep(299)", 1))
    try:
        quiet_tick(sandbox)
        wait_until(lambda: not alive(left))
    finally:
        if alive(left):
            kill(left)


def test_a_copy_outlives_a_log_that_has_no_room(make_site):
    command = "while :; do echo alive; echo $$ >> rounds; sleep 0.02; done"
    sandbox = make_site(f"[services.app]\ncommand = '{command}'", now=None)
    log = sandbox.site.state / "logs/service-app-1.log"
    log.parent.mkdir(exist_ok=True)
    log.symlink_to("/dev/full")
    quiet_tick(sandbox)
    wait_until(lambda: len(lines(sandbox.root / "rounds")) > 10)
    log.unlink()
    wait_until(lambda: "alive" in lines(log))
    assert len(set(lines(sandbox.root / "rounds"))) == 1
