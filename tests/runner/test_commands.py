import json
import sys
import uuid

import pytest

from minutely import ConfigError, Every, UsageError
from minutely.config.schedule import CommandOverrides
from minutely.config.sections import CommandOptions
from minutely.firing import boot
from minutely.state import idle
from minutely.system import identity
from process_support import python

REPORT = "import json, os, sys; json.dump([os.getcwd(), dict(os.environ), input()], open(sys.argv[1], 'w'))"


def hourly(name, command, more=""):
    return f"[triggers.{name}]\ncron = '@hourly'\ncommand = {json.dumps(command)}\n{more}\n"


def test_a_trigger_takes_every_option_of_a_command():
    assert set(CommandOverrides.__struct_fields__) == set(CommandOptions.__struct_fields__)


def test_a_triggers_command_has_one_attempt_unless_it_asks(make_site):
    sandbox = make_site(hourly("bill", "exit 1") + hourly("fetch", "exit 1", "attempts = 2\nqueue = 'net'"))
    sandbox.tick()
    for step in ("1h", "10m", "10m"):
        sandbox.advance(step)
        sandbox.drain()
    assert [(job["state"], job["attempts"], job["queue"]) for job in sandbox.jobs()] == [
        ("failed", 1, "default"),
        ("failed", 2, "net"),
    ]


def test_environment_folder_input_and_shell(make_site, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    def job(name, more):
        command = json.dumps([sys.executable, "-c", REPORT, str(tmp_path / name)])
        return f"[jobs.{name}]\ncommand = {command}\ntimeout = 'never'\n{more}\n"

    sandbox = make_site(
        job("usual", "env = { A = 'ü $x' }")
        + job("bare", "inherit_env = false\ncwd = '~'\nstdin = 'text'")
        + job("lost", "cwd = 'nowhere'")
        + "[jobs.bash]\ncommand = '[[ $0 == /bin/bash ]]'\nenv = { SHELL = '/bin/bash' }",
        env={"OF_SITE": "1"},
    )
    for name in ("usual", "bare", "lost", "bash"):
        sandbox.site.enqueue(name)
    sandbox.command("--wait")
    assert [job["state"] for job in sandbox.jobs()] == ["done", "done", "waiting", "done"]
    assert "nowhere, is not a folder" in sandbox.jobs("lost")[0]["error"]
    folder, env, given = json.loads((tmp_path / "usual").read_text())
    assert (folder, env["A"], env["OF_SITE"], given) == (str(sandbox.root), "ü $x", "1", "{}")
    folder, env, given = json.loads((tmp_path / "bare").read_text())
    assert (folder, given) == (str(tmp_path), "text")
    assert not env.keys() & {"A", "OF_SITE", "TMPDIR", "LANG"}


def test_output_is_told_once_and_leaves_the_site_healthy(make_site):
    long = python("print('line\\n' * 300_000 + 'the end')")
    sandbox = make_site(
        "[alerts]\nmail = true\n[mail]\nto = 'me@example.com'\nsender = 'site@example.com'\n"
        "[jobs.all]\ncommand = 'echo one; echo two $API_KEY > /dev/stderr'\ntell = 'output'\n"
        "env = { API_KEY = 'hunter22', MAILTO = 'ops@example.com' }\n"
        "[jobs.silent]\ncommand = 'true'\ntell = 'output'\n"
        "[jobs.chatty]\ncommand = 'echo chat'\ntell = 'stderr'\n"
        "[jobs.warns]\ncommand = 'echo context; echo warning >&2'\ntell = 'stderr'\n"
        "[jobs.usual]\ncommand = 'echo usual >&2'\n"
        f"[jobs.long]\ncommand = {long}\ntell = 'output'\n"
    )
    for name in ("all", "silent", "chatty", "warns", "usual", "long"):
        sandbox.site.enqueue(name)
    told = sandbox.command("--wait").stderr
    assert "Job 1 (all) printed:\none\ntwo ***\n" in told
    assert "context\n" in told and "warning\n" in told and told.count("printed:") == 3
    assert "[earlier output is cut]\nline\n" in told and "line\nthe end\n" in told
    assert sandbox.command("--wait").stderr == ""
    assert sandbox.command("status").returncode == 0
    assert sandbox.command("logs", 1).stdout == "one\ntwo ***\n"
    assert sorted(mail["To"] for mail in sandbox.mails()) == [*["me@example.com"] * 3, "ops@example.com"]


def test_a_failures_alert_quotes_the_end_of_the_output(make_site):
    script = "seq 20; cat cause; echo $DB_PASSWORD >&2; exit 1"
    sandbox = make_site(hourly("bill", script, "env = { DB_PASSWORD = 'hunter22' }"))
    for cause in ("disk is full", "card was refused"):
        (sandbox.root / "cause").write_text(f"{cause}\n")
        sandbox.site.enqueue("bill")
        told = sandbox.command("--wait").stderr
        assert told.count("Problem:") == 1 and told.count("  > ") == 10
        assert told.endswith(f"  > 20\n  > {cause}\n  > ***\n")
    sandbox.command("status", "--html", sandbox.root / "page.html")
    assert "card was" not in (sandbox.root / "page.html").read_text()


def test_a_command_that_times_out_has_its_last_words_told(make_site):
    script = "trap 'echo last words; exit 1' TERM; echo begun; while :; do sleep 0.05; done"
    sandbox = make_site(hourly("slow", script, "timeout = '1s'\ntell = 'output'"))
    sandbox.site.enqueue("slow")
    told = sandbox.command("--wait").stderr
    assert "Timed out after 1s" in told and "printed:\nbegun\n" in told and "last words" in told


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("every = 'P1M'\ncommand = 'x'", 'at = "month end", or cron = "0 0 1 * *"'),
        ("every = 'last day of this month'\ncommand = 'x'", 'cron = "0 0 L * *"'),
        ("at = 'last day of this month'\ncommand = 'x'", 'cron = "0 0 L * *"'),
        ("cron = 'last day of this month'\ncommand = 'x'", 'cron = "0 0 L * *"'),
        ("cron = '@daily'\njob = 'x'\nattempts = 1", "attempts is an option of the job"),
        ("cron = '@daily'\ncommand = 'x'\nattempts = 0", "attempts must be"),
        ("cron = '@daily'\ncommand = 'x'\ntell = 'outptu'", "Did you mean 'output'"),
        ("cron = '@reboot'\ncommand = 'x'\ndelay = '1m'", "@reboot takes no"),
    ],
)
def test_refusals(make_site, table, said):
    with pytest.raises(ConfigError) as refusal:
        make_site(f"[triggers.t]\n{table}")
    assert said in str(refusal.value) and "triggers.t" in str(refusal.value)


@pytest.mark.parametrize(
    ("every", "cure"),
    [
        ("1 month", '"0 0 1 * *"'),
        ("Monthly", '"0 0 1 * *"'),
        ("P3M", '"0 0 1 */3 *"'),
        ("P1Y", '"0 0 1 1 *"'),
        ("first day of next month", '"0 0 1 * *"'),
        ("last friday of this month", '"0 0 * * 5L"'),
        ("first monday of next month", '"0 0 * * 1#1"'),
        ("last working day of the month", 'at = "last working day"'),
    ],
)
def test_months_are_no_interval(every, cure):
    with pytest.raises(UsageError) as refusal:
        Every(every)
    assert cure in str(refusal.value)
    assert Every("PT1M").describe() == Every("1m").describe() == "every 1m"


@pytest.fixture
def reboot(monkeypatch):
    def boot_again():
        place = identity.here()._replace(boot=str(uuid.uuid4()))
        monkeypatch.setattr(identity, "here", lambda: place)

    return boot_again


def test_reboot_fires_at_the_first_tick_of_each_boot(make_site, reboot, tick):
    table = "[triggers.{}]\ncron = '@reboot'\ncommand = 'true'\n"
    sandbox = make_site(table.format("warm"))
    assert "would fire" in tick(sandbox, "--dry-run")[1]
    sandbox.drain()
    sandbox.configure(table.format("warm") + table.format("added") + table.format("paused"))
    sandbox.drain()
    assert [job["name"] for job in sandbox.jobs()] == ["warm"]
    assert tick(sandbox, "pause", "paused")[0] == 0
    reboot()
    sandbox.advance("1m")
    sandbox.drain()
    sandbox.drain()
    assert [job["name"] for job in sandbox.jobs(state="done")] == ["warm", "warm", "added"]
    assert "after each boot" in tick(sandbox, "schedule")[1]
    assert [tick(sandbox, *args)[0] for args in (["run", "warm"], ["why", "warm"], ["status"])] == [0, 0, 0]


def test_a_kill_after_the_boots_jobs_are_stored_doubles_none(make_site, monkeypatch):
    sandbox = make_site("[triggers.warm]\ncron = '@reboot'\ncommand = 'true'\n")
    write = boot.replace_file
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(boot, "replace_file", lambda *args: sys.exit() if sandbox.jobs() else write(*args))
        sandbox.tick()
    sandbox.advance("1m")
    sandbox.drain()
    assert [job["state"] for job in sandbox.jobs()] == ["done"]


def test_a_reboot_ends_the_idle_ticks(sqlite_site, monkeypatch):
    sandbox = sqlite_site(now=None)
    sandbox.site.close()
    sandbox.command()
    sandbox.command()
    assert idle.is_idle(str(sandbox.root))
    monkeypatch.setattr(idle, "_boot", lambda: b"another")
    assert not idle.is_idle(str(sandbox.root))
