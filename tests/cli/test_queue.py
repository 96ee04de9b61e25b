import json

import pytest

from process_support import JOBS

NOISY = {
    "noisy": """
        import os, sys
        from minutely import job

        @job(attempts=1)
        def noisy(lines):
            for n in range(lines):
                print("line", n, os.environ["API_KEY"])
            os.system("echo from a child >&2")
            raise ValueError("\\x1b[2Jwiped")
    """
}


def test_enqueue_prints_the_id_and_jobs_lists_it(make_site):
    sandbox = make_site('timezone = "Europe/Berlin"', JOBS)
    assert (
        sandbox.command("enqueue", "quick", '{"n": 7}', "--at", "2027-01-05T09:00", "--key", "k").stdout
        == "1\n"
    )
    (job,) = json.loads(sandbox.command("jobs", "--json").stdout)
    assert (job["args"], job["run_at"], job["unique_key"]) == ({"n": 7}, "2027-01-05T09:00:00+01:00", "k")
    assert "2027-01-05 09:00:00" in sandbox.command("jobs", "--state", "waiting").stdout
    assert sandbox.command("jobs", "--name", "other").stdout == "No jobs.\n"


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (["enqueue", "quik"], 2, "Did you mean 'quick'"),
        (["enqueue", "quick", "{n: 1}"], 2, "cannot be read"),
        (["show", "9"], 1, "no job 9"),
        (["cancel"], 2, "Say which jobs"),
        (["retry", "9"], 1, "job 9 does not exist"),
        (["pause", "defualt"], 2, "Did you mean 'default'"),
        (["stauts"], 2, "Did you mean 'status'"),
        (["events", "-n", "9" * 20], 2, "not in the range"),
        (["--site", "~nobody-at-all", "doctor"], 2, "is not a site"),
        (["--for", "5s"], 2, "only with --wait"),
    ],
)
def test_wrong_usage_is_told_in_words(make_site, args, code, cause):
    done = make_site(jobs=JOBS).command(*args)
    assert (done.returncode, done.stdout) == (code, "")
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_cancel_takes_ids_or_a_match_and_retry_brings_one_back(make_site):
    sandbox = make_site(jobs=JOBS)
    sandbox.site.enqueue_many("quick", [{}] * 2)
    sandbox.site.enqueue("held", delay="1h")
    assert sandbox.command("cancel", "--name", "quick").stdout == "Cancelled 2 jobs.\n"
    assert sandbox.command("retry", 2).returncode == 0
    sandbox.drain()
    assert [job["state"] for job in sandbox.jobs()] == ["cancelled", "done", "waiting"]


def test_each_attempt_keeps_its_own_bounded_output(make_site):
    sandbox = make_site("[workers]\nmax = 1", NOISY, env={"API_KEY": "s3cret-value"})
    sandbox.site.enqueue_many("noisy", [{"lines": 5000}, {"lines": 1}])
    assert sandbox.command("--wait").returncode == 0
    long, short = (json.loads(sandbox.command("show", id, "--json").stdout)["history"][0] for id in (1, 2))
    assert short["output"] == sandbox.command("logs", 2).stdout == "line 0 ***\nfrom a child\n"
    assert long["output"].startswith("[earlier output is cut]\nline ") and len(long["output"]) < 17_000
    shown = (
        sandbox.command("show", 2).stdout + sandbox.command("jobs").stdout + sandbox.command("logs").stdout
    )
    assert "ValueError: ?[2Jwiped" in shown and "line 4999 ***\nfrom a child" in shown
    assert "\x1b" not in shown and "s3cret" not in shown


def test_jobs_lists_the_newest_or_all(make_site):
    sandbox = make_site(jobs=JOBS)
    assert json.loads(sandbox.command("jobs", "--json").stdout) == []
    ids = sandbox.site.enqueue_many("quick", [{}] * 60)
    newest, every = (sandbox.command("jobs", "--json", *more) for more in ([], ["--limit", 0]))
    assert [job["id"] for job in json.loads(newest.stdout)] == ids[10:] and "--limit 0" in newest.stderr
    assert [job["id"] for job in json.loads(every.stdout)] == ids and not every.stderr
