"""A transaction belongs to the thread or task that opened it, and `current()` to the job that calls."""

import asyncio
import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context

import pytest

from minutely import Site, UsageError
from process_support import JOBS


@pytest.fixture
def site(make_site):
    site = make_site(jobs=JOBS).site
    with site.transaction() as tx:
        tx.execute("CREATE TABLE notes (body TEXT)")
    return site


def stored(site):
    return sorted(
        row[0] for row in site.query("SELECT unique_key FROM jobs UNION ALL SELECT body FROM notes")
    )


def note(tx, body):
    tx.execute("INSERT INTO notes VALUES (?)", (body,))


class Undo(Exception):
    pass


def test_the_owners_calls_on_the_site_join_and_nobody_elses_do(site):
    with ThreadPoolExecutor() as pool:
        with suppress(Undo), site.transaction():
            site.enqueue("quick", key="the owner's")
            assert stored(site) == ["the owner's"] and pool.submit(stored, site).result() == []
            other = pool.submit(site.enqueue, "quick", key="another's")
            raise Undo
        other.result()
    assert stored(site) == ["another's"]


def test_another_task_is_refused_at_once_on_sqlite_and_kept_on_postgresql(site):
    async def enqueue():
        return site.enqueue("quick", key="sync")

    async def main():
        with suppress(Undo), site.transaction():
            await site.aenqueue("quick", key="the owner's")
            later = asyncio.create_task(site.aenqueue("quick", key="async"))
            (answer,) = await asyncio.gather(enqueue(), return_exceptions=True)
            raise Undo
        await later
        return answer

    answer = asyncio.run(main())
    if site.shared:
        assert isinstance(answer, int) and stored(site) == ["async", "sync"]
    else:
        assert isinstance(answer, UsageError) and "aenqueue" in str(answer) and stored(site) == ["async"]


def test_a_transaction_can_be_opened_used_and_ended_in_three_threads(site):
    """As FastAPI does with a dependency. The thread that opened it serves another request meanwhile."""
    block = site.transaction()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        tx = first.submit(Context().run, block.__enter__).result()
        second.submit(tx.enqueue, "quick", key="undone").result()
        assert first.submit(Context().run, stored, site).result() == []
        other = first.submit(Context().run, site.enqueue, "quick", key="kept")
        second.submit(block.__exit__, Undo, Undo(), None).result()
        other.result()
    assert stored(site) == ["kept"]
    with pytest.raises(UsageError, match="has ended"):
        note(tx, "late")


@pytest.mark.parametrize("seed", range(4))
def test_threads_and_tasks_on_a_new_site_keep_exactly_what_they_committed(site, seed):
    shared, kept, start = Site(site.root), [], threading.Barrier(6)

    async def step(dice, name):
        """One of the things that an app does. It notes what must be stored once it knows."""
        if dice.random() < 0.3:
            await shared.aenqueue("quick", key=name)
            return kept.append(name)
        with suppress(Undo), shared.transaction() as tx:
            written = [f"{name} note", f"{name} job"]
            note(tx, written[0])
            await asyncio.sleep(dice.choice([0, 0.001]))
            shared.enqueue("quick", key=written[1])
            with suppress(Undo), shared.transaction() as inner:
                note(inner, f"{name} inner")
                await asyncio.sleep(0)
                if dice.random() < 0.5:
                    raise Undo
                written.append(f"{name} inner")
            if dice.random() < 0.4:
                raise Undo
            kept.extend(written)

    async def task(name):
        dice = random.Random(f"{seed} {name}")
        for number in range(6):
            try:
                await step(dice, f"{name}.{number}")
            except UsageError as error:
                assert "aenqueue" in str(error) and not shared.shared
                await asyncio.sleep(0.001)

    async def thread(number):
        start.wait()
        await asyncio.gather(*(task(f"{number}.{each}") for each in range(1 + number % 3)))

    with shared, ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: asyncio.run(thread(number)), range(6)))
    assert len(kept) > 20 and stored(site) == sorted(kept)


THREADED = """
    import threading
    from concurrent.futures import ThreadPoolExecutor
    from minutely import UsageError, current, job

    pool, go, refusals, left = ThreadPoolExecutor(1), threading.Event(), [], []

    def write(running, body):
        with running().transaction() as tx:
            tx.execute("INSERT INTO notes VALUES (?)", (body,))

    def late(running):
        go.wait()
        try:
            write(running, "leftover")
        except UsageError as error:
            refusals.append(str(error))

    @job
    def first():
        kept = current()
        left.extend(threading.Thread(target=late, args=(way,)) for way in (current, lambda: kept))
        for thread in left:
            thread.start()
        return pool.submit(lambda: current().name).result()

    @job
    def second():
        go.set()
        own = threading.Thread(target=write, args=(current, "second"))
        for thread in left:
            thread.join()
        own.start()
        own.join()
        return [pool.submit(lambda: current().name).result(), *refusals]
"""


def test_a_thread_sees_the_job_that_started_it_and_only_while_it_runs(make_site):
    box = make_site("[workers]\nmax = 1", {"threaded": THREADED})
    with box.site.transaction() as tx:
        tx.execute("CREATE TABLE notes (body TEXT)")
    first, second = box.site.enqueue("first"), box.site.enqueue("second")
    assert box.command("--wait").returncode == 0
    name, *refusals = box.result(second)
    assert (box.result(first), name) == ("first", "second")
    assert len(refusals) == 2 and all("Job 1 (first) has ended" in each for each in refusals)
    assert [row[0] for row in box.site.query("SELECT body FROM notes")] == ["second"]


FORKER = """
import os, sys, threading
from minutely import MinutelyError, Site

site, stop = Site(sys.argv[1]), threading.Event()
site.query("SELECT 1")  # A fork while another thread imports can hang any Python program.

def child(key):
    if os.fork() == 0:
        try:
            site.enqueue("quick", key=key)
        except MinutelyError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

def write():
    while not stop.is_set():
        with site.transaction() as tx:
            tx.query("SELECT 1")

thread = threading.Thread(target=write)
thread.start()
for number in range(5):
    child(str(number))
stop.set()
thread.join()
with site.transaction():
    child("inside")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_fork_waits_for_another_threads_transaction_and_cannot_use_its_own(site):
    done = subprocess.run(
        [sys.executable, "-c", FORKER, site.root], capture_output=True, text=True, check=True
    )
    assert done.stdout.count("forked inside a transaction") == 1 and stored(site) == list("01234")


@pytest.mark.sqlite_only
def test_without_wal_a_stream_holds_up_no_writer(site):
    site.close()
    site.plan.local = False
    with site.transaction() as tx:
        tx.execute_many("INSERT INTO notes VALUES (?)", [("b",), ("c",), ("a",)])
    seen = []
    for row in site.stream("SELECT body FROM notes WHERE body <> ? ORDER BY body", ("c",)):
        seen.append(row["body"])
        site.enqueue("quick")
    assert seen == ["a", "b"] and site.query_one("PRAGMA journal_mode")[0] == "delete"
