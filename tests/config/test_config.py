import stat
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from minutely import ConfigError, Settings, Site, UsageError, times
from minutely.config.base import convert
from minutely.config.environment import read_env_file
from minutely.config.sections import Config
from process_support import JOBS


def tick(*args):
    return subprocess.run([sys.executable, "-m", "minutely", *map(str, args)], capture_output=True, text=True)


def test_init_makes_a_private_site_with_nothing_of_the_factory(tmp_path):
    root = tmp_path / "new" / "site"
    assert tick("--site", root, "init", "--timezone", "Asia/Tokyo").returncode == 0
    for name in ("state", "reports", ".env"):
        assert stat.S_IMODE((root / name).stat().st_mode) & 0o077 == 0
    with Site(root) as site:
        tables = {row[0] for row in site.query("SELECT name FROM sqlite_master")}
        assert str(site.zone) == "Asia/Tokyo"
    assert "jobs" in tables and not tables & {"employees", "production", "incidents", "reports"}
    assert (root / "state" / ".gitignore").read_text() == "*\n"
    before = (root / "tick.toml").read_text()
    assert "factory" not in before
    assert tick("init", root).returncode == 2 and (root / "tick.toml").read_text() == before


def test_a_folder_that_is_no_site_is_named_and_left_alone(tmp_path):
    done = tick("--site", tmp_path)
    assert done.returncode == 2 and "tick init" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"workers": {"mx": 2}}, "workers.mx: unknown key. Did you mean 'max'?"),
        ({"workers": {"max": 0}}, "workers: max must be from 1 to 256, not 0"),
        ({"workers": {"max": "2"}}, "workers.max: it must be a whole number, not text in quotes.$"),
        ({"services": {"a": {"command": 1}}}, "a.command: it must be text in quotes or a list, not a whole"),
        ({"services": {"a": {"command": ["x", 1]}}}, "a.command: each item must be text in quotes"),
        ({"services": {"a": {"command": "x", "env": {"PORT": 80}}}}, "a.env.PORT: it must be text in quotes"),
        ({"workers": {"min": 3}}, "workers: min must be from 0 to 2"),
        (
            {"jobs": {"dump": {"command": "x", "timeout": "ten"}}},
            "jobs.dump.timeout: 'ten' is not a duration",
        ),
        ({"jobs": {"dump": {}}}, "jobs.dump: .* `command`"),
        ({"services": {"a": {"command": []}}}, "services.a: the command is empty"),
        ({"services": {"../a": {"command": "x"}}}, "cannot name a service"),
        (
            {"services": {"a": {"command": "x", "max_memory": "lots"}}},
            "services.a.max_memory: 'lots' is not a size",
        ),
        ({"workers": {"max_memory": True}}, "workers.max_memory: True is not a size"),
        ({"mail": {"transport": "smpt"}}, "mail.transport: 'smpt' is not allowed. Did you mean 'smtp'?"),
    ],
)
def test_a_wrong_setting_is_named(values, message):
    with pytest.raises(ConfigError, match=message):
        convert(values, Config)


def test_a_setting_of_a_type_that_cannot_be_read_is_not_taken_for_a_size():
    class Own(Settings, frozen=True):
        folder: Path

    with pytest.raises(ConfigError, match=r"own\.folder: no setting can have the type Path"):
        convert({"folder": "1GB"}, Own, "own")


def test_a_date_is_its_midnight_and_a_number_is_no_time():
    assert times.instant(date(2027, 1, 4), UTC) == datetime(2027, 1, 4, tzinfo=UTC)
    with pytest.raises(UsageError, match="20270104 is not a time"):
        times.instant(20270104, UTC)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("timezon = 'UTC'", "timezon: unknown key. Did you mean 'timezone'"),
        ("timezone = 'europe/berlin'", "timezone: .* Did you mean 'Europe/Berlin'"),
        ("\n\n[workers", "not valid TOML.*(line|end of document)"),
        ("timezone = Europe/Berlin", "line 2.* need quotes"),
        ("[workers]\nidle = 5s", "line 3.* need quotes"),
        ("[triggers.t]\nevery = '1h'\njob = 'plain'", "no job 'plain'.* needs @job"),
        ("[triggers.quick]\nevery = '1h'\ncommand = 'x'", "triggers.quick: jobs.work has a job"),
        ("apps = ['nowhere']", "apps: nowhere cannot be imported"),
        ("[factory]", "factory: unknown key"),
        ("[jobs.quick]\ncommand = 'x'", "jobs.work has a job of this name"),
    ],
)
def test_a_wrong_file_is_refused_with_its_name(make_site, config, message):
    with pytest.raises(ConfigError, match=f"tick.toml: .*{message}"):
        make_site(config, JOBS)


def test_files_as_windows_saves_them_read_the_same(tmp_path):
    (tmp_path / "tick.toml").write_bytes("\ufefftimezone = 'Africa/Lagos'\r\n".encode())
    (tmp_path / ".env").write_bytes("\ufeffA=é\r\n\r\nexport B = 'x $y' # why\r\n".encode())
    site = Site(tmp_path)
    assert (site.config.timezone, site.env["A"], site.env["B"]) == ("Africa/Lagos", "é", "x $y")
    (tmp_path / "tick.toml").write_bytes("timezone = 'UTC'".encode("utf-16"))
    with pytest.raises(ConfigError, match="Save the file as UTF-8"):
        Site(tmp_path)


@pytest.mark.parametrize("line", ["KEY 'hunter2'", "KEY='hunter2", "hunter2"])
def test_a_bad_env_line_is_named_and_not_quoted(tmp_path, line):
    (tmp_path / ".env").write_text(f"A=1\n\n{line}\n")
    fault = read_env_file(tmp_path)[1]
    assert ".env, line 3" in fault and "hunter2" not in fault


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("7D", 604800),
        ("PT10M", 600),
        ("P1DT2H", 93600),
        ("250ms", 0.25),
    ],
)
def test_durations(text, seconds):
    assert times.seconds(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "10", "-1s", "P1M", "PT", "1y", "1e9s", "999999999d", True, float("nan")]
)
def test_what_is_not_a_duration(text):
    with pytest.raises(UsageError, match="not a duration"):
        times.seconds(text)


def declares(name):
    return f"from minutely import job\n@job\ndef {name}(): return __name__\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1\nimport nowhere", "jobs/bad.py, line 2: ModuleNotFoundError"),
        ("def (", "jobs/bad.py, line 1: SyntaxError"),
        ("import sys; print('plan'); sys.exit(1)", "SystemExit"),
        ("import os; os._exit(3)", "exited with status 3"),
        ("from minutely import job\n@job(atempts=1)\ndef x(): pass", "Did you mean 'attempts'"),
    ],
)
def test_one_broken_module_stops_no_other(make_site, source, cause):
    sandbox = make_site(jobs={"a": declares("first"), "bad": source, "z": declares("last")})
    sandbox.site.enqueue("first")
    sandbox.site.enqueue("last")
    told = sandbox.command("--wait").stderr
    assert cause in told and "Traceback" not in told
    assert [job["result"] for job in sandbox.jobs()] == ['"jobs.a"', '"jobs.z"']


def test_a_module_that_breaks_keeps_its_jobs_for_when_it_is_mended(make_site):
    sandbox = make_site(jobs={"a": declares("first")})
    sandbox.write_job("a", "import nowhere")
    sandbox.site.refresh()
    id = sandbox.site.enqueue("first")
    sandbox.drain()
    assert "nowhere" in sandbox.jobs(state="waiting")[0]["error"]
    sandbox.write_job("a", declares("first"))
    sandbox.advance("1m")
    sandbox.drain()
    assert sandbox.result(id) == "jobs.a"


def test_two_jobs_of_one_name_are_not_guessed_between(make_site):
    site = make_site(jobs={"a": declares("same"), "b": declares("same")}).site
    with pytest.raises(UsageError, match=r"jobs\.b declares the job same, a name that belongs to jobs\.a"):
        site.enqueue("same")


def test_a_sites_jobs_package_stands_beside_the_installed_factory(make_site):
    jobs = {"__init__": "VALUE = 7", "own": "import jobs.factory\nfrom jobs import VALUE\n" + declares("own")}
    sandbox = make_site(jobs=jobs)
    id = sandbox.site.enqueue("own")
    assert sandbox.command("--wait").stderr == ""
    assert sandbox.result(id) == "jobs.own"


def test_an_app_brings_its_settings_tables_and_jobs(make_site):
    sandbox = make_site()
    (sandbox.root / "shop.py").write_text(
        "from minutely import App, Migration, Settings, current, job\n"
        "class Shop(Settings, frozen=True):\n    vat: int = 19\n"
        "app = App('shop', settings=Shop, migrations=[Migration('1', ['CREATE TABLE sales (id {id})'])])\n"
        "@job\ndef vat():\n    site = current().site\n"
        "    return [site.settings(app).vat, len(site.query('SELECT * FROM sales'))]"
    )
    with pytest.raises(ConfigError, match=r"shop\.vta: unknown key"):
        sandbox.configure("apps = ['shop']\n[shop]\nvta = 7")
    sandbox.configure("apps = ['shop']\n[shop]\nvat = 7")
    id = sandbox.site.enqueue("vat")
    sandbox.drain()
    assert sandbox.result(id) == [7, 0]


def test_a_variable_beyond_ascii_reaches_a_job_whatever_the_locale(make_site, monkeypatch):
    source = "import os\nfrom minutely import job\n@job\ndef name(): return os.environ['NAME']"
    sandbox = make_site(jobs={"name": source}, env={"NAME": "Müller"})
    id = sandbox.site.enqueue("name")
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    assert sandbox.command("--wait").stderr == ""
    assert sandbox.result(id) == "Müller"


def test_job_modules_may_hold_a_site_of_their_own_and_use_it_in_the_final_transaction(make_site):
    source = declares("second") + (
        "from minutely import Site, current\nsite = Site()\n"
        "@job\ndef first():\n    with current().transaction():\n        return site.enqueue('second')"
    )
    sandbox = make_site(jobs={"app": source}, now=None)
    id = sandbox.site.enqueue("first")
    assert sandbox.command("--wait").stderr == ""
    assert sandbox.result(sandbox.result(id)) == "jobs.app"


def test_a_file_in_the_site_does_not_hide_the_standard_library(make_site):
    sandbox = make_site(jobs={"app": "import smtplib\n" + declares("first")})
    for name in ("socket", "email", "random", "enum"):
        (sandbox.root / f"{name}.py").write_text("raise SystemExit('hidden')")
    sandbox.write_job("app", "import socket\n" + declares("first"))
    sandbox.site.enqueue("first")
    sandbox.site.send_mail("Subject", "Text")
    line = [word for word in sandbox.command_line("--wait") if word != "-P"]
    subprocess.run(line, cwd=sandbox.root, check=True)
    assert [job["state"] for job in sandbox.jobs()] == ["done", "done"]


def test_a_site_works_inside_a_web_server_that_embeds_python(make_site, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert make_site(jobs={"a": declares("first")}).site.enqueue("first") == 1


def test_only_a_new_module_in_the_jobs_folder_is_a_change(make_site):
    sandbox = make_site(jobs={"a": declares("first")})
    (sandbox.root / "jobs" / "__pycache__").mkdir()
    (sandbox.root / "jobs" / ".a.py.swp").touch()
    assert not sandbox.site.refresh()
    sandbox.write_job("b", declares("second"))
    assert sandbox.site.refresh() and "second" in sandbox.site.plan.jobs


def test_mysqls_variable_for_a_password_is_a_secret(make_site):
    site = make_site(env={"MYSQL_PWD": "correct-horse"}).site
    assert site.redact("denied for correct-horse") == "denied for ***"
