"""Every failure is told, a flood in few messages, and alert mail is never dropped."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from minutely import Site
from minutely.problems import Problem
from minutely.slots import untold
from minutely.store import notices
from minutely.ticking import full

MAILED = "[alerts]\nmail = true\n[mail]\nto = 'it@example.com'"
JOBS = {
    "backups": """
        from minutely import job

        @job(attempts=1)
        def backup(why=""):
            if why:
                raise RuntimeError(why)
    """
}


@pytest.fixture
def told(capsys, monkeypatch):
    """Runs `backup` once for each cause, or well for an empty one. Gives the lines that a tick then tells."""
    monkeypatch.setattr("minutely.api.site.Site.wake", lambda _: None)

    def run(sandbox, *causes):
        sandbox.site.enqueue_many("backup", [{"why": why} for why in causes])
        sandbox.drain()
        full.conclude(sandbox.site, {})
        return capsys.readouterr().err.splitlines()

    return run


def test_a_new_cause_or_a_failure_after_a_success_is_news_and_nothing_else_is(make_site, told):
    sandbox = make_site(jobs=JOBS)
    steps = [
        (["no order 17"], "Job 1 (backup) has failed for good: RuntimeError: no order 17."),
        (["no order 18"], None),
        (["HTTP 500"], "Job 3 (backup) has failed for good: RuntimeError: HTTP 500."),
        (["HTTP 403"], "HTTP 403"),
        (["HTTP 500", "no order 19"], None),
        ([""], None),
        (["HTTP 500", "HTTP 500"], "Job 9 (backup)"),
        (["HTTP 500"], None),
    ]
    for causes, news in steps:
        lines = told(sandbox, *causes)
        assert [news in line for line in lines] == [True] if news else lines == [], causes
    sandbox.command("dismiss", "--name", "backup")
    assert len(told(sandbox, "HTTP 500")) == 1, "no tick has seen that all were dismissed"
    sandbox.command("dismiss", "--name", "backup")
    assert [line[:8] for line in told(sandbox)] == ["Cleared:"]
    assert len(told(sandbox, "HTTP 500")) == 1


def test_causes_that_come_together_are_each_named_once(make_site, told):
    lines = told(make_site(jobs=JOBS), "disk", "network", "disk", "bucket")
    assert sorted(line.split("RuntimeError: ")[1].split(".")[0] for line in lines) == [
        "bucket",
        "disk",
        "network",
    ]


def test_a_flood_is_gathered_and_its_end_is_told_too(make_site, told):
    sandbox, words = make_site(jobs=JOBS), [letter * 3 for letter in "abcdefghijklmnop"]
    assert [sandbox.advance("1m") or len(told(sandbox, word)) for word in words] == [1] * 5 + [0] * 11
    sandbox.advance("61m")
    lines = told(sandbox)
    assert len(lines) == 5 and "ppp" in lines[-1] and "6 more causes" in lines[-1]
    assert told(sandbox) == []


def test_no_failure_is_called_cleared_because_many_others_have_come(make_site, told):
    sandbox = make_site(jobs=JOBS)
    told(sandbox, "first")
    with sandbox.site.transaction() as tx:
        tx.execute_many("INSERT INTO jobs (name) VALUES (?)", [(f"unknown{n}",) for n in range(30)])
    assert [line[:8] for line in told(sandbox)] == ["Problem:"] * 30


def test_a_notice_is_told_and_mailed_once_and_leaves_the_site_healthy(make_site, told):
    sandbox = make_site(MAILED, JOBS)
    notices.add(sandbox.site.db, Problem("output", "The backup said", quote="all well"), sandbox.site.time())
    assert (told(sandbox), told(sandbox)) == (["Notice: The backup said: all well."], [])
    (mail,) = sandbox.mails()
    assert "all well" in mail.get_content() and "no problems" in mail["Subject"]


@pytest.mark.sqlite_only
def test_alert_mail_that_meets_a_lock_goes_later_and_before_any_backlog(make_site, told, capsys):
    sandbox = make_site(MAILED, JOBS)
    sandbox.site.enqueue("backup", {"why": "boom"})
    sandbox.drain()
    untold.leave(sandbox.site, 1, "backup", b"its output", "")
    with closing(sqlite3.connect(sandbox.site.state / "tick.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        full.conclude(sandbox.site, {})
        assert "boom" in capsys.readouterr().err
    sandbox.site.send_mail("An earlier mail", "text")
    sandbox.site.enqueue_many("backup", [{}] * 3, priority=9)
    full.conclude(sandbox.site, {})
    assert capsys.readouterr().err == "" and told(sandbox) == []
    first = min(sandbox.jobs(state="done"), key=lambda job: job["claim"])
    assert first["id"] == sandbox.site.mail(2).job_id
    assert ["its output" in mail.get_content() for mail in sandbox.mails()].count(True) == 1
    assert ["boom" in mail.get_content() for mail in sandbox.mails()].count(True) == 1


def test_a_tick_that_has_waited_through_a_deploy_takes_back_no_news_of_it(make_site, capsys):
    sandbox = make_site(jobs=JOBS, now=None)
    module = sandbox.root / "jobs" / "backups.py"
    sound, waiting = module.read_text(), Site(sandbox.root)
    with closing(waiting):
        for text, news in [("def broken(:", "Problem: jobs.backups"), (sound, "Cleared: jobs.backups")]:
            module.write_text(text)
            assert sandbox.command().stderr.startswith(news)
            full.tell(waiting, {})
            assert capsys.readouterr().err == ""


def test_a_full_disk_is_not_cleared_by_a_few_free_blocks(make_site):
    resource = pytest.importorskip("resource")
    sandbox = make_site(now=None)
    sandbox.site.close()
    done = subprocess.run(
        sandbox.command_line("status"),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16)),
    )
    assert done.returncode == 1 and "Cannot write in" in done.stdout
