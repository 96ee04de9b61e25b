"""Hosts that are killed, frozen or cut off."""

import psutil
import pytest

from minutely import MinutelyError, Unavailable
from minutely.store import hosts
from postgres_support import BRISK, PAYING, frozen, ledger, signal_host
from process_support import alive, kill, launch, open_gate, outcomes, quiet_tick, reaches, started, supervisor
from support import wait_until

HOG = {
    "hog": """
        import ctypes, os
        from minutely import job
        from jobs.work import note

        @job(backoff=0)
        def hog():
            if not os.path.exists("gate.open"):
                note("gate.started", os.getpid())
                ctypes.PyDLL(None).sleep(300)  # It keeps the interpreter's lock, so no other thread runs.
    """
}


def pair_at_work(make_host, job, args=None, **first):
    """The first host stands in the job; the second would run it through."""
    other = make_host(jobs=PAYING | HOG)
    host = make_host(jobs=PAYING | HOG, **first)
    open_gate(other)
    id = other.site.enqueue(job, args)
    quiet_tick(host)
    return host, other, id, started(host)


def outlasts_its_lease(host):
    """Wait until the lease has been renewed for twice its length."""
    until = "SELECT lease_until FROM hosts WHERE name = ?"
    first = host.site.db.value(until, (host.site.host,))
    wait_until(lambda: host.site.db.value(until, (host.site.host,)) > first + 2 * host.site.config.lease)


def test_a_killed_hosts_jobs_are_recovered_elsewhere(make_host):
    host, other, id, _ = pair_at_work(make_host, "pay", {"gate": "gate"})
    signal_host(host, psutil.Process.kill)
    quiet_tick(other, "--wait")
    assert ledger(other) == [(id, other.site.host)] and outcomes(other, id) == ["killed", "returned"]
    assert host.site.host in other.command("show", id).stdout
    quiet_tick(host, "--wait")
    assert len(ledger(other)) == 1


def test_a_dead_hosts_batch_keeps_its_attempts_and_a_committed_job_is_done(make_host):
    host = make_host()
    ids = host.site.enqueue_many("pay", [{}] * 4)
    db = host.site.db
    db.execute("UPDATE jobs SET state = 'running', attempts = 1, host = 'gone', slot = 'worker-1', claim = 1")
    db.execute("UPDATE jobs SET committed = 1 WHERE id = ?", (ids[0],))
    quiet_tick(host, "--wait")
    assert [id for id, _ in ledger(host)] == ids[1:]
    assert [(job["state"], job["attempts"]) for job in host.jobs()] == [("done", 1)] * 4


@pytest.mark.parametrize("job", ["pay_regardless", "pay_slowly", "hog"])
def test_a_host_frozen_past_its_lease_ends_its_job_and_commits_nothing(make_host, job):
    host, other, id, worker = pair_at_work(make_host, job)
    with frozen(host):
        quiet_tick(other, "--wait")
        assert reaches(other, id, "done")["host"] == other.site.host
    wait_until(lambda: not alive(worker))
    quiet_tick(host, "--wait")
    assert ledger(other) == [(id, other.site.host)] * (job != "hog")
    assert outcomes(other, id)[-1] == "returned" and outcomes(other, id).count("returned") == 1


def test_a_worker_with_no_supervisor_keeps_the_lease_and_ends_a_job_that_it_lost(make_host):
    host, other, id, worker = pair_at_work(make_host, "pay_regardless", config=BRISK.replace("2s", "3s"))
    kill(supervisor(host))
    waiting = launch(other, "--wait")
    outlasts_its_lease(host)
    assert outcomes(other, id) == []
    with frozen(host):
        assert waiting.wait() == 0
    wait_until(lambda: not alive(worker))
    assert ledger(other) == [(id, other.site.host)]


def test_the_supervisor_keeps_the_lease_for_a_worker_that_cannot(make_host):
    host, other, id, worker = pair_at_work(
        make_host, "pay", {"gate": "gate"}, config=BRISK.replace("2s", "3s")
    )
    waiting = launch(other, "--wait")
    psutil.Process(worker).suspend()
    outlasts_its_lease(host)
    psutil.Process(worker).resume()
    open_gate(host)
    assert waiting.wait() == 0
    assert ledger(other) == [(id, host.site.host)] and outcomes(other, id) == ["returned"]


def test_an_inline_job_holds_a_lease(make_host):
    host = make_host()
    id = host.site.enqueue("held")
    inline = launch(host, "--inline")
    started(host)
    outlasts_its_lease(host)
    open_gate(host)
    assert inline.wait() == 0 and outcomes(host, id) == ["returned"]


@pytest.mark.parametrize("job", ["held", "hog"])
def test_a_host_that_cannot_renew_ends_its_job_which_keeps_its_attempt(make_host, relay, job):
    host, other, id, worker = pair_at_work(make_host, job, url=relay.url)
    if job == "held":
        kill(supervisor(host))
        relay.hang()
    else:
        relay.refuse()
    wait_until(lambda: not alive(worker))
    relay.mend()
    open_gate(host)
    wait_until(lambda: host.command("--wait").returncode == 0)
    assert reaches(other, id, "done")["attempts"] == 1 and outcomes(other, id) == ["stopped", "returned"]
    assert "renew its lease" in other.command("show", id).stdout


def test_a_lapsed_lease_gets_a_last_chance(make_host):
    judge = make_host('lease = "1h"')
    id = judge.site.enqueue("quick")
    db = judge.site.db
    db.execute("UPDATE jobs SET state = 'running', attempts = 1, host = 'slow', slot = 'worker-1', claim = 1")
    hosts.renew(db, "slow", -3600)
    for _ in range(2):
        assert "host slow: its lease has lapsed" in " ".join(judge.tick())
    hosts.renew(judge.site.db, "slow", 3600)
    assert "lapsed" not in " ".join(judge.tick()) and outcomes(judge, id) == []


def test_a_job_that_was_taken_over_can_open_no_transaction(make_host):
    source = """
        from minutely import current, job

        @job
        def robbed():
            with current().site.db.new_connection().connect() as thief:
                thief.execute("UPDATE jobs SET claim = 1, host = 'thief'")
            current().site.enqueue("robbed")
    """
    host = make_host('lease = "1h"', {"robbed": source})
    host.site.enqueue("robbed")
    assert "taken over by another host" in host.command("--inline").stderr
    assert [job["host"] for job in host.jobs()] == ["thief"]


def test_a_program_that_freezes_in_a_transaction_loses_its_locks(make_host):
    sleeper, other = make_host('lease = "1s"'), make_host()
    with pytest.raises(MinutelyError, match="stood still") as caught, sleeper.site.transaction() as tx:
        tx.lock("payments")
        tx.enqueue("quick")
        with other.site.transaction() as second:
            second.lock("payments")
    assert isinstance(caught.value, Unavailable) and sleeper.jobs() == []


def test_a_job_that_dawdles_in_its_transaction_is_not_postponed_for_ever(make_host):
    source = """
        from minutely import current, job

        @job(attempts=1)
        def dawdle():
            with current().transaction() as tx, tx.site.db.new_connection().connect() as other:
                other.execute("SELECT 1 FROM jobs FOR UPDATE")  # Until the server ends the transaction.
    """
    host = make_host('lease = "2s"', {"dawdle": source})
    host.site.enqueue("dawdle")
    host.drain()
    (job,) = host.jobs()
    assert job["state"] == "failed" and "raise `lease`" in job["error"]
