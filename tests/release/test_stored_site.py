"""A site that release 0.1.0 left behind carries on, with nothing lost or repeated.

`live` in make_fixture.py is its story, which ends in a power cut on Saturday 1 February 2025 at 14:00.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tarfile
from collections import Counter
from datetime import datetime
from email import message_from_bytes, policy
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

HERE = Path(__file__).parent
POWER_CUT, MONDAY = "2025-02-01T14:00", "2025-02-03T14:00"
HOUR = 3600
FAILED, KEYED, COMMITTED, CUT_SHORT, REPORT = 1, 7, 19, 20, 22
RUNS_BEFORE = {"rounds": 5, "paused": 1, "committed": 1}
SENT_BEFORE = ["Incident Report 2025-01-31 06:00"]
UNSENT = ["Compensation Report 2025-01", "Production Report 2025-01-31", "Incident Report 2025-02-01 06:00"]


@pytest.fixture
def site(new_folder, tmp_path):
    """The backup, the imported files and the crontab lines lie beside it."""
    site = new_folder("site")
    with tarfile.open(HERE / "0.1.0" / f"{'postgres' if site.url else 'sqlite'}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(tmp_path)
    if site.url:
        [(schema,)] = site.sql("SELECT current_schema()")
        dump = (tmp_path / "database.sql").read_text(encoding="utf-8")
        # Under another name, this would be a second host that waits for the first one's lease.
        site.sql(dump.replace("released_site", schema).replace("plant-host", socket.gethostname()))
    site.now = POWER_CUT
    return site


def runs(site):
    return Counter(site.lines("runs.txt"))


def alerts(tick):
    return "\n".join(re.findall(r"(?m)^(?:Problem|Cleared): .*", tick.stderr))


def sent(site):
    mails = [
        message_from_bytes(file.read_bytes(), policy=policy.default) for file in site.root.glob("sent/*")
    ]
    return sorted(mails, key=lambda mail: mail["Subject"])


def subjects(site):
    return [mail["Subject"] for mail in sent(site)]


def workbooks(site):
    return {file.relative_to(site.root): file.read_bytes() for file in site.root.glob("reports/*/*.xlsx")}


def instants(first, hours_apart, count):
    start = datetime.fromisoformat(first).replace(tzinfo=ZoneInfo("Europe/Berlin")).timestamp()
    return [start + number * hours_apart * HOUR for number in range(count)]


def fired(site, trigger):
    return [
        due for (due,) in site.sql(f"SELECT due_at FROM jobs WHERE trigger_name = '{trigger}' ORDER BY 1")
    ]


def test_jobs_triggers_mail_and_alerts_carry_on(site):
    assert (runs(site), subjects(site)) == (RUNS_BEFORE, SENT_BEFORE)
    assert alerts(site.tick("--inline")) == "", "its three problems were told before, and none has cleared"
    assert runs(site) == RUNS_BEFORE | {"cut short": 1, "ready": 1}
    assert site.sql(
        f"SELECT state, attempts FROM jobs WHERE id IN ({COMMITTED}, {CUT_SHORT}) ORDER BY id"
    ) == [
        ("done", 1),
        ("done", 2),
    ]
    assert subjects(site) == SENT_BEFORE
    assert (
        site.tick("enqueue", "note", '{"what": "twin"}', "--key", "order:7", "--once").stdout == f"{KEYED}\n"
    )

    (site.root / "mail-is-down").unlink()
    site.now = MONDAY
    assert re.fullmatch(r"Cleared: Mail .*", alerts(site.tick("--inline")))
    since = ["Production Report 2025-02-01", "Incident Report 2025-02-03 06:00"]
    assert subjects(site) == sorted(SENT_BEFORE + UNSENT + since)
    attached = [part.get_content() for mail in sent(site) for part in mail.iter_attachments()]
    assert sorted(attached) == sorted(workbooks(site).values())
    expected = RUNS_BEFORE | {"rounds": 13, "cut short": 1, "ready": 1, "keyed": 1, "second try": 1}
    assert runs(site) == expected
    assert fired(site, "rounds") == instants("2025-01-31T12:00", 6, 13)
    assert fired(site, "morning") == instants("2025-02-01T09:00", 24, 3)
    assert site.sql("SELECT name, reason, sum(count) FROM trigger_skips GROUP BY 1, 2") == [
        ("paused", "paused", 6)
    ]
    assert "The scale is not calibrated." in site.tick("show", FAILED).stdout

    (site.root / "mended").touch()
    site.tick("retry", FAILED)
    site.tick("resume", "held")
    assert re.fullmatch(r"Cleared: .*fragile.*", alerts(site.tick("--inline")))
    assert runs(site) == expected | {"fragile": 1, "held": 1}
    assert site.sql("SELECT DISTINCT state FROM jobs") == [("done",)]
    assert "The press is low on oil." in site.run("status").stdout


@pytest.mark.slow
def test_the_factory_knows_its_records_and_what_it_has_paid(site, tmp_path):
    before = workbooks(site)
    for kind, rows in {"employees": 2, "production": 3, "incidents": 3}.items():
        done = json.loads(site.tick("factory", "import", kind, tmp_path / f"{kind}.csv", "--json").stdout)
        assert (done["added"], done["corrected"], done["known"]) == (0, 0, rows)
    assert site.sql("SELECT sum(quantity) FROM production") == [(2740.5,)]

    # January paid 625.50 for this one. February owes the difference, and 500 for an incident of its own.
    correction = ["Burn", "--employee", "E1", "--at", "2025-01-31T07:40", "--id", "I-1", "--cost", "700"]
    site.tick("factory", "record", "incident", *correction)
    for trigger in ("incident_report", "production_report"):
        site.tick("pause", trigger)
    (site.root / "mail-is-down").unlink()
    site.now = "2025-03-01T00:00"
    site.tick("--inline")
    paid = "SELECT label, employee_id, amount FROM compensations JOIN reports r ON r.id = report_id"
    assert sorted(site.sql(paid)) == [
        ("2025-01", "E1", 62550),
        ("2025-01", "E2", 50000),
        ("2025-02", "E1", 57450),
    ]
    assert workbooks(site).items() > before.items()
    assert sorted(file.name for file in workbooks(site).keys() - before.keys()) == [
        "2025-01-31_0600_r2.xlsx",
        "2025-02-01_0600.xlsx",
        "2025-02.xlsx",
    ]
    site.tick("factory", "audit")


def test_its_plan_is_still_the_last_good_config(site):
    (site.root / "tick.toml").write_text("a typo")
    site.now = "2025-02-01T18:00"
    assert "tick.toml" in alerts(site.tick("--inline"))
    assert runs(site)["rounds"] == RUNS_BEFORE["rounds"] + 1


@pytest.mark.slow
def test_its_backup_restores(site, new_folder, tmp_path):
    copy = new_folder("copy")
    copy.now = POWER_CUT
    if site.url:
        # The backup has only the files. The dump that `site` has loaded is the rest.
        copy.url = site.url
        (copy.root / ".env").write_text(f"TICK_DATABASE={site.url}\n")
        site.sql("UPDATE jobs SET state = 'cancelled' WHERE state = 'running'")  # They are another host's.
    copy.tick("restore", tmp_path / "backup.zip")
    assert workbooks(copy) == workbooks(site)
    copy.now = "2025-02-01T15:00"
    copy.tick("start")
    copy.tick("--wait")
    assert runs(copy) == ({"ready": 1} if site.url else {"ready": 1, "cut short": 1})
    assert subjects(copy) == sorted(UNSENT)
    copy.tick("factory", "audit")


@pytest.mark.parametrize("install", ["clone", "wheel"])
@pytest.mark.slow
def test_its_crontab_line_runs_the_report_that_it_queued(site, tmp_path, install):
    line = (tmp_path / f"crontab-{install}").read_text().removeprefix("* * * * * ")
    for then, now in {"venv/bin/python": sys.executable, "clone": HERE.parents[1], "kept": tmp_path}.items():
        line = line.replace(f"/tmp/minutely-0.1.0/{then}", f"'{now}'")
    # Cron's tick is at the real time. The triggers must not make up for the years since.
    config = site.root / "tick.toml"
    config.write_text(config.read_text().partition("[triggers]")[0])
    report = site.root / "reports/incident/2025-02-01_0600.xlsx"
    assert not report.exists()
    env = {"PATH": os.defpath, "HOME": str(tmp_path)}
    subprocess.run(line, shell=True, check=True, env=env, cwd=tmp_path, stdin=subprocess.DEVNULL, timeout=60)
    site.wait_until(lambda: site.sql(f"SELECT state FROM jobs WHERE id = {REPORT}") == [("done",)])
    assert report.exists()
