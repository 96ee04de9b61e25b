"""What a new user gets wrong is answered with its cure, and without the engine's noise."""

import shutil
import subprocess
import sys

import pytest

from minutely import ConfigError, Site, UsageError
from minutely.testing import Sandbox

SHOP = """
    import time
    from minutely import job

    @job
    def welcome(user_id): pass

    @job(attempts=1, timeout=2)
    def hang():
        time.sleep(600)

    def welcome_back(): pass
"""


@pytest.fixture
def shop(make_site):
    return make_site(jobs={"shop": SHOP})


def test_a_forgotten_decorator_is_named_even_beside_a_like_name(shop):
    with pytest.raises(UsageError, match=r"Did you mean 'welcome'.* needs @job"):
        shop.site.enqueue("welcome_back")


def test_enqueueing_as_other_queues_do(shop):
    def welcome(user_id): ...

    with pytest.raises(UsageError, match="name, such as 'welcome', and not its function"):
        shop.site.enqueue(welcome, {"user_id": 7})
    with pytest.raises(TypeError, match="args as a dict"):
        shop.site.enqueue("welcome", user_id=7)


@pytest.mark.parametrize(
    ("args", "cure"),
    [
        ("enqueue welcome user_id=7", 'like {"user_id": 7}'),
        ("status --site .", "--site goes right after `tick`"),
        ("run welcome", "tick enqueue welcome"),
        ("stop web", "tick pause web"),
    ],
)
def test_a_wrong_command_gets_the_right_one(shop, args, cure):
    done = shop.command(*args.split())
    assert done.returncode == 2 and cure in done.stderr and not shop.site.stopped


def test_help_cuts_no_sentence_short(shop):
    assert "..." not in shop.command("--help").stdout.partition("Commands:")[2]


def test_a_folder_inside_a_site_is_not_told_to_make_another(shop):
    with pytest.raises(ConfigError) as raised:
        Site(shop.root / "jobs")
    assert str(raised.value).endswith(f"Did you mean {shop.root}?")


def test_a_whole_command_line_in_one_item(make_site):
    sandbox = make_site("[jobs.dump]\ncommand = ['php dump.php']\nattempts = 1")
    sandbox.site.enqueue("dump")
    sandbox.drain()
    assert "Make each word an item" in sandbox.jobs()[0]["error"]


def test_a_time_of_day_is_sent_to_cron(make_site):
    with pytest.raises(ConfigError, match=r"triggers.t.at: '09:00' is not allowed.* use cron"):
        make_site("[triggers.t]\nat = '09:00'\ncommand = 'true'")


def test_status_tells_what_should_run_and_does_not(shop):
    shop.configure("[services.web]\ncommand = 'sleep 60'\ncount = 2")
    shop.site.enqueue("hang")
    with shop.site.transaction() as tx:
        tx.execute("UPDATE jobs SET state = 'running', host = ?, slot = 'worker-1'", (shop.site.host,))
    said = shop.command("status").stdout
    assert "Down       service web: 2 of 2" in said and "worker-1, which is gone" in said
    shop.command("pause", "web")
    assert "Down" not in shop.command("status").stdout


def test_why_names_the_zones_when_they_differ(make_site):
    sandbox = make_site("[triggers.t]\ncron = '30 2 * * *'\ncommand = 'true'\ntimezone = 'Asia/Tokyo'")
    assert "(Asia/Tokyo; the times below are in UTC)" in sandbox.command("why", "t").stdout


def test_tracebacks_begin_in_the_users_code(shop):
    id = shop.site.enqueue("hang")
    shop.command("--wait")
    output = shop.command("logs", id).stdout
    assert "time.sleep(600)" in output and output.count('File "') == 1
    shop.write_job("shop", "def broken(:")
    assert "shop.py, line 1: SyntaxError" in shop.command("status").stdout


def test_a_cleared_problem_is_told_without_its_cure(shop):
    with shop.site.transaction() as tx:
        tx.report_problem("till", "The till is open.", "Close it.")
    assert shop.command().stderr == "Problem: The till is open. Close it.\n"
    with shop.site.transaction() as tx:
        tx.clear_problem("till")
    assert shop.command("--wait").stderr == "Cleared: The till is open.\n"


def test_a_sandbox_imports_the_apps_own_package(tmp_path):
    files = {
        "site/shoplib/prices.py": "NET = 100",
        "site/jobs/shop.py": "from minutely import job\nfrom shoplib.prices import NET\n"
        "@job\ndef net(): return NET",
        "tests/test_shop.py": "from minutely.testing import Sandbox\n"
        "def test_net(tmp_path):\n"
        "    with Sandbox(tmp_path, jobs='site/jobs') as sandbox:\n"
        "        first = sandbox.site.enqueue('net')\n"
        "        sandbox.drain()\n"
        "        second = sandbox.site.enqueue('net')\n"
        "        sandbox.command('--wait')\n"
        "        assert sandbox.result(first) == sandbox.result(second) == 100",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("was_opened", [True, False])
def test_a_site_whose_config_never_worked_can_be_stopped(shop, tick, was_opened):
    shop.site.close()
    if not was_opened:
        shutil.rmtree(shop.site.state)
    (shop.root / "tick.toml").write_text("sandbox = true\n[workers]\nmaxx = 1")
    code, out, errors = tick(shop.root, "stop")
    assert code == 0 and "Stopped" in out and "maxx" in errors and shop.site.stopped
    assert tick(shop.root / "jobs", "stop")[0] == 2 and not (shop.root / "jobs" / "state").exists()


@pytest.mark.parametrize("name", ["tick.toml", ".env"])
def test_a_sandbox_overwrites_no_real_settings(tmp_path, name):
    (tmp_path / name).write_text("# mine")
    with pytest.raises(UsageError, match="empty folder"):
        Sandbox(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["# mine"]
    for _ in range(2):
        Sandbox(tmp_path / "again").close()


def test_no_command_passes_a_servers_words_to_the_terminal_raw(make_site, tick):
    box = make_site()
    box.site.send_mail("Hello", "text", to="a@example.com")
    box.site.db.execute("UPDATE mails SET error = ?", ("\x1b]0;title\x07 \x9b2J",))
    for command in ("list", "show 1", "list --json", "show 1 --json"):
        out = tick(box, "mail", *command.split())[1]
        assert "title" in out and not {"\x1b", "\x07", "\x9b"} & set(out), command


def test_following_a_log_prints_each_line_once_and_whole(make_site, tick, monkeypatch):
    box = make_site(env={"API_KEY": "s3cret-value"})
    log, writes = box.site.state / "logs" / "worker-1.log", ["two s3cret", "-value\nthree\n"]
    log.parent.mkdir(exist_ok=True)
    log.write_text("one\n")

    def write_instead(_):
        if not writes:
            raise KeyboardInterrupt
        with log.open("a") as file:
            file.write(writes.pop(0))

    monkeypatch.setattr("minutely.cli.logs.time.sleep", write_instead)
    assert tick(box, "logs", "-f")[1] == "one\ntwo ***\nthree\n"
