"""Jobs that share a worker, by `per_worker`, each keep what they would have alone."""

import pytest

from process_support import kill, lines, open_gate, outcomes, reaches, sabotage, started

CONFIG = "[workers]\nmax = 1\ngrace = '1s'\n[queues.default]\nper_worker = 4\n"
SOURCE = """
    import asyncio, os, subprocess, sys, threading, time
    from pathlib import Path
    from minutely import around, current, job

    def note(name, text):
        with open(name, "a") as file:
            print(text, file=file)

    def is_open(gate):
        met = Path(f"{gate}.started").read_text().count("\\n")
        return Path(f"{gate}.open").exists() or (gate == "meet" and met >= 4)

    @around
    def told(job):
        print("around", job.id)
        yield

    @job(attempts=1)
    def plain(gate):
        note(f"{gate}.started", os.getpid())
        try:
            while not is_open(gate):
                time.sleep(0.01)
        finally:
            print("plain", current().id, file=sys.stderr)
        return write()

    @job(attempts=1)
    async def waits(gate):
        note(f"{gate}.started", os.getpid())
        try:
            while not is_open(gate):
                await asyncio.sleep(0.01)
        finally:
            print("async", current().id)
        return write()

    def write():
        with current().transaction() as tx:
            tx.enqueue("later", delay="1h")
        return current().id

    @job
    def later(): pass

    @job
    def parent():
        subprocess.run([sys.executable, "-c", "print('child')"])

    @job(timeout="1s", attempts=1)
    def stuck():
        print("stuck")
        threading.Event().wait()

    @job(timeout="1s", attempts=1)
    async def dozes():
        await asyncio.Future()

    @job(attempts=1)
    def crashes():
        while not Path("gate.started").exists():
            time.sleep(0.01)
        Path("gate.open").touch() if Path("crashed").exists() else Path("crashed").touch()
        os._exit(3)

    @job(timeout="2s", attempts=1)
    async def blocks():
        await asyncio.sleep(0)
        time.sleep(300)

    @job(timeout="1s", attempts=1)
    async def brief():
        await asyncio.sleep(0.1)

    @job(attempts=1)
    async def writes(nap):
        with current().transaction():
            await asyncio.sleep(nap)

    @job
    def moves():
        os.chdir("/")

    @job
    def where():
        return os.getcwd()
"""


@pytest.fixture
def sandbox(make_site):
    return make_site(CONFIG, {"work": SOURCE}, now=None)


def output(sandbox, id):
    return sandbox.site.query_one("SELECT output FROM attempts WHERE job_id = ? ORDER BY claim", (id,))[0]


def test_jobs_run_at_once_each_with_its_own_output_result_and_transaction(sandbox):
    names = ["plain", "waits"] * 3
    ids = [sandbox.site.enqueue(name, {"gate": "meet"}) for name in names]
    parent = sandbox.site.enqueue("parent")
    assert sandbox.command("--wait").returncode == 0
    assert len(set(lines(sandbox.root / "meet.started"))) == 1
    assert [sandbox.result(id) for id in ids] == ids and len(sandbox.jobs(state="waiting")) == 6
    for id, word in zip(ids, ["plain", "async"] * 3, strict=True):
        assert output(sandbox, id) == f"around {id}\n{word} {id}\n"
    assert output(sandbox, parent) == f"around {parent}\nchild\n"


@pytest.mark.parametrize("name", ["plain", "waits"])
def test_a_worker_with_room_takes_more_and_a_cancel_ends_only_its_own_job(sandbox, name):
    ids = [sandbox.site.enqueue(name, {"gate": "gate"}, wake=True)]
    started(sandbox)
    ids += sandbox.site.enqueue_many(name, [{"gate": "gate"}] * 4)
    started(sandbox, count=4)
    assert len(sandbox.jobs(state="waiting")) == 1
    assert f"around {ids[1]}" in sandbox.command("logs", ids[1]).stdout
    sandbox.site.job(ids[0]).cancel()
    reaches(sandbox, ids[0], "cancelled")
    assert f" {ids[0]}\nIt was ended here" in output(sandbox, ids[0])
    open_gate(sandbox)
    for id in ids[1:]:
        reaches(sandbox, id, "done")
        assert outcomes(sandbox, id) == ["returned"]


@pytest.mark.parametrize(("name", "others"), [("stuck", ["stopped", "returned"]), ("dozes", ["returned"])])
def test_a_timeout_costs_only_the_culprit_an_attempt(sandbox, name, others):
    ids = [sandbox.site.enqueue(each, {"gate": "gate"}) for each in ("plain", "waits")]
    culprit = sandbox.site.enqueue(name, wake=True)
    reaches(sandbox, culprit, "failed")
    open_gate(sandbox)
    for id in ids:
        assert reaches(sandbox, id, "done")["attempts"] == 1 and outcomes(sandbox, id) == others
    assert outcomes(sandbox, culprit) == ["timed out"]
    assert ("stuck" if name == "stuck" else "await asyncio.Future()") in output(sandbox, culprit)
    assert sandbox.site.query_one("SELECT job_id FROM events WHERE kind = 'process timed out'")[0] == culprit


def test_after_a_crash_each_is_run_alone_to_find_the_one_at_fault(sandbox):
    culprit, other = sandbox.site.enqueue("crashes"), sandbox.site.enqueue("plain", {"gate": "gate"})
    sandbox.command("--wait")
    assert outcomes(sandbox, culprit) == ["interrupted", "killed"]
    assert outcomes(sandbox, other) == ["interrupted", "returned"]


def test_a_kill_and_a_stop_cost_no_attempt(sandbox):
    ids = [sandbox.site.enqueue(name, {"gate": "gate"}) for name in ("plain", "waits")]
    sandbox.site.wake()
    started(sandbox, count=2)
    assert sandbox.command("restart").returncode == 0
    sandbox.site.wake()
    kill(started(sandbox, count=4))
    open_gate(sandbox)
    for id in ids:
        reaches(sandbox, id, "done")
        assert outcomes(sandbox, id) == ["stopped", "interrupted", "returned"]


def test_a_job_that_blocks_the_loop_costs_its_neighbour_no_attempt(sandbox):
    other, culprit = sandbox.site.enqueue("brief"), sandbox.site.enqueue("blocks")
    sandbox.command("--wait")
    assert (outcomes(sandbox, other), outcomes(sandbox, culprit)[-1]) == (
        ["interrupted", "returned"],
        "timed out",
    )


def test_a_neighbours_transaction_or_folder_does_no_harm(sandbox):
    ids = sandbox.site.enqueue_many("writes", [{"nap": 0.1}, {"nap": 0}])
    sandbox.command("--wait")
    assert [reaches(sandbox, id, "done")["attempts"] for id in ids] == [1, 1]
    gate = str(sandbox.root / "gate")
    sandbox.site.enqueue("plain", {"gate": gate})
    reaches(sandbox, sandbox.site.enqueue("moves", wake=True), "done")
    later = sandbox.site.enqueue("where")
    open_gate(sandbox)
    reaches(sandbox, later, "done")
    assert sandbox.result(later) == str(sandbox.root)


def test_a_refused_thread_is_the_hosts_fault(sandbox, monkeypatch, tmp_path):
    refusal = """import threading
start = threading.Thread.start
def refuse(self):
    if sum(each.name == self.name == "minutely-job" for each in threading.enumerate()) == 1:
        raise RuntimeError("can't start new thread")
    start(self)
threading.Thread.start = refuse"""
    sabotage(monkeypatch, tmp_path / "host", refusal)
    ids = sandbox.site.enqueue_many("where", [{}] * 4)
    sandbox.command("--wait")
    assert [outcomes(sandbox, id)[0] for id in ids] == ["returned"] * 3 + ["postponed"]
    assert sandbox.jobs()[-1]["error"] in (None, "The host refuses to start a thread.")
