"""Hosts in good health, working together."""

import itertools
import json
import shutil
import subprocess
import time
from types import SimpleNamespace

import psutil
import pytest

from minutely import MinutelyError
from minutely.outcomes import AttemptResult
from minutely.queue import dispatching
from minutely.queue.settling import settle
from minutely.state import ticks
from minutely.store import hosts
from minutely.store.db import postgres
from postgres_support import BRISK, PAYING, is_listening, ledger, signal_host
from process_support import launch, quiet_tick, reaches, sabotage, started, status, workers

TURNS = {
    "turns": """
        import time
        from minutely import current, job

        def visit(group):
            for step in ("in", "out"):
                with current().site.transaction() as tx:
                    row = (current().id, group, step)
                    tx.execute("INSERT INTO visits (job_id, kind, step) VALUES (?, ?, ?)", row)
                time.sleep(0.01)

        @job(queue="narrow")
        def limited():
            visit("limit")

        @job
        def keyed():
            visit("key")
    """
}
HOURLY = '[triggers.beat]\ncron = "%s * * * *"\njob = "quick"\ncatch_up = "all"\n'
IN_PYTHON = {
    "timed": """
        from minutely import Cron, job

        @job(trigger=Cron("0 * * * *"))
        def timed(): ...
    """
}


def wait_together(*hosts):
    running = [launch(host, "--wait", stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for host in hosts]
    assert [(each.communicate()[0], each.returncode) for each in running] == [(b"", 0)] * len(hosts)


def test_limits_keys_and_order_hold_across_hosts(make_host):
    three = [make_host("[queues.narrow]\nlimit = 1", PAYING | TURNS) for _ in range(3)]
    site = three[0].site
    site.db.execute(site.db.render("CREATE TABLE visits (id {id}, job_id BIGINT, kind TEXT, step TEXT)"))
    ids = {"limit": [], "key": [], "free": []}
    for _ in range(40):
        ids["limit"].append(site.enqueue("limited"))
        ids["key"].append(site.enqueue("keyed", concurrency_key="one"))
        ids["free"] += site.enqueue_many("pay", [{"nap": 0.02}] * 3)
    assert len({host.site.enqueue("quick", key="once") for host in three}) == 1
    wait_together(*three)
    for kind in ("limit", "key"):
        visits = site.query("SELECT job_id, step FROM visits WHERE kind = ? ORDER BY id", (kind,))
        assert list(map(tuple, visits)) == [(id, step) for id in ids[kind] for step in ("in", "out")]
    assert [id for id, _ in ledger(three[0])] == ids["free"]
    assert {(job["state"], job["attempts"]) for job in three[0].jobs()} == {("done", 1)}


def test_a_claim_passes_over_what_another_has_locked(make_host):
    one, two = make_host(), make_host()
    ids = one.site.enqueue_many("quick", [{}] * 5)
    with one.site.transaction(), two.site.transaction():
        taken = [[job.id for job in dispatching.reserve(host.site, 3)] for host in (one, two)]
    assert taken == [ids[:3], ids[3:]]


@pytest.mark.parametrize(
    ("before", "change", "most", "expected"),
    [
        ("WITH RECURSIVE", "state = 'waiting' WHERE id = 2", 9, [1, 2, 3, 4]),  # Its lane gets a new head.
        ("AS args", "lane = '', run_at = 0 WHERE id = 3", 3, [3, 1, 4]),  # An enqueue gathers into it.
        ("AS args", "queue = '', concurrency_key = NULL WHERE id = 3", 3, [1, 4]),  # So does plain SQL.
    ],
)
def test_a_job_that_changes_while_lanes_are_read_is_taken_once_and_with_its_key(
    make_host, monkeypatch, before, change, most, expected
):
    site, other = make_host().site, make_host().site
    for key in "abbc":
        site.enqueue("quick", concurrency_key=key)
    site.db.execute("UPDATE jobs SET lane = concurrency_key WHERE id > 1")
    site.db.execute("UPDATE jobs SET state = 'cancelled' WHERE id = 2")
    changes, query = [], site.db.query

    def change_first(sql, params=()):
        if changes and before in sql:
            other.db.execute(changes.pop())
        return query(sql, params)

    monkeypatch.setattr(site.db, "lock", lambda _: changes.append(f"UPDATE jobs SET {change}"))
    monkeypatch.setattr(site.db, "query", change_first)
    with site.db.transaction():
        assert [job.id for job in dispatching.reserve(site, most)] == expected


def test_statistics_from_an_empty_queue_do_not_make_routing_quadratic(make_host, monkeypatch):
    site = make_host().site
    rows = "INSERT INTO jobs (name, queue, state) SELECT 'quick', ?, ? FROM generate_series(1, 1000)"
    site.db.execute(rows, ("default", "done"))
    site.db.execute("ANALYZE jobs")
    site.db.execute(rows, ("", "waiting"))
    plans = []
    with site.db.transaction() as db:
        db.prefer_indexes()
        connection = db.use(lambda connection: connection)
        run = connection.run

        def explain_updates(sql, params=()):
            if not sql.startswith("UPDATE"):
                return run(sql, params)
            plans.extend(cursor := run(f"EXPLAIN ANALYZE {sql}", params))
            return cursor

        monkeypatch.setattr(connection, "run", explain_updates)
        dispatching.route(site)
    assert plans and not any("Removed by Join Filter" in line for (line,) in plans)
    assert site.query_one("SELECT count(*) FROM jobs WHERE queue = ''")[0] == 0


def test_plans_that_were_made_for_a_small_table_are_not_kept_for_a_large_one(make_host, monkeypatch):
    site, claims = make_host().site, itertools.count(1)

    def rows_read_for_two_jobs():
        read = (
            "SELECT idx_tup_fetch + seq_tup_read FROM pg_stat_xact_user_tables WHERE relid = 'jobs'::regclass"
        )
        site.enqueue_many("quick", [{}] * 2)
        with site.db.transaction() as db:
            db.prefer_indexes()
            before = db.value(read)
            dispatching.claim(site, batch := dispatching.reserve(site, 2), claim := next(claims), "worker-1")
            settle(site, [AttemptResult(job.id, claim, 1, "returned", 1.0, 2.0, 1.0) for job in batch])
            return db.value(read) - before

    rows_read_for_two_jobs()
    site.db.execute("VACUUM ANALYZE jobs")
    for _ in range(14):  # The driver prepares a statement after five runs, and the server five later.
        rows_read_for_two_jobs()
    site.enqueue_many("quick", [{}] * 5000)
    later = time.monotonic() + postgres.PLAN_SECONDS
    monkeypatch.setattr(postgres, "time", SimpleNamespace(monotonic=lambda: later))
    assert rows_read_for_two_jobs() < 100


def test_the_bound_of_workers_is_each_hosts_own(make_host):
    pair = [make_host(BRISK + "max = 1") for _ in range(2)]
    pair[0].site.enqueue_many("held", [{}] * 3)
    for host in pair:
        quiet_tick(host)
        started(host)
    assert [len(workers(host)) for host in pair] == [1, 1] and len(pair[0].jobs(state="waiting")) == 1
    shown = {host["name"]: (host["this"], host["running"]) for host in status(pair[0])["hosts"]}
    assert shown == {pair[0].site.host: (True, 1), pair[1].site.host: (False, 1)}
    for command in ("status", "doctor"):
        text = pair[0].command(command).stdout
        assert f"{pair[0].site.host} (this one): ticking" in text and f"{pair[1].site.host}: ticking" in text
    on_the_other = next(job["id"] for job in pair[0].jobs() if job["host"] == pair[1].site.host)
    assert pair[0].command("cancel", on_the_other).returncode == 0
    reaches(pair[0], on_the_other, "cancelled")


def test_news_from_another_host_wakes_an_idle_worker(make_host, monkeypatch, tmp_path):
    web, host = make_host(), make_host('lease = "1h"\n[workers]\nmin = 1')
    # With no polling at all, only a notification can start the job.
    deaf = "from minutely.system import bell\nwait = bell.Bell.wait\n"
    sabotage(
        monkeypatch, tmp_path / "patch", deaf + "bell.Bell.wait = lambda self, _, *a: wait(self, 600, *a)"
    )
    quiet_tick(host)
    is_listening(host, 2)
    for _ in range(3):
        reaches(web, web.site.enqueue("quick"), "done")
    monkeypatch.undo()
    signal_host(host, psutil.Process.kill)


def test_an_error_that_is_caught_does_not_pass_for_a_commit(make_host):
    host = make_host()
    with pytest.raises(MinutelyError, match="commits none of it"), host.site.transaction() as tx:
        tx.enqueue("quick")
        with pytest.raises(Exception, match="nowhere"):
            tx.execute("DELETE FROM nowhere")
    assert host.jobs() == []


def test_a_rolling_deploy_fires_by_the_newer_triggers_without_flapping(make_host):
    one, two = (make_host(HOURLY % 0, now="2027-01-04T00:05") for _ in range(2))

    def tick_both(at):
        for host in (two, one, two):
            host.set_clock(f"2027-01-04T{at}")
            said = host.tick()
        return " ".join(said)

    tick_both("00:05")
    tick_both("01:05")
    one.configure(HOURLY % 30 + '[triggers.added]\ncron = "45 * * * *"\njob = "quick"')
    for at in ("01:10", "01:35", "02:05", "02:35"):
        assert f"{one.site.host} has newer ones" in tick_both(at)
    assert [host["outdated"] for host in status(one)["hosts"] if not host["this"]] == [True]
    two.configure((one.root / "tick.toml").read_text())
    assert "newer" not in tick_both("03:35")
    fired = [job["due_at"] % 86400 / 3600 for job in one.jobs() if job["trigger_name"] == "beat"]
    assert fired == [1, 1.5, 2.5, 3.5] and len(one.site.query("SELECT * FROM trigger_rules")) == 1


@pytest.mark.parametrize("how", ["stopped", "silent"])
def test_older_triggers_fire_once_the_newer_host_is_gone(make_host, how):
    old, new = (make_host(HOURLY % minute, now="2027-01-04T00:05") for minute in (0, 30))
    old.tick()
    new.tick()
    assert "newer" in " ".join(old.tick())
    if how == "stopped":
        new.command("stop")
    else:
        old.site.db.execute("UPDATE hosts SET seen_at = seen_at - 3600")
    old.tick()
    old.advance("1h")
    old.drain()
    assert [job["due_at"] % 3600 for job in old.jobs()] == [0]


def test_copies_of_one_release_agree_on_python_triggers(make_host):
    pair = [make_host("", IN_PYTHON, now="2027-01-04T00:05") for _ in range(2)]
    assert pair[0].site.plan.stamp != pair[1].site.plan.stamp
    for host in pair * 2:
        assert "newer" not in " ".join(host.tick())
    assert pair[0].site.query_one("SELECT version FROM trigger_state")[0] == 1


def test_a_new_job_is_left_for_the_host_that_has_its_code(make_host):
    new, old = make_host(now="2027-01-04T00:00"), make_host(jobs={}, now="2027-01-04T00:00")
    new.tick()
    id = new.site.enqueue("quick", {"n": 7})
    old.site.db.execute("INSERT INTO jobs (name) VALUES ('nobodys')")
    old.drain()
    assert [(job["state"], job["attempts"]) for job in old.jobs()] == [("waiting", 0), ("failed", 1)]
    new.advance("1m")
    new.drain()
    assert new.result(id) == 7


def test_a_problem_is_told_by_one_host_and_a_hosts_own_does_not_flap(make_host):
    one, two = make_host(), make_host(jobs=PAYING | {"typo": "def ("})
    with one.site.transaction() as tx:
        tx.report_problem("shelf", "The shelf is empty.")
    told = "".join(host.command().stderr for host in (two, two, one, two, one))
    assert (told.count("The shelf is empty."), told.count("jobs.typo"), told.count("Cleared")) == (1, 1, 0)
    with one.site.transaction() as tx:
        tx.clear_problem("shelf")
    assert "".join(host.command().stderr for host in (two, one, two)) == "Cleared: The shelf is empty.\n"


def test_a_scheduler_with_a_fresh_disk_for_each_run(make_host):
    config = '[triggers.often]\nevery = "10m"\njob = "quick"\n[jobs.bad]\ncommand = "false"\nattempts = 1'
    watcher, told = make_host(config, now="2027-01-04T00:21"), []
    watcher.site.enqueue("bad", at="2027-01-04T00:00")
    for minute in (1, 11, 21):
        dyno = make_host(config, now=f"2027-01-04T00:{minute:02}")
        while dispatching.has_work(dyno.site) or not ticks.history(str(dyno.site.state)).times:
            run = dyno.command("--wait", "--for", "2s")  # A slow machine may need more than one.
            told.append(run.stderr)
            assert run.returncode == 0 and not workers(dyno)
        last = status(dyno)
        dyno.close()
        shutil.rmtree(dyno.site.state)
    assert [job["state"] for job in watcher.jobs()] == ["failed", "done", "done"]
    assert "".join(told).count("failed for good") == 1
    assert last["tick_gap"] == 600 and len(last["problems"]) == 1


def test_a_fresh_disk_does_not_doubt_the_clock_between_rare_firings(make_host):
    config = 'sandbox = false\n[triggers.yearly]\ncron = "0 0 1 1 *"\njob = "quick"'
    first = make_host(config)
    first.tick()
    first.site.db.execute("UPDATE trigger_state SET written_at = written_at - 100 * 86400")
    quiet_tick(make_host(config))


def test_hosts_that_are_gone_are_forgotten_and_total_silence_is_a_problem(make_host):
    steady, passing, here = (make_host(now="2027-01-04T00:00") for _ in range(3))
    for host in (steady, steady, passing):
        host.tick()
    db = here.site.db
    db.execute("UPDATE hosts SET seen_at = seen_at - 86400")
    assert "stopped on every host" in json.dumps(status(here)["problems"])
    here.tick()
    assert {row.name for row in hosts.every(here.site.db)} == {steady.site.host, here.site.host}
    assert status(here)["healthy"]
    here.site.db.execute("UPDATE hosts SET clock_ahead = -300")
    assert status(here)["problems"] == [
        f"The clock of the host {here.site.host} is 5m behind the database's. Set them both right."
    ]
