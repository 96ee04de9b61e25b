"""A server that is down, restarts, or is heard only in part."""

import json
import os
import sys
from contextlib import closing
from urllib.parse import quote, urlsplit

import psutil
import pytest

from minutely import ConfigError, Unavailable
from minutely.config.environment import redact
from postgres_support import BRISK, PAYING, Server, frozen, ledger, signal_host, with_ledger
from process_support import open_gate, outcomes, quiet_tick, reaches, started, status
from support import wait_until

PASSWORD = "hunter2-secret"


@pytest.fixture
def server():
    with closing(Server()) as own:
        yield own


def everything_kept(host):
    files = [path for path in host.site.state.rglob("*") if path.is_file()]
    return "".join(path.read_text(errors="replace") for path in files)


def test_an_outage_loses_nothing_is_told_once_and_work_resumes_by_itself(server, make_site):
    host = with_ledger(make_site("[workers]\nmax = 3", PAYING, None, {"TICK_DATABASE": server.url}))
    waiting = [host.site.enqueue("pay", {"gate": "gate"}), host.site.enqueue("held")]
    many = host.site.enqueue_many("pay", [{"nap": 0.005}] * 200)
    quiet_tick(host)
    started(host, count=2)
    wait_until(lambda: ledger(host))
    server.stop()
    try:
        open_gate(host)
        with pytest.raises(Unavailable, match="Cannot use postgresql://minutely@127"):
            host.site.enqueue("quick")
        ticks = [host.command() for _ in range(3)]
        assert [(done.returncode, done.stderr.count("\n")) for done in ticks] == [(1, 1), (1, 0), (1, 0)]
        assert ticks[0].stderr.startswith("Problem: Cannot use postgresql://minutely@127")
        others = [
            host.command(*args) for args in (["status"], ["status", "--json"], ["doctor"], ["jobs"], ["-v"])
        ]
        for done in others:
            assert done.returncode == 1 and "Cannot use" in done.stdout + done.stderr
            assert server.password not in done.stdout + done.stderr and "Traceback" not in done.stderr
    finally:
        server.start()
    wait_until(lambda: len(host.jobs(state="done")) == 202)  # With no tick.
    assert [id for id, _ in ledger(host)] == [waiting[0], *many]
    assert {job["attempts"] for job in host.jobs()} == {1}
    (cleared,) = "".join(host.command().stderr for _ in range(2)).splitlines()
    assert cleared.startswith("Cleared: Cannot use postgresql://")
    assert server.password not in everything_kept(host) + str(host.jobs())

    server.stop("fast")
    server.start()
    assert host.site.enqueue("quick") > many[-1]  # The connection that died while idle is replaced.


def test_no_job_is_taken_over_after_an_outage_longer_than_the_lease(server, make_site):
    config = BRISK.replace("2s", "6s")
    host, other = (make_site(config, PAYING, None, {"TICK_DATABASE": server.url}) for _ in range(2))
    id = with_ledger(host).site.enqueue("held")
    quiet_tick(host)
    worker = started(host)
    server.stop()
    try:
        other.command()
        wait_until(lambda: not os.path.exists(f"/proc/{worker}/cwd"))
        open_gate(host)
        open_gate(other)
    finally:
        server.start()
    assert reaches(host, id, "done")["attempts"] == 1 and outcomes(host, id) == ["stopped", "returned"]


@pytest.mark.parametrize("statement", ["SET state = 'running'", "SET committed = 1", "SET state = 'done'"])
def test_a_commit_whose_reply_is_lost(make_host, relay, statement):
    host = make_host("[workers]\nmax = 1\nmin = 1", url=relay.url)
    ids = host.site.enqueue_many("pay", [{}] * 3)
    relay.lose_the_reply_to_a_commit_after(statement)
    quiet_tick(host)
    wait_until(lambda: len(host.jobs(state="done")) == 3)
    assert relay.lost_replies == 1 and [id for id, _ in ledger(host)] == ids


def test_tick_sql_only_reads(make_host):
    host = make_host()
    host.site.enqueue("quick")
    query = "SELECT name, 7 % 4 AS rest, CAST('2027-01-04' AS date) AS day, '?' AS mark FROM jobs;"
    assert json.loads(host.command("sql", "--json", query).stdout) == [
        {"name": "quick", "rest": 3, "day": "2027-01-04", "mark": "?"}
    ]
    for statement in (
        "DELETE FROM jobs",
        "SELECT 1; COMMIT; DELETE FROM jobs",
        "WITH gone AS (DELETE FROM jobs RETURNING id) SELECT * FROM gone",
        "SELECT nextval('jobs_id_seq')",
        "SELECT * FROM nowhere",
    ):
        done = host.command("sql", statement)
        assert done.returncode == 2 and done.stderr.startswith("Error: "), statement
    assert host.site.enqueue("quick") == len(host.jobs()) == 2


def test_a_transaction_does_not_go_on_over_a_new_connection(make_host, relay):
    host = make_host(url=relay.url)
    with pytest.raises(Unavailable), host.site.transaction() as tx:
        tx.enqueue("quick")
        relay.refuse()
        with pytest.raises(Unavailable):
            tx.enqueue("quick")
        relay.mend()
        tx.execute("INSERT INTO ledger VALUES (1, 'piecemeal')")
    assert host.jobs() == ledger(host) == []


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://minutely:{0}@{1}/postgres",
        "postgres://minutely@{1}/postgres?password={0}",
        "postgresql://minutely:{0}%zz@{1}/postgres",
        "postgresql://minutely:{0}/{0}@{1}/postgres",
        "postgresql://minutely:{0}@{0}@{1}/postgres",
        "postgresql://minutely:{0}@{1}/postgres?sslmod=require",
        "postgresql://minutely:{0}@{1}/postgres?connect_timeout=soon",
        "postgresq://minutely:{0}@{1}/postgres",
    ],
)
def test_a_wrong_url_is_told_without_its_password(make_site, url, form):
    wrong = form.format(PASSWORD, urlsplit(url).netloc.rpartition("@")[2])
    host = make_site(f'database = "{wrong}"', now=None, env={"TICK_DATABASE": ""})
    for args in (["--wait", "--for", "0.1s", "-v"], ["status", "--json"], ["doctor"]):
        done = host.command(*args)
        said = done.stdout + done.stderr
        assert done.returncode and "hunter2" not in said and "Traceback" not in said
        assert "database: " in said or "Cannot use" in said


def test_a_job_that_prints_the_password_stores_none_of_it(make_host, url):
    source = """
        import os
        from urllib.parse import urlsplit
        from minutely import job

        @job(attempts=1)
        def blab():
            print(os.environ["TICK_DATABASE"])
            raise ValueError(urlsplit(os.environ["TICK_DATABASE"]).password)
    """
    host = make_host(jobs={"blab": source})
    id = host.site.enqueue("blab")
    told = host.command("--wait").stderr
    shown = told + host.command("show", id).stdout + host.command("logs").stdout + str(status(host))
    assert "minutely:***@" in shown and urlsplit(url).password not in shown
    odd = "p@ss/word"
    assert (
        redact(f"{odd} {quote(odd, safe='')}", {"A": f"postgres://h/d?password={quote(odd, safe='')}"})
        == "*** ***"
    )


def test_without_psycopg_the_error_names_the_extra(make_site, monkeypatch):
    site = make_site().site
    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="the extra `postgres`"):
        patch.setitem(sys.modules, "psycopg", None)
        site.query("SELECT 1")


def test_under_load_a_kill_a_freeze_and_a_restart_repeat_no_write(server, make_site):
    config = BRISK.replace("2s", "3s")
    killed, chilled, last = (make_site(config, PAYING, None, {"TICK_DATABASE": server.url}) for _ in range(3))
    with_ledger(last)
    ids = []

    def keep_busy(host):
        """Until the host has just committed something."""
        before = sum(by == host.site.host for _, by in ledger(last))
        while sum(by == host.site.host for _, by in ledger(last)) == before:
            if len(last.jobs(state="waiting")) < 200:
                ids.extend(last.site.enqueue_many("pay", [{}, {}, {}, {"nap": 0.02}] * 100))
            host.command()

    for host in (last, chilled, killed):
        keep_busy(host)
    signal_host(killed, psutil.Process.kill)
    keep_busy(chilled)
    with frozen(chilled):
        wait_until(lambda: last.command("--wait").returncode == 0)
    keep_busy(last)
    server.stop()
    server.start()
    keep_busy(killed)
    # A job that met the restart is postponed for a few seconds.
    wait_until(lambda: last.command("--wait").returncode == 0 and len(last.jobs(state="done")) == len(ids))
    assert [id for id, _ in ledger(last)] == ids == [job["id"] for job in last.jobs(state="done")]
