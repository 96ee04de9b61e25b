"""A worker whose shared jobs end quickly claims the next ones ahead. That changes no promise."""

from collections import Counter

import pytest

from process_support import lines, open_gate, reaches
from support import wait_until

SOURCE = """
    import asyncio, os, time
    from pathlib import Path
    from minutely import Snooze, current, job

    def note(word):
        with open("notes", "a") as file:
            print(word, current().id, file=file)

    def is_first_with_standby():
        sql = "SELECT id FROM jobs WHERE state = 'running' AND id > ?"
        if len(current().site.query(sql, [current().id])) < 8 or Path("once").exists():
            return False
        Path("once").touch(exist_ok=False)
        return True

    @job(attempts=1)
    async def waits(then=None):
        note("start")
        await asyncio.sleep(0.005)
        if then and is_first_with_standby():
            note(then)
            if then == "snooze":
                raise Snooze("1h", queue=True)
            if then == "die":
                os._exit(1)
        while then == "slow" and Path("once").exists() and not Path("gate.open").exists():
            await asyncio.sleep(0.01)
        note("end")

    @job(attempts=1)
    def plain():
        note("start")
        time.sleep(0.005)
        note("end")
"""


@pytest.fixture
def make(make_site):
    config = "[workers]\nmax = 1\n[queues.default]\nper_worker = 4\n"
    return lambda more="": make_site(config + more, {"work": SOURCE}, now=None)


def notes(sandbox):
    return [(word, int(id)) for word, id in map(str.split, lines(sandbox.root / "notes"))]


def starts(sandbox):
    return Counter(id for word, id in notes(sandbox) if word == "start")


def test_each_runs_once_and_no_more_at_once_than_allowed(make):
    sandbox = make()
    with sandbox.site.transaction() as tx:
        ids = [tx.enqueue(name) for name in ["waits", "plain", "waits"] * 100]
    assert sandbox.command("--wait").returncode == 0
    at_once = [0]
    for word, _ in notes(sandbox):
        at_once.append(at_once[-1] + (1 if word == "start" else -1))
    assert max(at_once) == 4 and starts(sandbox) == Counter(ids)
    assert {(job["state"], job["attempts"]) for job in sandbox.jobs()} == {("done", 1)}


def test_none_is_claimed_ahead_under_a_limit(make):
    sandbox = make("limit = 100")
    sandbox.site.enqueue_many("waits", [{"then": "die"}] * 100)
    assert sandbox.command("--wait").returncode == 0
    assert len(sandbox.jobs(state="done")) == 100 and not (sandbox.root / "once").exists()


def test_they_are_handed_back_when_the_jobs_before_them_turn_slow(make):
    sandbox = make()
    ids = sandbox.site.enqueue_many("waits", [{"then": "slow"}] * 200, wake=True)
    wait_until(lambda: (sandbox.root / "once").exists() and len(sandbox.jobs(state="running")) == 4)
    assert {job["attempts"] for job in sandbox.jobs(state="waiting")} == {0}
    open_gate(sandbox)
    wait_until(lambda: len(sandbox.jobs(state="done")) == 200)
    assert starts(sandbox) == Counter(ids)


def test_none_starts_once_its_queue_is_snoozed(make):
    sandbox = make()
    sandbox.site.enqueue_many("waits", [{"then": "snooze"}] * 200)
    sandbox.command("--wait")
    words = [word for word, _ in notes(sandbox)]
    assert words[words.index("snooze") :].count("start") <= 3  # Those that had been given a place.
    assert not sandbox.jobs(state="running")


def test_a_death_of_the_worker_leaves_no_trace_on_them(make):
    sandbox = make()
    ids = sandbox.site.enqueue_many("waits", [{"then": "die"}] * 200)
    sandbox.command("--wait")
    assert {reaches(sandbox, id, "done")["attempts"] for id in ids} == {1}
    troubled = sandbox.site.query("SELECT job_id FROM attempts WHERE outcome <> 'returned'")
    assert 1 <= len(troubled) <= 4
    assert {id for id, count in starts(sandbox).items() if count > 1} <= {id for (id,) in troubled}
