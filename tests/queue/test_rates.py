"""Rates, a Snooze of a whole queue, and what `tick status` says of a queue that waits."""

from datetime import timedelta
from random import Random

import pytest

from minutely import ConfigError
from minutely.config.sections import Rate
from minutely.queue import dispatching
from minutely.store import lanes
from process_support import lines, status

JOBS = {
    "work": """
        import time
        from minutely import Snooze, current, job

        time.sleep(0.3)  # The first start comes long after its claim.

        @job(queue="api", backoff=0)
        def call(fails=False):
            with open("starts", "a") as file:
                file.write(f"{current().site.time()}\\n")
            assert current().attempt > fails

        @job(queue="api")
        def refused():
            if current().site.now().minute == 0:
                raise Snooze("5m", "429", queue=True)
    """
}


def starts(sandbox):
    return sorted(map(float, lines(sandbox.root / "starts")))


def waits(sandbox):
    return {queue["name"]: queue["waiting_for"] for queue in status(sandbox)["queues"]}


def test_a_rate_is_read_as_people_write_it(make_site):
    spelt = {"5/s": (5, 1), "100/1h": (100, 3600), "3 / Minute": (3, 60), "1/250ms": (1, 0.25)}
    spelt |= {"9/1h30m": (9, 5400), "20/2 hours": (20, 7200)}
    assert {text: Rate.read(text) for text in spelt} == spelt
    for wrong in ("5", "0/s", "0.5/s", "5/0s", "5/month"):
        with pytest.raises(ValueError, match="such as"):
            Rate.read(wrong)
    with pytest.raises(ConfigError, match=r"queues\.api: rate must be"):
        make_site("[queues.api]\nrate = 'fast'")


@pytest.mark.parametrize("per_worker", [1, 4])
def test_real_workers_never_pass_a_rate_and_wait_waits_for_it(make_site, per_worker):
    sandbox = make_site(f"[queues.api]\nrate = '3/250ms'\nper_worker = {per_worker}", JOBS, now=None)
    sandbox.site.enqueue_many("call", [{"fails": True}, *[{}] * 10])
    assert sandbox.command("--wait").returncode == 0
    # Not the jobs' own clocks: on a busy machine a thread may stand still before its first line.
    times = [at for (at,) in sandbox.site.query("SELECT started_at FROM attempts ORDER BY started_at")]
    assert len(times) == len(starts(sandbox)) == 12
    assert min(later - earlier for earlier, later in zip(times, times[3:], strict=False)) > 0.25


def test_any_window_holds_as_many_starts_as_the_rate_allows_and_no_more(make_site):
    sandbox, dice = make_site("[queues.api]\nrate = '4/1m'", JOBS), Random(1)
    for _ in range(40):
        sandbox.site.enqueue_many("call", [{}] * dice.choice([0, 0, 1, 1, 5]))
        sandbox.drain()
        now, times = sandbox.site.time(), starts(sandbox)
        assert sum(now - at <= 60 for at in times) <= 4
        assert sum(now - at <= 61 for at in times) == 4 or not sandbox.jobs(state="waiting")
        sandbox.site.frozen_at += dice.randint(1, 40)


def test_paced_work_is_not_overdue_and_status_says_why_it_waits(make_site):
    sandbox = make_site("[queues.api]\nrate = '2/1h'\n[queues.mail]\nrate = '1/1h'", JOBS)
    sandbox.site.enqueue_many("call", [{}] * 5)
    mails = [sandbox.site.send_mail("Hello", "Text", to="a@example.com") for _ in range(2)]
    sandbox.drain()
    assert [sandbox.site.mail(id).state for id in mails] == ["sent", "waiting"]
    sandbox.advance(timedelta(minutes=59))
    assert waits(sandbox) == {"api": "rate", "mail": "rate"}
    said = sandbox.command("status")
    assert "at its rate of 2/1h until 2027-01-04 01:00:01" in said.stdout and "is overdue" not in said.stdout
    sandbox.advance(timedelta(minutes=2))
    sandbox.drain()
    assert len(starts(sandbox)) == 4 and sandbox.site.mail(mails[1]).state == "sent"


def test_a_lowered_rate_counts_the_starts_from_before(make_site):
    sandbox = make_site("[queues.api]\nrate = '5/1m'", JOBS)
    sandbox.site.enqueue_many("call", [{}] * 9)
    sandbox.drain()
    config = sandbox.root / "tick.toml"
    config.write_text(config.read_text().replace("5/1m", "2/60s"))
    sandbox.site.refresh()
    for seconds, count in ((30, 5), (32, 7), (30, 7), (32, 9)):
        sandbox.site.frozen_at += seconds
        sandbox.drain()
        assert len(starts(sandbox)) == count


@pytest.mark.parametrize("resumed", [False, True])
def test_a_snooze_can_hold_its_whole_queue(make_site, resumed):
    sandbox = make_site(jobs=JOBS)
    for name, queue in (("refused", None), ("call", None), ("call", "other")):
        sandbox.site.enqueue(name, queue=queue)
    sandbox.drain()
    assert [(job["state"], job["attempts"]) for job in sandbox.jobs()] == [("waiting", 0)] * 2 + [("done", 1)]
    assert "snoozed by a job (429) until 2027-01-04 00:05:00" in sandbox.command("status").stdout
    sandbox.advance(timedelta(minutes=4))
    sandbox.drain()
    assert [job["state"] for job in sandbox.jobs()] == ["waiting", "waiting", "done"]
    sandbox.command("resume", "api") if resumed else sandbox.advance(timedelta(minutes=1))
    sandbox.drain()
    assert [job["state"] for job in sandbox.jobs()] == ["done"] * 3


def test_a_job_that_snoozes_its_queue_keeps_its_place_but_not_for_ever(make_site):
    source = """
        from minutely import Snooze, job

        @job(concurrency_key="customer")
        def deliver(refused=False):
            if refused:
                raise Snooze("5m", queue=True)
    """
    sandbox = make_site(jobs={"work": source})
    sandbox.site.enqueue_many("deliver", [{"refused": True}, {}])
    for state in ("waiting", "waiting", "done"):
        sandbox.advance("6m")
        sandbox.drain()
        assert [job["state"] for job in sandbox.jobs()] == ["waiting", state]


def test_status_names_each_other_reason_to_wait(make_site):
    sandbox = make_site("[queues.narrow]\nlimit = 1", JOBS)
    site = sandbox.site
    for options in ({"queue": "narrow"}, {"queue": "keyed", "concurrency_key": "k"}):
        site.enqueue_many("call", [{}] * 2, **options)
        dispatching.claim(site, dispatching.ready(site, 1), 1, "worker-1")
    for queue in ("api", "held"):
        site.enqueue("call", queue=queue)
    sandbox.command("pause", "held")
    assert waits(sandbox) == {"api": "worker", "held": "paused", "keyed": "key", "narrow": "limit"}


def test_a_backlog_under_one_key_is_set_aside_and_keeps_its_place(make_site, monkeypatch):
    monkeypatch.setattr(lanes, "CROWD", 10)
    site = make_site(jobs=JOBS).site
    before = site.enqueue_many("call", [{}] * 20, concurrency_key="k")
    dispatching.claim(site, dispatching.ready(site, 1), 1, "worker-1")
    free = site.enqueue("call")
    assert [dispatching.set_crowds_aside(site) for _ in range(2)] == [True, False]
    assert site.query_one("SELECT count(*) FROM jobs WHERE state = 'waiting' AND lane = ''")[0] == 1
    after = site.enqueue("call", concurrency_key="k")
    assert [job.id for job in dispatching.ready(site, 5)] == [free]
    site.db.execute("UPDATE jobs SET state = 'done' WHERE id = ?", (before[0],))
    for id in (*before[1:], free, after):
        assert dispatching.ready(site, 5)[0].id == id
        site.db.execute("UPDATE jobs SET state = 'done' WHERE id = ?", (id,))
