"""The scheduled task. It is installed only under Wine, where the task list is a throwaway one."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from minutely.hosting import crontab
from minutely.testing import Sandbox
from process_support import JOBS, reaches

pytestmark = pytest.mark.windows_only


@pytest.fixture
def sandbox(tmp_path):
    with Sandbox(tmp_path / "Lagos & Kano ₦ 100%", jobs=JOBS, now=None) as made:
        yield made


def field(task, name):
    return ElementTree.fromstring(task).findtext(f".//{{*}}{name}")


def run_as_scheduled(task):
    """In another folder and with no standard streams. Wine registers tasks, but starts none."""
    from minutely.system import scheduler

    line = f"{field(task, 'Command')} {field(task, 'Arguments')}"
    start = subprocess.STARTUPINFO(
        dwFlags=subprocess.STARTF_USESTDHANDLES, hStdInput=0, hStdOutput=0, hStdError=0
    )
    return subprocess.call(
        line, cwd=scheduler.ENVIRONMENT["PATH"], env=scheduler.ENVIRONMENT, startupinfo=start
    )


def findings(sandbox):
    checks = json.loads(sandbox.command("doctor", "--json").stdout)["checks"]
    return {check["check"]: (check["verdict"], f"{check['text']} {check['cure']}") for check in checks}


def test_the_printed_task_ticks_the_site_and_tells_problems_in_a_log(sandbox):
    task = sandbox.command("crontab", "--every", "5m").stdout
    assert task.isascii() and field(task, "Interval") == "PT5M" and "pythonw.exe" in field(task, "Command")
    id, log = sandbox.site.enqueue("quick"), sandbox.site.state / "logs" / "tick.log"
    assert run_as_scheduled(task) == 0
    reaches(sandbox, id, "done")
    assert not log.exists()

    sandbox.write_job("faulty", "raise ValueError('₦ is missing')")
    assert run_as_scheduled(task) == run_as_scheduled(task) == 0
    (told,) = sandbox.command("logs", "tick").stdout.splitlines()
    assert told.startswith("20") and "Problem: jobs.faulty" in told and "₦ is missing" in told


def test_the_task_is_installed_once_replaced_and_removed(sandbox):
    if not hasattr(ctypes.windll.ntdll, "wine_get_version"):
        pytest.skip("it would change this computer's own tasks")
    assert "Task Scheduler has no task" in findings(sandbox)["cron"][1]
    tasks = Path(os.environ["SYSTEMROOT"], "System32", "Tasks")
    before = set(tasks.glob("*"))
    done = sandbox.command("crontab", "--install")
    assert done.stderr.startswith("Installed.")
    (stored,) = set(tasks.glob("*")) - before
    # Wine drops a task's trigger and action as it stores it. Windows keeps them, in UTF-16.
    stored.write_text(done.stdout, encoding="utf-16")
    (entry,) = crontab.installed(sandbox.root)
    assert entry.words[-2:] == ["--site", str(sandbox.root)]
    assert "The scheduled task is installed" in findings(sandbox)["cron"][1]
    assert "installed already" in sandbox.command("crontab", "--install").stderr
    assert sandbox.command("crontab", "--install", "--every", "1h").stderr.startswith("Installed.")
    assert set(tasks.glob("*")) - before == {stored}
    assert "Removed" in sandbox.command("crontab", "--remove").stderr and not stored.exists()


def test_the_doctor_knows_the_platform(sandbox):
    found = findings(sandbox)
    assert f"on Windows, at {sys.executable}" in found["python"][1]
    assert found["alerts"][0] == "warning" and "tick.log" in found["alerts"][1]
    assert [found[check][0] for check in ("locks", "file system", "database")] == ["ok"] * 3
    assert "problem" not in [verdict for verdict, _ in found.values()]
