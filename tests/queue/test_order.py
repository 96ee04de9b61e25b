import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minutely.outcomes import FREE, LONGEST_BACKOFF, AttemptResult, Outcome, RetryState, next_step
from minutely.queue import dispatching, turns
from minutely.queue.settling import settle
from minutely.store import claims, lanes
from process_support import JOBS, lines, outcomes


def test_jobs_run_by_priority_then_queues_take_turns_each_oldest_first(make_site):
    sandbox, chance, expected = make_site(jobs=JOBS), random.Random(1), []
    for n in range(300):
        priority, minute = chance.randrange(-1, 3), chance.randrange(50)
        options = {"queue": chance.choice("abc"), "priority": priority, "at": f"2027-01-03T00:{minute:02}"}
        sandbox.site.enqueue("quick", {"n": n}, **options)
        expected.append((-priority, minute, n, options["queue"]))
    sandbox.site.enqueue("quick", {"n": -1}, priority=99, delay="1s")
    sandbox.drain()
    ran = [expected[int(n)] for n in lines(sandbox.root / "quick.ran")]
    assert [job[0] for job in ran] == sorted(job[0] for job in expected)
    for queue in "abc":
        assert [job for job in ran if job[3] == queue] == sorted(job for job in expected if job[3] == queue)


def test_queues_take_turns_though_each_job_has_a_new_worker(make_site):
    sandbox = make_site("[workers]\nmax = 1\nmax_memory = '1MB'", JOBS)
    for queue, count in (("backlog", 3), ("b", 2), ("c", 1)):
        sandbox.site.enqueue_many("quick", [{"n": queue}] * count, queue=queue)
    sandbox.command("--wait")
    assert lines(sandbox.root / "quick.ran") == ["backlog", "b", "c", "backlog", "b", "backlog"]


def start(site, id, claim=1):
    claims.claim(site.db, [id], claim, site.host, "worker-1", site.time())


def ready_ids(site):
    return [row.id for row in dispatching.ready(site, 10)]


def test_a_limit_or_a_key_holds_back_only_its_own_jobs(make_site):
    site = make_site("[queues.slow]\nlimit = 2", JOBS).site
    slow = site.enqueue_many("quick", [{}] * 3, queue="slow")
    keyed = site.enqueue_many("quick", [{}] * 2, concurrency_key="k")
    free = site.enqueue("quick")
    assert ready_ids(site) == [*slow[:2], keyed[0], free]
    start(site, slow[0])
    start(site, keyed[0])
    assert ready_ids(site) == [slow[1], free]


def test_a_paused_queue_keeps_its_jobs_until_it_is_resumed(make_site):
    sandbox = make_site(jobs=JOBS)
    sandbox.site.enqueue("quick", queue="slow")
    sandbox.site.enqueue("quick")
    assert sandbox.command("pause", "slow").stdout == "Paused the queue slow.\n"
    assert sandbox.command("--wait").returncode == 0
    assert [job["state"] for job in sandbox.jobs()] == ["waiting", "done"]
    sandbox.command("resume", "slow")
    sandbox.drain()
    assert [job["state"] for job in sandbox.jobs()] == ["done", "done"]


@pytest.mark.parametrize("outcome", ["returned", "raised", "unstarted"])
def test_an_ending_with_an_outdated_claim_changes_nothing(make_site, outcome):
    sandbox = make_site(jobs=JOBS)
    site, id = sandbox.site, sandbox.site.enqueue("quick")
    start(site, id, claim=1)
    settle(site, [AttemptResult(id, 1, 1, "stopped")])
    start(site, id, claim=2)
    before = sandbox.jobs()
    settle(site, [AttemptResult(id, 1, 1, outcome, result="1")])
    assert sandbox.jobs() == before
    assert outcomes(sandbox, id) == ["stopped"]
    assert not claims.mark_committed(site.db, id, 1)


def test_unstarted_jobs_are_handed_back_together_but_for_the_cancelled_and_committed(make_site, monkeypatch):
    sandbox = make_site(jobs=JOBS)
    site, ids = sandbox.site, sandbox.site.enqueue_many("quick", [{}] * 100, expires="1h")
    before = sandbox.jobs()
    claims.claim(site.db, ids, 1, site.host, "worker-1", site.time())
    site.db.execute("UPDATE jobs SET cancelling = 1 WHERE id = ?", (ids[0],))
    claims.mark_committed(site.db, ids[1], 1)
    looks, progress = [], claims.progress
    monkeypatch.setattr(claims, "progress", lambda db, result: looks.append(result) or progress(db, result))
    for _ in range(2):  # Both the supervisor and the worker hand back a batch that has run long.
        settle(site, [AttemptResult(id, 1, 1, "unstarted") for id in ids])
    cancelled, committed, *others = sandbox.jobs()
    assert (cancelled["state"], cancelled["attempts"], committed["state"]) == ("cancelled", 0, "done")
    assert others == [job | {"claim": 1, "host": site.host, "slot": "worker-1"} for job in before[2:]]
    assert len(looks) == 2


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(Outcome.__args__), max_size=30),
    st.integers(1, 8),
    st.floats(0, 1),
    st.booleans(),
)
def test_any_run_of_outcomes_respects_the_attempts(history, allowed, chance, committed):
    used = kills = 0
    for outcome in history:
        step = next_step(
            AttemptResult(1, 1, 1, outcome, delay=7),
            RetryState(used + 1, allowed, 10, kills > 0, committed),
            chance,
        )
        used += not step.refund
        assert used <= allowed
        assert (step.state == "done") == (outcome == "returned" or committed)
        if step.state == "failed":
            assert used == allowed and outcome not in FREE
        if step.state != "waiting":
            break
        assert step.refund == (outcome in FREE)
        at_once = outcome in ("stopped", "unstarted", "interrupted") or (outcome == "killed" and not kills)
        assert step.delay is None if at_once else 0 < step.delay <= 1.25 * LONGEST_BACKOFF
        kills += outcome == "killed"


@pytest.mark.parametrize("seed", range(4))
def test_jobs_of_one_key_keep_their_order_and_have_one_worker_at_a_time(make_site, monkeypatch, seed):
    site, chance = make_site(jobs=JOBS).site, random.Random(seed)
    monkeypatch.setattr(lanes, "CROWD", 4)
    monkeypatch.setattr(lanes, "FEW_LANES", 3)
    monkeypatch.setattr(dispatching, "ASIDE_STEP", 7)
    with site.transaction() as tx:
        keys = [chance.choice([None, *"aaabbcdef"]) for _ in range(120)]
        key_of = {tx.enqueue("quick", concurrency_key=key): key for key in keys}
    batches, order, most_of_one_key = {}, [], 0
    for claim in range(1, 1000):
        with site.db.transaction():
            shared = {"default": chance.randint(1, 9)} if chance.random() < 0.3 else {}
            if batch := dispatching.reserve(site, chance.randint(1, 20), shared):
                dispatching.claim(site, batch, claim, "worker-1")
        its_keys = [job.concurrency_key for job in batch if job.concurrency_key]
        assert not {key_of[id] for ids in batches.values() for id in ids} & set(its_keys)
        assert not shared or len(its_keys) == len(set(its_keys))
        most_of_one_key = max([most_of_one_key, *map(its_keys.count, its_keys)])
        batches |= {claim: [job.id for job in batch]} if batch else {}
        if not batches:
            break
        dispatching.set_crowds_aside(site)
        if not batch or chance.random() < 0.4:
            ids = batches.pop(ended := chance.choice(list(batches)))
            ran = ids[: chance.randint(1, len(ids))]
            order += ran
            settle(
                site, [AttemptResult(id, ended, 1, "returned" if id in ran else "unstarted") for id in ids]
            )
    for key in "abcdef":
        assert [id for id in order if key_of[id] == key] == [id for id in key_of if key_of[id] == key]
    assert sorted(order) == list(key_of) and most_of_one_key > 1
    assert site.query_one("SELECT count(DISTINCT lane) FROM jobs")[0] > 3


def test_a_job_that_is_claimed_during_the_look_for_work_is_seen(make_site, monkeypatch):
    site, real = make_site(jobs=JOBS).site, claims.any_running
    id = site.enqueue("quick")
    monkeypatch.setattr(claims, "any_running", lambda db: (real(db), start(site, id))[0])
    assert dispatching.has_work(site)


def test_mail_takes_turns_with_a_backlog_of_any_priority(make_site):
    site = make_site("", JOBS).site
    site.enqueue_many("quick", [{}] * 3, priority=9)
    site.enqueue("quick", queue="other")
    for _ in range(2):
        site.send_mail("Subject", "text", to="a@example.com")
    queues = []
    while batch := dispatching.ready(site, 1):
        turns.take(site, batch[0].queue)
        queues.append(batch[0].queue)
        site.db.execute("UPDATE jobs SET state = 'done' WHERE id = ?", (batch[0].id,))
    assert queues == ["default", "mail", "default", "mail", "default", "other"]
