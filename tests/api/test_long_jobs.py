"""Progress and checkpoints."""

import json

import pytest

from minutely import Progress
from process_support import JOBS, kill, open_gate, outcomes, reaches, started
from support import wait_until

LONG = {
    "long": """
        import os
        from contextlib import nullcontext, suppress
        from decimal import Decimal
        from jobs.work import hold
        from minutely import current, job

        @job
        def reports(in_transaction):
            me = current()
            with me.transaction() if in_transaction else nullcontext():
                for row in range(4001):
                    me.progress(row, of=10_000, note="<b>resizing")
                hold("gate")
            me.progress(Decimal(10_000), of=10_000)

        @job(attempts=1)
        def imports(final):
            me = current()
            for chunk in range(me.saved or 0, 4):
                with me.transaction() if final else me.site.transaction() as tx:
                    tx.execute("INSERT INTO chunks VALUES (?)", (chunk,))
                    tx.checkpoint(chunk + 1)
                    if chunk in (1, 2) and not os.path.exists(f"died-{chunk}"):
                        open(f"died-{chunk}", "w").close()
                        os.kill(os.getpid(), 9)

        @job(attempts=1, timeout="1s")
        def slow():
            if not current().saved:
                current().checkpoint({"row": 5})
                hold("never")
            return current().saved

        @job(attempts=1)
        def ignores_saved():
            for row in (1, 2):
                current().checkpoint(row)
            os.kill(os.getpid(), 9)

        @job(attempts=2, backoff=0)
        def raises():
            current().checkpoint((current().saved or 0) + 1)
            raise ValueError

        @job(attempts=2, backoff=0)
        def rolls_back():
            me = current()
            with me.transaction() as tx:
                tx.checkpoint("kept")
            with me.transaction(), suppress(KeyError), me.site.transaction() as tx:
                tx.checkpoint("undone")
                raise KeyError
            me.checkpoint(me.saved + " too")
            raise ValueError

        @job(attempts=1)
        def misuses(how):
            eval(how, {"me": current()})
    """
}


@pytest.mark.parametrize("in_transaction", [False, True])
def test_progress_is_seen_while_the_job_runs_and_afterwards(make_site, in_transaction):
    box = make_site(jobs=JOBS | LONG, now=None)
    handle = box.site.job(box.site.enqueue("reports", {"in_transaction": in_transaction}))
    assert handle.progress is None
    box.site.wake()
    started(box)
    assert handle.progress == Progress(4000, 10_000, "<b>resizing")
    if box.site.shared:  # This is all that another host can see.
        wait_until(lambda: box.site.query("SELECT 1 FROM job_progress WHERE progress LIKE '%4000,%'"))
    if not in_transaction:
        page = box.root / "page.html"
        for command in (["jobs"], ["show", 1], ["status", "--html", page]):
            assert "4,000 of 10,000, <b>resizing" in box.command(*command).stdout
        assert "4,000 of 10,000" in page.read_text()
        assert "resizing" not in page.read_text()
        assert json.loads(box.command("jobs", "--json").stdout)[0]["progress"]["done"] == 4000
    open_gate(box)
    handle.wait(40)
    wait_until(lambda: not any((box.site.state / "progress").iterdir()))
    assert handle.progress == Progress(10_000, 10_000)


def test_the_progress_of_a_killed_attempt_is_kept(make_site):
    box = make_site(jobs=JOBS | LONG, now=None)
    handle = box.site.job(box.site.enqueue("reports", {"in_transaction": False}, wake=True))
    worker = started(box)
    box.command("pause", "default")
    kill(worker)
    reaches(box, handle.id, "waiting")
    assert handle.progress.done == 4000


@pytest.mark.parametrize("final", [False, True])
def test_each_chunk_is_written_once_and_a_kill_after_progress_uses_no_attempt(make_site, final):
    box = make_site(jobs=JOBS | LONG, now=None)
    with box.site.transaction() as tx:
        tx.execute("CREATE TABLE chunks (n INTEGER)")
    box.site.job(box.site.enqueue("imports", {"final": final}, wake=True)).wait(40)
    assert [n for (n,) in box.site.query("SELECT n FROM chunks ORDER BY n")] == [0, 1, 2, 3]
    assert (outcomes(box, 1)[-2:], box.jobs()[0]["attempts"]) == (["killed", "returned"], 1)


def test_only_a_checkpoint_that_moved_excuses_and_only_a_kill_or_a_timeout(make_site):
    box = make_site(jobs=JOBS | LONG, now=None)
    slow, stuck, raises = (box.site.enqueue(name) for name in ("slow", "ignores_saved", "raises"))
    box.command("--wait")
    assert box.result(slow) == {"row": 5}
    assert (box.site.job(stuck).state, outcomes(box, stuck)) == ("failed", ["killed"] * 2)
    assert (box.site.job(raises).state, outcomes(box, raises)) == ("failed", ["raised"] * 2)
    box.site.job(raises).retry()
    box.drain()
    assert box.jobs("raises")[0]["checkpoint"] == "4"


def test_a_transaction_whose_checkpoint_was_undone_is_the_final_one(make_site):
    box = make_site(jobs=JOBS | LONG)
    box.site.enqueue("rolls_back")
    box.drain()
    [job] = box.jobs()
    assert (job["state"], job["attempts"], job["checkpoint"]) == ("done", 1, '"kept too"')


def test_what_cannot_be_kept_is_refused_in_words(make_site):
    box = make_site(jobs=JOBS | LONG)
    causes = {
        "me.checkpoint({1: 2})": "is not JSON",
        "me.checkpoint(float('nan'))": "is not JSON",
        "me.checkpoint('x' * 2**21)": "past the limit",
        "me.progress('40')": "counted in numbers",
        "me.progress(1, of=float('nan'))": "counted in numbers",
    }
    box.site.enqueue_many("misuses", [{"how": how} for how in causes])
    box.drain()
    assert all(cause in job["error"] for job, cause in zip(box.jobs(), causes.values(), strict=True))
    with pytest.raises(ValueError, match="only inside a running job"), box.site.transaction() as tx:
        tx.checkpoint(1)
