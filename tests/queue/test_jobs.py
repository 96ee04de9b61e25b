import json
from datetime import UTC, datetime

import pytest

from minutely import UsageError, current
from minutely.api.site import SANDBOXES
from process_support import outcomes, python

JOBS = {
    "things": """
        import asyncio, os, sys
        from minutely import Fail, Snooze, current, job

        @job
        def add(a, b=1):
            return a + b

        @job(attempts=4, backoff="100s")
        def broken():
            raise KeyError("no such user")

        @job
        def hopeless():
            raise Fail("the account is closed")

        @job(attempts=1)
        def sleepy():
            raise Snooze("5m", "not yet")

        @job
        async def later(word):
            await asyncio.sleep(0)
            return [word, current().id, current().attempt, current().due, current().period]

        @job
        def returns(what):
            return {"object": object(), "large": "x" * 2**20}[what]

        @job(attempts=1)
        def exits(code):
            sys.exit(code)

        @job(attempts=1)
        def leaks():
            key = os.environ["API_KEY"]
            raise ValueError(f"bad key {key} for https://me:hunter2@example.com \\0 \\ud800")

        @job
        def writes(then):
            with current().transaction() as tx:
                tx.execute("INSERT INTO ledger (job_id) VALUES (?)", (current().id,))
                tx.enqueue("add", {"a": 1})
                if then == "raise inside":
                    raise ValueError("inside")
            if then == "raise after":
                raise ValueError("after")
            if then == "again":
                with current().transaction():
                    pass
            return "written"

        @job(queue="slow", priority=5, concurrency_key="account:{account}")
        def placed(account):
            pass
    """
}


@pytest.fixture
def sandbox(make_site):
    return make_site(jobs=JOBS, env={"API_KEY": "s3cret-value"})


def test_a_job_runs_with_its_args_and_stores_its_result(sandbox):
    id = sandbox.site.enqueue("add", {"a": 2, "b": 3})
    sandbox.drain()
    (job,) = sandbox.jobs()
    assert (job["state"], job["attempts"], job["error"], sandbox.result(id)) == ("done", 1, None, 5)
    assert outcomes(sandbox, id) == ["returned"]


def test_an_async_job_is_awaited(sandbox):
    id = sandbox.site.enqueue("later", {"word": "hé"})
    sandbox.drain()
    assert sandbox.result(id) == ["hé", id, 1, None, None]


@pytest.mark.parametrize(
    "when", [{"delay": "2h"}, {"at": "2027-01-04T02:00"}, {"at": "2027-01-04T03:00+01:00"}]
)
def test_a_delayed_job_waits_for_its_time(sandbox, when):
    sandbox.site.enqueue("add", {"a": 1}, **when)
    sandbox.advance("1h59m59s")
    sandbox.drain()
    assert sandbox.jobs()[0]["state"] == "waiting"
    sandbox.advance("1s")
    sandbox.drain()
    assert sandbox.jobs()[0]["state"] == "done"


def test_retries_back_off_and_end_in_failure_with_the_traceback(sandbox):
    id = sandbox.site.enqueue("broken")
    for expected in (100, 200, 400):
        sandbox.drain()
        delay = sandbox.jobs()[0]["run_at"] - sandbox.site.time()
        assert 0.75 * expected <= delay <= 1.25 * expected
        sandbox.advance(delay + 1)
    sandbox.drain()
    (job,) = sandbox.jobs()
    assert (job["state"], job["attempts"]) == ("failed", 4)
    assert job["error"].startswith("KeyError: 'no such user'")
    assert 'things.py", line' in job["error"]
    assert outcomes(sandbox, id) == ["raised"] * 4


def test_fail_is_not_retried_until_the_user_says_so(sandbox):
    id = sandbox.site.enqueue("hopeless")
    sandbox.drain()
    assert [(job["state"], job["error"]) for job in sandbox.jobs()] == [("failed", "the account is closed")]
    assert sandbox.command("retry", id).returncode == 0
    sandbox.drain()
    assert outcomes(sandbox, id) == ["raised", "raised"]


def test_snoozing_costs_no_attempt_and_bounded_history(sandbox):
    id = sandbox.site.enqueue("sleepy")
    for _ in range(3):
        sandbox.drain()
        assert sandbox.jobs()[0]["run_at"] > sandbox.site.time()
        sandbox.advance("5m")
    assert [(job["state"], job["attempts"]) for job in sandbox.jobs()] == [("waiting", 0)]
    assert outcomes(sandbox, id) == ["snoozed"]


@pytest.mark.parametrize(("what", "cause"), [("object", "not JSON"), ("large", "limit of 1 MiB")])
def test_a_result_that_cannot_be_stored_fails_the_job_without_running_it_again(sandbox, what, cause):
    sandbox.site.enqueue("returns", {"what": what})
    sandbox.drain()
    (job,) = sandbox.jobs()
    assert (job["state"], job["attempts"]) == ("failed", 1)
    assert cause in job["error"]


def test_sys_exit_ends_the_job_and_not_the_worker(sandbox):
    sandbox.site.enqueue_many("exits", [{"code": 3}, {"code": 0}])
    sandbox.drain()
    assert [job["state"] for job in sandbox.jobs()] == ["failed", "done"]


def test_secrets_are_blotted_out_of_errors(sandbox):
    sandbox.site.enqueue("leaks")
    sandbox.drain()
    assert sandbox.jobs()[0]["error"].startswith("ValueError: bad key *** for https://me:***@example.com")
    assert "s3cret-value" not in sandbox.jobs()[0]["error"]


@pytest.mark.parametrize(
    ("then", "state", "writes"),
    [("return", "done", 1), ("raise inside", "waiting", 0), ("raise after", "done", 1), ("again", "done", 1)],
)
def test_the_final_transaction_commits_once_or_not_at_all(sandbox, then, state, writes):
    with sandbox.site.transaction() as tx:
        tx.execute("CREATE TABLE ledger (job_id BIGINT)")
    sandbox.site.enqueue("writes", {"then": then})
    sandbox.drain()
    (job,) = sandbox.jobs("writes")
    assert job["state"] == state
    assert (job["error"] is None) == (then == "return")
    assert len(sandbox.site.query("SELECT * FROM ledger")) == len(sandbox.jobs("add")) == writes


def test_a_retry_does_not_take_a_key_that_is_in_use(sandbox):
    failed = sandbox.site.enqueue("hopeless", key="k")
    sandbox.drain()
    sandbox.site.enqueue("hopeless", key="k")
    assert sandbox.command("retry", failed).returncode == 1
    assert [job["state"] for job in sandbox.jobs()] == ["failed", "waiting"]


def test_enqueue_many_returns_each_id_and_is_all_or_nothing(sandbox):
    ids = sandbox.site.enqueue_many("add", ({"a": n} for n in range(2000)))
    assert [(job["id"], json.loads(job["args"])["a"]) for job in sandbox.jobs()] == list(
        zip(ids, range(2000), strict=True)
    )
    with pytest.raises(UsageError):
        sandbox.site.enqueue_many("add", [{"a": 1}, {"c": 2}])
    assert len(sandbox.jobs()) == 2000
    assert sandbox.site.enqueue_many("add", []) == []


@pytest.mark.parametrize(
    ("name", "args", "options", "cause"),
    [
        ("ad", {}, {}, "Did you mean 'add'"),
        ("add", {}, {}, "needs the argument 'a'"),
        ("add", {"a": 1, "bb": 2}, {}, "no argument 'bb'"),
        ("add", [1], {}, "must be a JSON object"),
        ("add", {"a": float("nan")}, {}, "not JSON"),
        ("add", {"a": b"bytes"}, {}, "not JSON"),
        ("add", {"a": datetime(2027, 1, 1, tzinfo=UTC)}, {}, "not JSON"),
        ("add", {"a": "x" * 2**20}, {}, "limit of 1 MiB"),
        ("add", {"a": 1}, {"delay": "soon"}, "not a duration"),
        ("add", {"a": 1}, {"delay": "1s", "at": "2027-01-01"}, "not both"),
        ("add", {"a": 1}, {"priority": 10**10}, "whole number"),
        ("add", {"a": 1}, {"queue": ""}, "cannot name a queue"),
        ("add", {"a": 1}, {"key": "k" * 501}, "1 to 500"),
    ],
)
def test_enqueue_refuses_what_cannot_work(shared_sandbox, name, args, options, cause):
    with pytest.raises(UsageError, match=cause):
        shared_sandbox.site.enqueue(name, args, **options)
    assert shared_sandbox.jobs() == []


@pytest.fixture(scope="module")
def shared_sandbox(tmp_path_factory):
    from minutely.testing import Sandbox

    with Sandbox(tmp_path_factory.mktemp("refusals"), jobs=JOBS) as sandbox:
        SANDBOXES.remove(sandbox.site)  # It stays open through tests that have sites of their own.
        yield sandbox


def insert(sandbox, name, args="{}"):
    with sandbox.site.transaction() as tx:
        return tx.insert("INSERT INTO jobs (name, args) VALUES (?, ?)", (name, args))


def test_a_plain_insert_gets_what_its_job_declares(sandbox):
    sandbox.set_clock("2020-01-01T00:00")
    insert(sandbox, "placed", '{"account": 7}')
    sandbox.drain()
    (job,) = sandbox.jobs()
    assert [job[key] for key in ("state", "queue", "priority", "concurrency_key")] == [
        "done",
        "slow",
        5,
        "account:7",
    ]


def test_bad_rows_fail_alone_and_keep_their_payload(sandbox):
    rows = [("os.system", "{}"), ("add", "{not json"), ("add", "[1]"), ("add", '{"z": 1}'), ("placed", "{}")]
    for row in rows:
        insert(sandbox, *row)
    good = insert(sandbox, "add", '{"a": 1}')
    sandbox.drain()
    assert [(job["name"], job["args"], job["attempts"]) for job in sandbox.jobs(state="failed")] == [
        (*row, 1) for row in rows
    ]
    assert sandbox.result(good) == 2


def test_an_unknown_job_runs_on_retry_once_it_exists(sandbox):
    id = insert(sandbox, "newcomer")
    sandbox.drain()
    assert "no job named 'newcomer'" in sandbox.jobs()[0]["error"]
    sandbox.write_job("more", "from minutely import job\n@job\ndef newcomer(): return 'here'")
    assert sandbox.command("retry", "--all").stdout == "Retrying 1 job.\n"
    sandbox.drain()
    assert sandbox.result(id) == "here"


def test_ids_are_never_reused(sandbox):
    first = sandbox.site.enqueue("add", {"a": 1})
    with sandbox.site.transaction() as tx:
        tx.execute("DELETE FROM jobs")
    assert sandbox.site.enqueue("add", {"a": 1}) > first


def test_a_command_gets_its_args_as_json_and_can_ask_for_later(make_site):
    source = (
        "import json, os, sys; args = json.load(sys.stdin); "
        "open('seen', 'a').write(args['text'] + os.environ['TICK_JOB_ID']); sys.exit(args['code'])"
    )
    sandbox = make_site(
        f"[jobs.dump]\ncommand = {python(source)}\nattempts = 1\n[jobs.lost]\ncommand = ['nowhere']"
    )
    for code in (0, 75, 3):
        sandbox.site.enqueue("dump", {"text": "$(touch x); '", "code": code})
    sandbox.site.enqueue("lost")
    sandbox.drain()
    jobs = sandbox.jobs()
    assert [(job["state"], job["attempts"]) for job in jobs] == [
        ("done", 1),
        ("waiting", 0),
        ("failed", 1),
        ("waiting", 1),
    ]
    assert jobs[2]["error"] == "The command exited with status 3."
    assert jobs[3]["error"].startswith("Cannot run")
    assert (sandbox.root / "seen").read_text() == "".join(f"$(touch x); '{id}" for id in (1, 2, 3))


def test_current_outside_a_job_says_so():
    with pytest.raises(UsageError, match="inside a running job"):
        current()


def test_a_transaction_cannot_be_used_after_its_block(sandbox):
    with sandbox.site.transaction() as tx:
        pass
    with pytest.raises(UsageError, match="has ended"):
        tx.enqueue("add", {"a": 1})


@pytest.mark.parametrize("slot", [None, "../elsewhere", "worker-2"])
def test_a_job_that_is_running_in_no_live_slot_is_run(sandbox, slot):
    id = sandbox.site.enqueue("add", {"a": 1})
    with sandbox.site.transaction() as tx:
        tx.execute("UPDATE jobs SET state = 'running', attempts = 1, claim = 1, slot = ?", (slot,))
    sandbox.drain()
    assert (sandbox.result(id), sandbox.jobs()[0]["attempts"]) == (2, 1)
