"""Enqueueing through a job's function: which site it goes to, its handle, and what mypy makes of it."""

import asyncio
import inspect
import os
import pickle
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from minutely import JobFailed, Site, UsageError
from minutely.queue import watching
from minutely.site import loading
from minutely.testing import Sandbox
from support import CHECKOUT, wait_until

SOURCE = """
    import time
    from datetime import date, timedelta
    from pathlib import Path
    from minutely import Fail, job

    @job
    def next_day(day: date, days: int = 1) -> date:
        return day + timedelta(days)

    @job
    async def double(n: int) -> int:
        return 2 * n

    @job(alert=False)
    def picky() -> str:
        if not Path("mended").exists():
            raise Fail("not yet")
        return "ok"

    @job
    def parent() -> int:
        return double.enqueue(1).id

    @job
    def endless() -> None:
        time.sleep(600)
"""
DAY = date(2027, 1, 4)


def imported(box):
    """The site's job module, as its app would import it."""
    loading.import_all(box.site.plan)
    return sys.modules["jobs.typed"]


@pytest.fixture
def box(make_site):
    return make_site(jobs={"typed": SOURCE}, now=None)


@pytest.fixture
def typed(box):
    return imported(box)


def test_a_job_is_still_its_function(typed):
    assert typed.next_day(DAY) == date(2027, 1, 5)
    assert inspect.iscoroutinefunction(typed.double) and not inspect.iscoroutinefunction(typed.next_day)
    assert list(inspect.signature(typed.next_day).parameters) == ["day", "days"]
    assert pickle.loads(pickle.dumps(typed.next_day)) is typed.next_day


def test_a_handle_gives_the_typed_result(box, typed):
    handle = typed.next_day.enqueue(DAY, days=2)
    assert (handle.state, handle.error) == ("waiting", None)
    with pytest.raises(TimeoutError, match="still waiting"):
        handle.wait("0.01s")
    box.drain()
    assert handle.wait(0) == box.site.job(handle.id).wait() == box.result(handle) == date(2027, 1, 6)
    assert box.site.job(handle.id) == handle and box.site.job(99) is None
    assert not handle.cancel() and not handle.retry()


def test_using_adds_options_to_a_copy(box, typed):
    later = typed.double.using(delay="2h").using(key="k")
    assert later.enqueue(1) == later.enqueue(2) != typed.double.enqueue(3)
    box.drain()
    assert [(job["args"], job["state"]) for job in box.jobs()] == [
        ('{"n":2}', "waiting"),
        ('{"n":3}', "done"),
    ]


def test_a_routine_failure_is_kept_leaves_the_site_healthy_and_can_be_retried(box, typed, tick):
    handle = typed.picky.enqueue()
    box.drain()
    with pytest.raises(JobFailed, match="failed: not yet") as failure:
        handle.wait(0)
    assert (failure.value.id, failure.value.state, handle.error) == (handle.id, "failed", "not yet")
    assert "not yet" in tick(box, "jobs", "--state", "failed")[1]
    assert tick(box, "status")[0] == 0 and tick(box)[1:] == ("", "")
    (box.root / "mended").touch()
    assert handle.retry()
    box.drain()
    assert handle.wait(0) == "ok"


def test_waits_are_woken_by_a_worker_and_by_a_cancel(box, typed, monkeypatch):
    monkeypatch.setattr(watching, "LONGEST_SLEEP", 600)
    first, second = typed.double.enqueue(4), typed.double.using(delay="1h").enqueue(5)
    with ThreadPoolExecutor() as pool:
        done, cancelled = pool.submit(first.wait, 60), pool.submit(second.wait, 60)
        wait_until(lambda: len(list(box.site.state.glob("watchers/*"))) == 2)
        box.site.wake()
        assert done.result(40) == 8
        assert second.cancel()
        with pytest.raises(JobFailed, match="was cancelled"):
            cancelled.result(40)
    assert not list(box.site.state.glob("watchers/*"))

    running = typed.endless.using(wake=True).enqueue()
    wait_until(lambda: running.state == "running")
    assert running.cancel()
    with pytest.raises(JobFailed, match="was cancelled"):
        running.wait(40)


def test_many_handles_are_awaited_at_once_and_one_may_give_up(box, typed):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(await typed.double.using(delay="1h").aenqueue(0), 0.01)
        handles = await asyncio.gather(*(typed.double.aenqueue(n) for n in range(60)))
        box.site.wake()
        return await asyncio.wait_for(asyncio.gather(*handles), 40)

    assert asyncio.run(main()) == list(range(0, 120, 2))
    wait_until(lambda: not list(box.site.state.glob("watchers/*")))


def test_it_joins_the_callers_transaction_on_the_same_folder(box, typed):
    async def main():
        with pytest.raises(KeyError), Site(box.root) as own, own.transaction():
            await typed.double.aenqueue(1)
            handle = typed.double.enqueue(2)
            assert handle.state == "waiting"
            with pytest.raises(UsageError, match="inside a transaction"):
                handle.wait()
            raise KeyError

    asyncio.run(main())
    assert box.jobs() == []


def test_which_site_is_used(box, typed, make_site, monkeypatch):
    other = make_site(jobs={"typed": SOURCE}, now=None)
    monkeypatch.setenv("TICK_SITE", str(other.root))
    typed.double.enqueue(1)
    typed.parent.using(site=box.root).enqueue()
    box.drain()
    assert [[job["name"] for job in each.jobs()] for each in (box, other)] == [
        ["parent", "double"],
        ["double"],
    ]


def test_a_sandbox_catches_whatever_the_app_sends(box, typed, tmp_path):
    real = box.site
    with Sandbox(tmp_path / "test", jobs={"typed": SOURCE}) as sandbox:
        typed.double.using(wake=True).enqueue(1)
        typed.double.using(site=real).enqueue(2)
        id = real.enqueue("double", {"n": 3}, wake=True)
        real.enqueue_many("double", [{"n": 4}])
        asyncio.run(real.aenqueue("double", {"n": 5}))
        with real.transaction() as tx:
            tx.send_mail("Hello", "text", to="a@example.com")
        with pytest.raises(KeyError), real.transaction() as tx:
            tx.enqueue("double", {"n": 6})
            typed.double.enqueue(7)
            raise KeyError
        assert not list(sandbox.site.state.glob("slots/*"))
        sandbox.drain()
        assert [job["result"] for job in sandbox.jobs("double")] == ["2", "4", "6", "8", "10"]
        assert real.job(id).wait() == 6
        assert [mail["Subject"] for mail in sandbox.mails()] == ["Hello"]
    assert box.jobs() == []
    real.enqueue("double", {"n": 8})
    assert len(box.jobs()) == 1


def test_a_sandbox_like_an_earlier_one_needs_no_survey_unless_outside_code_has_changed(tmp_path):
    app, surveys = tmp_path / "app", tmp_path / "surveys"
    (app / "jobs").mkdir(parents=True)
    (app / "jobs" / "counted.py").write_text(f"import outside_jobs\nopen({str(surveys)!r}, 'a').write('x')")
    seen = []
    for number, name in enumerate(["first", None, "second_job"]):
        if name:
            (app / "outside_jobs.py").write_text(f"from minutely import job\n@job\ndef {name}(): pass")
        with Sandbox(tmp_path / f"box{number}", jobs=app / "jobs") as sandbox:
            assert not sandbox.site.refresh()
            seen.append((len(surveys.read_text()), "second_job" in sandbox.site.plan.jobs))
    assert seen == [(1, False), (1, False), (2, True)]


def test_mypy_catches_a_wrong_type_a_wrong_name_and_a_misused_result(tmp_path):
    program = textwrap.dedent(SOURCE) + textwrap.dedent("""
        async def main() -> None:
            day: date = next_day.using(delay="2h", key="k", once=True).enqueue(date.min, days=2).wait("5s")
            n: int = await (await double.aenqueue(1)) + double.enqueue(1).wait() + await double(1)
            next_day.enqueue("2027-01-04")  # arg-type
            next_day.enqueue(day, dayz=n)  # call-arg
            next_day.using(dealy="2h")  # call-arg
            next_dya.enqueue(day)  # name-defined
            next_day.enqueue(day).wait().upper()  # attr-defined
            (await double.enqueue(1)).upper()  # attr-defined
            await double.aenqueue("1")  # call-overload
    """)
    (tmp_path / "app.py").write_text(program)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--strict",
        "--follow-imports=silent",
        "app.py",
    ]
    env = os.environ | {
        "MYPYPATH": str(CHECKOUT / "supervisor"),
        "MYPY_CACHE_DIR": str(CHECKOUT / ".mypy_cache" / "app"),
    }
    said = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    lines = enumerate(program.splitlines(), 1)
    expected = [(str(number), line.partition("# ")[2]) for number, line in lines if "# " in line]
    assert re.findall(r"(?m)^app.py:(\d+): error: .*\[([\w-]+)\]$", said) == expected, said
