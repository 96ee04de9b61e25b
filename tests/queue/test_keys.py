import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from minutely import UsageError
from process_support import JOBS, started
from support import CHECKOUT

KEYED = {
    "keyed": """
        from minutely import Fail, Snooze, current, job

        @job(attempts=2, backoff="100s", concurrency_key="{n}")
        def step(n, then=None):
            with open("ran", "a") as file:
                file.write(f"{n} ")
            if then in ("follow", "follow and raise") and current().attempt == 1:
                step.using(key="k").enqueue(n + 1)
                step.using(key="k").enqueue(n + 2)
            if then == "fail":
                raise Fail("no")
            if then and then.endswith("raise"):
                raise ValueError("no")

        @job
        def other(n):
            pass
    """
}


@pytest.fixture
def box(make_site):
    return make_site(jobs=KEYED)


def ran(box):
    return [int(n) for n in (box.root / "ran").read_text().split()]


def states(box):
    return [job["state"] for job in box.jobs()]


def plain_insert(box, n):
    with box.site.transaction() as tx:
        sql = "INSERT INTO jobs (name, args, unique_key, run_at) VALUES ('step', ?, 'k', 1)"
        return tx.execute(f"{sql} ON CONFLICT DO NOTHING", (json.dumps({"n": n}),))


def test_a_waiting_job_takes_the_newer_args_and_the_earlier_time(box):
    first = box.site.enqueue("step", {"n": 1}, key="k", delay="2h")
    assert box.site.enqueue("step", {"n": 2}, key="k", delay="1h", priority=3) == first
    assert box.site.enqueue("step", {"n": 3}, key="k", delay="3h") == first
    [job] = box.jobs()
    assert (job["args"], job["concurrency_key"], job["priority"]) == ('{"n":3}', "3", 3)
    assert job["run_at"] == box.site.time() + 3600
    assert box.site.enqueue("other", {"n": 4}, key="k") != first
    box.advance("1h")
    box.drain()
    assert box.site.enqueue("step", {"n": 5}, key="k") != first


def test_a_job_queues_its_own_successor(box):
    box.site.enqueue("step", {"n": 1, "then": "follow"}, key="k")
    box.drain()
    assert (ran(box), states(box)) == ([1, 3], ["done", "done"])


def test_a_follow_up_starts_only_after_the_running_job(make_site):
    box = make_site(jobs=JOBS, now=None)
    first = box.site.enqueue("quick", {"n": 1, "gate": "gate"}, key="k", wake=True)
    started(box)
    second = box.site.enqueue("quick", {"n": 2}, key="k")
    assert box.site.enqueue("quick", {"n": 3}, key="k") == second != first
    assert box.site.job(box.site.enqueue("quick", {"n": 4})).wait(40) == 4  # The other worker passed it by.
    assert box.site.job(second).state == "waiting"
    (box.root / "gate.open").touch()
    assert box.site.job(second).wait(40) == 3


def test_a_retry_stays_ahead_of_its_follow_up_which_is_not_overdue_meanwhile(box):
    box.site.enqueue("step", {"n": 1, "then": "follow and raise"}, key="k")
    box.drain()
    box.site.enqueue("step", {"n": 9}, key="k")
    box.site.job(2).retry()
    box.drain()
    retry, follow_up = box.jobs()
    assert ran(box) == [1] and follow_up["run_at"] == retry["run_at"] > box.site.time()
    box.advance("200s")
    box.drain()
    assert (ran(box), states(box)) == ([1, 1, 9], ["failed", "done"])


def test_a_job_that_waits_for_its_retry_gathers(box):
    first = box.site.enqueue("step", {"n": 1, "then": "raise"}, key="k")
    box.drain()
    assert box.site.enqueue("step", {"n": 2}, key="k") == first
    box.drain()
    assert (ran(box), states(box)) == ([1, 2], ["done"])


def test_a_plain_insert_follows_a_job_that_has_started(box):
    box.site.enqueue("step", {"n": 1, "then": "raise"}, key="k")
    assert plain_insert(box, 2) == 0
    box.drain()
    assert (plain_insert(box, 3), plain_insert(box, 4)) == (1, 0)
    box.drain()
    assert ran(box) == [1] and box.jobs()[1]["run_at"] > box.site.time()
    box.advance("200s")
    box.drain()
    assert ran(box) == [1, 1, 3]


def test_the_manuals_sql_gathers(make_site):
    source = "from minutely import job\n@job(concurrency_key='{id}')\ndef reindex(id): return id"
    box = make_site(jobs={"index": source})
    sql = re.search(r"(?s)```sql\n(.*?);", (CHECKOUT / "docs" / "keys.md").read_text())[1]
    id = box.site.enqueue("reindex", {"id": 1}, key="product:7")
    with box.site.transaction() as tx:
        tx.execute(sql)
    box.drain()
    assert (box.result(id), [job["concurrency_key"] for job in box.jobs()]) == (7, ["7"])


def test_once_holds_with_the_first_args_until_the_job_fails_or_is_removed(box, tick):
    first = box.site.enqueue("step", {"n": 1}, key="k", once=True)
    for _ in ("waiting", "done"):
        assert tick(box, "enqueue", "step", '{"n": 2}', "--key", "k", "--once")[1] == f"{first}\n"
        assert box.site.enqueue("step", {"n": 3}, key="k") == first
        assert plain_insert(box, 4) == 0
        box.drain()
    assert ran(box) == [1]
    failed = box.site.enqueue("step", {"n": 5, "then": "fail"}, key="f", once=True)
    box.drain()
    assert box.site.enqueue("step", {"n": 6}, key="f", once=True) != failed
    box.drain()
    assert not box.site.job(failed).retry()
    with pytest.raises(UsageError, match="needs a key"):
        box.site.enqueue("step", {"n": 1}, once=True)


def test_racing_producers_lose_no_change_and_never_overlap(make_site):
    source = """
        import os, time
        from minutely import current, job

        @job(backoff=0, attempts=99)
        def sync(k, n):
            os.mkdir(f"busy{k}")
            time.sleep(0.003)
            os.rmdir(f"busy{k}")
            if n % 5 == 0 and current().attempt == 1:
                raise ValueError("again")
            with open(f"seen{k}", "a") as file:
                file.write(f"{n} ")
    """
    box = make_site(jobs={"sync": source}, now=None)
    box.site.job(box.site.enqueue("sync", {"k": 9, "n": 1}, wake=True)).wait(40)

    def produce(k):
        chance = random.Random(k)
        for n in range(60):
            job = box.site.job(box.site.enqueue("sync", {"k": k, "n": n}, key=str(k), wake=True))
            while chance.random() < 0.2 and job.state == "waiting":
                pass
        job.wait(40)
        return [int(n) for n in (box.root / f"seen{k}").read_text().split()]

    with ThreadPoolExecutor() as pool:
        for seen in pool.map(produce, range(3)):
            assert seen == sorted(set(seen)) and seen[-1] == 59
    assert not box.site.query("SELECT 1 FROM attempts WHERE error LIKE 'FileExists%'")


@pytest.mark.sqlite_only
def test_keys_are_found_by_index(box):
    from minutely.store import keys

    for condition in (keys.HOLDS, keys.STARTED):
        sql = f"EXPLAIN QUERY PLAN SELECT id FROM jobs WHERE unique_key = 'k' AND name = 'n' AND {condition}"
        assert "(unique_key=? AND name=?)" in box.site.query_one(sql)["detail"]
