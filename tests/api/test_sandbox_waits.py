"""Waits and handles that must not hang or name the wrong job."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from minutely import Job, UsageError
from minutely.api import stalls
from minutely.queue import watching
from minutely.site.declarations import DECLARED
from minutely.testing import Sandbox

JOBS = """
import asyncio
from minutely import Fail, Snooze, current, job

@job
async def double(n: int) -> int:
    return 2 * n

@job(attempts=1)
def parent():
    return double.enqueue(1).wait()

@job
async def grouped(errors: list[str]):
    async def fail(name):
        raise {"fail": Fail("no"), "snooze": Snooze("1h"), "other": KeyError()}[name]

    async with asyncio.TaskGroup() as group:
        for name in errors:
            group.create_task(fail(name))
"""


@pytest.fixture
def sandbox(make_site, monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE", 0.05)
    monkeypatch.setattr(watching, "LONGEST_SLEEP", 0.02)
    return make_site(jobs={"waits": JOBS})


def enqueue(sandbox, name, args=None, **options):
    return sandbox.site.job(sandbox.site.enqueue(name, args, **options))


def test_a_wait_that_nothing_will_end_says_what_to_do(sandbox):
    handle = enqueue(sandbox, "double", {"n": 1})

    async def view():
        return await handle

    with pytest.raises(UsageError, match=r"Call sandbox\.drain"):
        handle.wait()
    with pytest.raises(UsageError, match=r"Call sandbox\.drain"):
        asyncio.run(view())
    with pytest.raises(TimeoutError, match=r"Call sandbox\.drain"):
        handle.wait(0.1)
    with pytest.raises(UsageError, match=r"sandbox\.advance"):
        enqueue(sandbox, "double", {"n": 1}, delay="1h").wait()
    parent = enqueue(sandbox, "parent")
    sandbox.drain()
    assert handle.wait() == 2
    assert "wake=True" in parent.error


def test_an_async_test_can_drain(sandbox):
    async def test():
        handle = enqueue(sandbox, "double", {"n": 4})
        sandbox.drain()
        return handle.state, handle.error, await handle

    assert asyncio.run(test()) == ("done", None, 8)


def test_a_task_group_passes_on_fail_and_snooze(sandbox):
    for errors in (["snooze"], ["snooze", "fail"], ["fail", "other"]):
        enqueue(sandbox, "grouped", {"errors": errors})
    sandbox.drain()
    rows = sandbox.site.query(
        "SELECT state, outcome FROM jobs JOIN attempts ON job_id = jobs.id ORDER BY job_id"
    )
    assert [tuple(row) for row in rows] == [
        ("waiting", "snoozed"),
        ("failed", "raised"),
        ("waiting", "raised"),
    ]


def test_an_id_may_come_from_a_url(sandbox):
    handle = enqueue(sandbox, "double", {"n": 1})
    assert sandbox.site.job(str(handle.id)) == handle
    assert [sandbox.site.job(text) for text in ("", "x", "-1", "9" * 5000)] == [None] * 4


def test_the_handle_of_a_rolled_back_enqueue_never_names_the_next_job(sandbox):
    enqueue(sandbox, "double", {"n": 0})
    sandbox.drain()
    double = Job(DECLARED["jobs.waits", "double"]).using(site=sandbox.site)
    with sandbox.site.transaction():
        kept = double.enqueue(1)
        with suppress(KeyError), sandbox.site.transaction():
            in_savepoint = double.enqueue(2)
            raise KeyError
    with suppress(KeyError), sandbox.site.transaction():
        undone = double.enqueue(3)
        raise KeyError
    later = double.enqueue(4)
    for handle in (in_savepoint, undone):
        for act in (handle.cancel, handle.retry, handle.wait):
            with pytest.raises(UsageError, match="rolled back"):
                act()
    assert (kept.state, later.state) == ("waiting", "waiting")


WOKEN = """
import os
from minutely import current, job

@job(backoff=0.1)
def where(fail_first=False):
    assert not (fail_first and current().attempt == 1)
    return os.getpid()

@job(attempts=1)
def asks():
    site = current().site
    return [where.using(wake=True).enqueue().wait(), site.job(site.enqueue("where", wake=True)).wait()]

@job(attempts=1)
async def awaits():
    return await where.using(wake=True).enqueue()
"""


def test_a_job_that_the_app_wakes_and_waits_for_runs_in_the_tests_process(make_site, tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "LONGEST_SLEEP", 0.02)
    real, here, folder = make_site(jobs={"woken": WOKEN}).site, os.getpid(), os.getcwd()
    with Sandbox(tmp_path / "test", jobs={"woken": WOKEN}, now=None) as box:
        assert real.job(real.enqueue("where", {"fail_first": True}, wake=True)).wait() == here
        where = Job(DECLARED["jobs.woken", "where"]).using(wake=True)

        async def view():
            return await (await where.aenqueue())

        assert asyncio.run(view()) == where.enqueue().wait("30s") == here
        with ThreadPoolExecutor(4) as requests:
            assert set(requests.map(lambda _: where.enqueue().wait(), range(8))) == {here}
        parents = [box.site.enqueue("asks")]
        box.drain()
        parents.append(box.site.enqueue("awaits"))
        box.drain()
        assert list(map(box.result, parents)) == [[here, here], here]
        assert not list(box.site.state.glob("slots/*.json")) and os.getcwd() == folder
