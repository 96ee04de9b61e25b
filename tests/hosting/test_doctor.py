import json
import shutil
import sqlite3
import sys
import time

import pytest

from minutely.hosting.doctor import examine
from minutely.slots.slot import Slot, SlotRecord
from minutely.state import ticks
from minutely.system import access, files, locks

pytestmark = pytest.mark.usefixtures("table")

CHECKS = {"config", "jobs", "database", "mail", "python", "sqlite", "locks", "file system", "disk space"}
CHECKS |= {"web root", "permissions", "cron", "detached"}


@pytest.fixture
def box(make_site):
    box = make_site(now=None)
    (box.root / ".env").chmod(0o600)
    return box


def finding(root, check):
    found = next(each for each in examine(root) if each.check == check)
    assert found.verdict == "ok" or found.cure
    return f"{found.verdict}: {found.text} {found.cure}"


def test_a_new_site_has_no_problem_and_claims_nothing_unseen(box, tick):
    code, out, _ = tick(box, "doctor", "--json")
    verdicts = {each["check"]: each["verdict"] for each in json.loads(out)["checks"]}
    assert code == 0 and verdicts.keys() - {"hosts"} == CHECKS
    assert (verdicts["cron"], verdicts["detached"], verdicts["permissions"]) == ("warning", "unknown", "ok")


def test_a_broken_config_stops_no_other_check(box, tick):
    (box.root / "tick.toml").write_text("[workers]\nmaxx = 1")
    code, out, _ = tick(box, "doctor")
    assert code == 2 and "Did you mean 'max'" in out and all(check in out for check in CHECKS)


def test_a_broken_database_stops_no_other_check(sqlite_site, tick):
    box = sqlite_site(now=None)
    box.site.close()
    (box.root / "state" / "tick.db").write_bytes(b"garbage " * 1000)
    code, out, _ = tick(box, "doctor")
    assert code == 1 and out.count("tick restore") == 1 and all(check in out for check in CHECKS)


def test_jobs_commands_and_mail_are_checked(make_site, tick):
    config = '[jobs.dump]\ncommand = ["no-such-program"]\n[mail]\ntransport = "smtp"'
    code, out, _ = tick(make_site(config, {"bad": "import nowhere"}), "doctor")
    assert code == 1 and "jobs/bad.py, line 1" in out and "no-such-program" in out and "smtp_host" in out


@pytest.mark.parametrize(
    ("check", "owner", "name", "value", "expected"),
    [
        ("sqlite", sqlite3, "sqlite_version_info", (3, 22, 0), "problem"),
        ("file system", files, "file_system", lambda _: "nfs4", "warning: state/ is on a network"),
        ("file system", files, "file_system", lambda _: "unknown", "warning"),
        ("locks", locks.Lock, "take", lambda _: True, "problem: Two holders"),
        ("disk space", shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(9, 9, 0), "problem"),
        ("permissions", access, "belongs_to_another", lambda _: True, "problem"),
    ],
)
def test_a_faulty_host(box, monkeypatch, check, owner, name, value, expected):
    monkeypatch.setattr(owner, name, value)
    assert finding(box.root, check).startswith(expected)


def test_open_secrets(box):
    (box.root / ".env").chmod(0o644)
    assert f"chmod go-rwx {box.root}/.env" in finding(box.root, "permissions")


def test_a_web_root_is_seen_through_a_link(tmp_path):
    site = tmp_path / "public_html" / "site"
    site.mkdir(parents=True)
    (site / "tick.toml").touch()
    (tmp_path / "link").symlink_to(site)
    assert finding(tmp_path / "link", "web root").startswith("problem")


@pytest.mark.parametrize(
    ("ages", "expected"),
    [
        ([], "unknown"),
        ([3, 2, 1], "unknown"),
        ([610, 310, 10], "ok: Ticks come about every 5m"),
        ([3720, 3660, 3600], "problem: Ticks have stopped"),
    ],
)
def test_cron_is_judged_by_its_ticks(box, table, ages, expected):
    table.write_text(f"* * * * * {sys.executable} -m minutely --site {box.root}\n")
    for age in ages:
        ticks.note(str(box.site.state), time.time() - age)
    assert finding(box.root, "cron").startswith(expected)


def test_a_line_whose_program_is_gone(box, table):
    table.write_text(f"* * * * * /gone/bin/tick --site {box.root}\n")
    assert "/gone/bin/tick, which is gone" in finding(box.root, "cron")


def test_a_host_that_kills_what_a_tick_leaves_is_named(box):
    assert finding(box.root, "detached").startswith("unknown")
    slot = Slot(box.site, "supervisor")
    slot.record = SlotRecord("supervisor", "supervisor", early_deaths=3)
    slot.save()
    said = finding(box.root, "detached")
    assert said.startswith("problem") and "--wait --for" in said


def test_a_fault_that_stops_several_checks_is_named_once(box, tick):
    (box.root / "tick.toml").write_text("sandbox = true\n[workers]\nmaxx = 1")
    code, out, _ = tick(box, "doctor")
    assert code == 2 and out.count("maxx") == 1 and all(check in out for check in CHECKS)


def test_stopped_ticks_are_seen_without_a_config(tmp_path):
    (tmp_path / "tick.toml").write_text("typo")
    (tmp_path / "state").mkdir()
    for age in (3720, 3660, 3600):
        ticks.note(tmp_path / "state", time.time() - age)
    assert finding(tmp_path, "cron").startswith("problem: Ticks have stopped")
