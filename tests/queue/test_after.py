"""Jobs that wait for others, and jobs that expire."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from minutely import JobFailed, UsageError
from minutely.queue.settling import release_claims, settle
from minutely.store import claims, waits
from minutely.supervision import retention
from process_support import JOBS, kill, open_gate, quiet_tick, reaches, started, status

STEPS = {
    "steps": """
        from pathlib import Path
        from minutely import Fail, Snooze, current, job

        @job
        def part(n=0):
            with open("ran", "a") as file:
                file.write(f"{current().id} ")
            if Path(f"break-{n}").exists():
                raise Fail("broken")
            return n

        @job
        def merge():
            return [parent.wait() if parent.state == "done" else parent.state for parent in current().parents]

        @job(alert=False)
        def routine():
            raise Fail("as usual")

        @job
        def commits_and_raises():
            with current().transaction():
                pass
            raise ValueError

        @job(attempts=2, backoff="1h")
        def load(path, then):
            if not current().saved:
                current().checkpoint(path)
                raise {"snooze": Snooze("1h"), "raise": ValueError(), "fail": Fail("broken")}[then]
            return [path, current().saved]

        @job(expires="10m", backoff="1h")
        def fresh(then=None):
            if then == "snooze" and not current().saved:
                current().checkpoint(1)
                raise Snooze("1h")
            if then == "raise" and current().attempt == 1:
                raise ValueError
    """
}


@pytest.fixture
def box(make_site):
    return make_site(jobs=STEPS | JOBS)


def states(box):
    return [job["state"] for job in box.jobs()]


def parts(box, count):
    return box.site.enqueue_many("part", [{"n": n} for n in range(count)])


def claimed(box, ids):
    claims.claim(box.site.db, ids, 1, box.site.host, "worker-9", box.site.time())
    return [job.result("returned") for job in claims.running(box.site.db) if job.id in ids]


def test_a_child_runs_once_after_all_and_has_its_parents_in_order(box):
    site, ids = box.site, parts(box, 3)
    late = site.enqueue("part", {"n": 9}, delay="1h")
    child = site.enqueue("merge", after=[site.job(late), *reversed(ids), ids[0]], priority=5)
    box.drain()
    assert states(box) == ["done"] * 3 + ["waiting"] * 2
    box.advance("1h")
    box.drain()
    assert (box.result(child), box.jobs()[-1]["attempts"]) == ([9, 2, 1, 0], 1)


def test_no_parents_or_finished_ones_mean_now_and_a_delay_still_holds(box):
    [done] = parts(box, 1)
    box.drain()
    for after in ([], [done], done, iter([done])):
        box.site.enqueue("merge", after=after)
    box.site.enqueue_many("merge", [None] * 2, after=iter(parts(box, 1)), delay="1h")
    box.drain()
    assert states(box) == ["done"] * 6 + ["waiting"] * 2
    box.advance("1h")
    box.drain()
    assert (box.result(7), box.result(8)) == ([0], [0])


def test_what_cannot_be_waited_for_is_refused_and_leaves_no_job(box, make_site):
    other = make_site(jobs=STEPS).site
    foreign = other.job(other.enqueue("part"))
    for after in ([1], [0], ["1"], "12", [None], [True], [2**70], [foreign]):
        with pytest.raises(UsageError):
            box.site.enqueue("merge", after=after)
    with pytest.raises(UsageError, match="needs `after`"):
        box.site.enqueue("merge", even_if_failed=True)
    with pytest.raises(RuntimeError), box.site.transaction() as tx:
        tx.enqueue("merge", after=[tx.enqueue("part")])
        raise RuntimeError
    assert box.jobs() == box.site.query("SELECT * FROM job_waits") == []


def test_a_failed_parent_blocks_until_it_is_retried(box):
    (box.root / "break-1").touch()
    ids = parts(box, 2)
    child = box.site.enqueue("merge", after=ids)
    clean = box.site.enqueue("merge", after=ids, even_if_failed=True)
    box.drain()
    assert (states(box), box.result(clean)) == (["done", "failed", "waiting", "done"], [0, "failed"])
    assert not box.site.job(child).retry()
    (box.root / "break-1").unlink()
    assert box.command("retry", "--all").returncode == 0
    box.drain()
    assert (box.result(child), box.jobs()[3]["attempts"]) == ([0, 1], 1)


def test_a_clean_up_waits_again_for_a_parent_that_is_retried(box):
    (box.root / "break-0").touch()
    first, second = box.site.enqueue("part", queue="own"), box.site.enqueue("part", {"n": 1}, delay="1h")
    box.site.enqueue("merge", after=[first, second], even_if_failed=True)
    box.drain()
    with box.site.transaction() as tx:
        tx.execute("INSERT INTO holds (kind, name, since) VALUES ('queue', 'own', 0)")
    box.site.job(first).retry()
    box.advance("1h")
    box.drain()
    assert states(box) == ["waiting", "done", "waiting"]


def test_a_clean_up_that_is_released_but_has_not_run_waits_for_a_retried_parent(box):
    site = box.site
    [parent] = parts(box, 1)
    clean = site.enqueue("merge", after=parent, even_if_failed=True, priority=5, expires="1h")
    site.job(parent).cancel()
    site.job(parent).retry()
    box.advance("2h")
    box.drain()
    assert box.result(clean) == [0]


@pytest.mark.parametrize("how", ["cancel", "dismiss", "routine", "expire", "before"])
def test_giving_a_parent_up_cancels_its_line_and_runs_the_clean_up(box, how):
    site = box.site
    (box.root / "break-0").touch()
    last = parent = site.enqueue({"routine": "routine", "expire": "fresh"}.get(how, "part"))
    if how == "before":
        site.job(parent).cancel()
    with site.transaction():
        for _ in range(3):
            last = site.enqueue("merge", after=last)
        clean = site.enqueue("merge", after=last, even_if_failed=True)
    if how == "cancel":
        site.job(parent).cancel()
    box.advance("1h")
    box.drain()
    if how == "dismiss":
        assert box.command("dismiss", parent).returncode == 0
        box.drain()
    assert states(box)[1:] == ["cancelled"] * 3 + ["done"]
    assert (box.result(clean), site.job(3).error) == (
        ["cancelled"],
        "It waited for job 2, which was cancelled.",
    )
    with pytest.raises(JobFailed, match=r"was cancelled\. It waited for job 3"):
        site.job(last).wait()


def test_a_cancelled_child_that_is_retried_waits_for_its_parent_again(box):
    [parent] = parts(box, 1)
    child = box.site.enqueue("merge", after=parent)
    box.site.job(parent).cancel()
    assert box.site.job(child).retry()
    box.drain()
    assert states(box) == ["cancelled", "waiting"]
    box.site.job(parent).retry()
    box.drain()
    assert box.result(child) == [0]


def test_parents_that_end_by_a_commit_a_restore_or_a_stray_row_release_too(box):
    site = box.site
    with site.transaction() as tx:
        restored = site.enqueue("part")
        claimed(box, [restored])
        claims.mark_committed(site.db, restored, 1)
        first = site.enqueue("merge", after=restored)
        release_claims(site.db, site.time())
        stray = tx.insert("INSERT INTO jobs (name, state) VALUES ('part', 'running')")
    second = site.enqueue("merge", after=[stray, site.enqueue("commits_and_raises")], even_if_failed=True)
    box.drain()
    assert (box.result(first), box.result(second)) == ([None], ["failed", None])


def test_parents_that_are_killed_timed_out_or_cancelled_while_running_release_too(make_site):
    box = make_site("[workers]\nmax = 3", jobs=STEPS | JOBS, now=None)
    ids = [box.site.enqueue("held", {"gate": gate}) for gate in "ab"] + [box.site.enqueue("hangs")]
    child = box.site.enqueue("merge", after=ids, even_if_failed=True)
    box.command()
    kill(started(box, "a"))
    started(box, "b")
    box.site.job(ids[1]).cancel()
    started(box, "a", 2)
    reaches(box, ids[2], "failed")
    assert box.site.job(child).state == "waiting"
    open_gate(box, "a")
    assert box.site.job(child).wait(40) == [2, "cancelled", "failed"]


def test_a_key_gathers_parents_and_does_not_unblock(box):
    site = box.site
    first, second = (site.enqueue("part", {"n": n}, delay=f"{n}h") for n in (1, 2))
    child = site.enqueue("merge", key="k", after=first)
    assert site.enqueue("merge", key="k") == site.enqueue("merge", key="k", after=second) == child
    with pytest.raises(UsageError, match="wait for itself"):
        site.enqueue("merge", key="k", after=site.enqueue("part", after=child))
    for expected in ("waiting", "done"):
        box.advance("1h")
        box.drain()
        assert site.job(child).state == expected
    assert box.result(child) == [1, 2]


@pytest.mark.parametrize("lenient", [False, True])
def test_of_two_enqueues_with_one_key_and_parent_the_newer_says_if_it_may_fail(box, lenient):
    (box.root / "break-0").touch()
    ids = parts(box, 2)
    box.drain()
    for flag in (not lenient, lenient):
        box.site.enqueue("merge", key="k", after=ids, even_if_failed=flag)
    box.drain()
    assert states(box) == ["failed", "done", "done" if lenient else "waiting"]


@pytest.mark.parametrize("then", ["snooze", "raise", "fail"])
def test_a_key_never_gives_other_args_to_a_job_with_a_checkpoint(box, then):
    site = box.site
    first = site.enqueue("load", {"path": "a", "then": then}, key="k")
    box.drain()
    if then == "fail":
        site.job(first).retry()
    second, third = (site.enqueue("load", {"path": path, "then": "snooze"}, key="k") for path in "bc")
    for _ in range(2):
        box.advance("2h")
        box.drain()
    assert (box.result(first), box.result(second), third) == (["a", "a"], ["c", "c"], second)


@pytest.mark.parametrize("then", ["done", "cancelled"])
@pytest.mark.parametrize("by_sql", [False, True])
def test_the_follow_up_of_a_job_that_is_blocked_again_is_blocked_too(box, then, by_sql):
    site = box.site
    parent = site.job(site.enqueue("part", queue="own"))
    parent.cancel()
    args = {"path": "a", "then": "snooze"}
    first = site.enqueue("load", args, key="k", after=parent, even_if_failed=True)
    box.drain()
    with site.transaction() as tx:
        tx.execute("INSERT INTO holds (kind, name, since) VALUES ('queue', 'own', 0)")
        parent.retry()
        if by_sql:
            tx.execute(
                "INSERT INTO jobs (name, args, unique_key) VALUES ('load', ?, 'k')", (json.dumps(args),)
            )
        else:
            tx.enqueue("load", args, key="k")
    box.advance("2h")
    box.drain()
    assert ([job["earliest_at"] is not None for job in box.jobs("load")], waits.parents(site.db, 3)) == (
        [True, True],
        [],
    )
    (parent if then == "done" else site.job(first)).cancel()
    for _ in range(2):
        box.advance("2h")
        box.drain()
    assert states(box)[1:] == [then, "done"]


def test_a_command_that_fails_for_some_jobs_names_only_those(box):
    [parent] = parts(box, 1)
    blocked = box.site.enqueue("merge", after=box.site.enqueue("part"))
    box.site.job(parent).cancel()
    said = box.command("retry", parent, blocked, 9).stderr
    assert "retried; job 3 is waiting for other jobs, job 9 does not exist." in said
    assert "as in --after 7,8,9" in box.command("enqueue", "merge", "--after", "1-3").stderr


def test_a_blocked_job_is_explained_and_is_neither_overdue_nor_waited_for(box):
    ids = box.site.enqueue_many("part", [None] * 9, delay="30d")
    assert box.command("enqueue", "merge", "--after", "1,2", "--after", "3 4 5 6 7 8 9").stdout == "10\n"
    assert box.command("enqueue", "merge", "--after", "").returncode == 2
    assert "no job 77" in box.command("enqueue", "merge", "--after", "77").stderr
    box.advance("2d")
    quiet_tick(box, "--wait")
    facts = status(box)
    assert (facts["healthy"], facts["queues"][0]["later"], facts["queues"][0]["blocked"]) == (True, 9, 1)
    assert "job 10 (merge) waits for job 1 (part, waiting), job 2" in box.command("status").stdout
    shown = box.command("show", 10).stdout + box.command("jobs").stdout
    assert "job 5 (part, waiting) and 4 more" in shown
    assert "waits for job 1 (part, waiting) and 8 more" in shown
    assert "5138" not in shown
    assert json.loads(box.command("show", 10, "--json").stdout)["parents"] == ids


def test_retention_keeps_parents_for_as_long_as_they_are_needed(box):
    child = box.site.enqueue("merge", after=[*parts(box, 2), box.site.enqueue("part", delay="100d")])
    box.drain()
    box.advance("100d")
    retention.tidy(box.site)
    box.drain()
    assert box.result(child) == [0, 1, 0]
    box.advance("100d")
    retention.tidy(box.site)
    assert box.jobs() == box.site.query("SELECT * FROM job_waits") == []


def test_parents_that_end_together_while_a_child_is_added_release_each_child(box):
    site, barrier = box.site, Barrier(3)

    def together(act):
        barrier.wait()
        return act()

    with ThreadPoolExecutor(3) as pool:
        for _ in range(40):
            ids = parts(box, 2)
            site.enqueue("merge", after=ids)
            acts = [lambda result=result: settle(site, [result]) for result in claimed(box, ids)]
            list(pool.map(together, [*acts, lambda ids=ids: site.enqueue("merge", after=ids)]))
    assert [job["run_at"] for job in box.jobs("merge")] == [site.time()] * 80


def test_a_parent_that_ends_before_its_childs_transaction_commits_releases_it(box):
    site = box.site
    results = claimed(box, parts(box, 1))
    with ThreadPoolExecutor(1) as pool:
        with site.transaction() as tx:
            tx.enqueue("merge", after=1)
            settling = pool.submit(settle, site, results)
            with pytest.raises(TimeoutError):
                settling.result(0.2)
        settling.result()
    assert box.jobs("merge")[0]["run_at"] == site.time()


@pytest.mark.parametrize("seed", range(3))
def test_in_a_random_graph_each_job_runs_after_its_parents_or_not_at_all(box, seed):
    rng, site, parents, expected = random.Random(seed), box.site, {}, {}
    (box.root / "break-1").touch()
    for _ in range(80):
        after = rng.sample(list(parents), min(len(parents), rng.randrange(4)))
        fails, lenient = rng.random() < 0.1, rng.random() < 0.3
        id = site.enqueue(
            "part", {"n": int(fails)}, after=after, even_if_failed=lenient, priority=rng.randrange(3)
        )
        runs = {expected[each] for each in after} <= ({"done", "failed"} if lenient else {"done"})
        parents[id], expected[id] = after, ("failed" if fails else "done") if runs else "waiting"
        if rng.random() < 0.05:
            box.drain()
    box.drain()
    assert states(box) == list(expected.values())
    ran = [int(id) for id in (box.root / "ran").read_text().split()]
    assert len(ran) == len(set(ran))
    assert all(set(parents[id]) <= set(ran[:place]) for place, id in enumerate(ran))
    (box.root / "break-1").unlink()
    for job in box.jobs(state="failed"):
        site.job(job["id"]).retry()
    box.drain()
    assert set(states(box)) == {"done"}


def test_a_job_that_is_too_late_to_start_is_cancelled_with_the_reason(make_site):
    box = make_site('[triggers.t]\ncron = "0 1 * * *"\njob = "fresh"', jobs=STEPS)
    site = box.site
    box.tick()
    site.enqueue("fresh")
    site.enqueue("part", expires="1h")
    with site.transaction() as tx:
        tx.execute("INSERT INTO jobs (name, run_at) VALUES ('fresh', ?)", (site.time(),))
    site.enqueue("fresh", delay="115m")
    site.enqueue("fresh", after=site.enqueue("fresh", expires="3h"))
    box.advance("2h")
    box.drain()
    box.tick()
    assert states(box) == ["cancelled"] * 3 + ["done"] * 3 + ["cancelled"]
    assert "expired" in site.job(1).error
    assert not site.query("SELECT 1 FROM attempts WHERE job_id IN (1, 2, 3, 7)")
    site.job(1).retry()
    box.advance("1h")
    box.drain()
    assert site.job(1).state == "done"


@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True), (False, False)])
def test_a_job_past_its_deadline_frees_its_key_before_any_tick(box, first, second):
    site = box.site
    site.enqueue("merge", after=site.enqueue("fresh", key="k", once=first))
    box.advance("1h")
    site.enqueue("fresh", key="k", once=second)
    box.drain()
    assert states(box) == ["cancelled", "cancelled", "done"]


def test_a_retry_runs_a_job_past_its_deadline_whether_or_not_a_tick_has_seen_it(box):
    for ticks in (False, True):
        job = box.site.job(box.site.enqueue("fresh"))
        box.advance("1h")
        if ticks:
            box.drain()
        assert (job.retry(), job.error) == (True, None)
        box.drain()
        assert job.state == "done"


def test_a_job_that_has_started_no_longer_expires(box):
    for then in ("snooze", "raise"):
        box.site.enqueue("fresh", {"then": then})
    box.drain()
    box.advance("2h")
    box.drain()
    assert states(box) == ["done", "done"]
