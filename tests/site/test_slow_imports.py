"""While users' code keeps a survey or a trigger busy, enqueues and timeouts go on."""

import pytest

from minutely import Site, UsageError
from minutely.site import context
from support import wait_until

HEAD = "import os, time\nfrom minutely import Every, job\n"
COUNTED = f"{HEAD}open('imports', 'a').write('x')\n"
HELD = "open('held', 'w').close()\nwhile not os.path.exists('free'): time.sleep(0.02)\n"
HANG = (
    f"{HEAD}@job(timeout=1, attempts=1)\ndef hang():\n    open('began', 'w').close()\n    time.sleep(300)\n"
)


@pytest.fixture(autouse=True)
def look_for_edits_each_time(monkeypatch):
    monkeypatch.setattr(context, "RECHECK_SECONDS", 0)


@pytest.mark.parametrize("edited", ["code", "config"])
def test_a_known_job_is_enqueued_without_a_survey_and_gets_its_new_options(make_site, edited):
    sandbox = make_site(jobs={"a": f"{COUNTED}@job\ndef greet(who): pass"})
    sandbox.write_job("a", f"{COUNTED}@job(queue='new', concurrency_key='{{who}}')\ndef greet(who): pass")
    if edited == "config":
        (sandbox.root / "tick.toml").write_text("sandbox = true\n[workers]\nmax = 3")
    sandbox.site.enqueue("greet", {"who": "a"})
    sandbox.site.enqueue_many("greet", [{"who": "b"}])
    assert sandbox.command("enqueue", "greet", '{"who": "c"}').returncode == 0
    assert (sandbox.root / "imports").read_text() == "x"
    sandbox.drain()
    placed = [(job["state"], job["queue"], job["concurrency_key"]) for job in sandbox.jobs()]
    assert placed == [("done", "new", who) for who in "abc"]


def test_new_jobs_and_new_parameters_are_learnt_at_once(make_site):
    sandbox = make_site(jobs={"a": f"{HEAD}@job\ndef greet(): pass"})
    sandbox.write_job("a", f"{HEAD}@job\ndef greet(who): pass")
    sandbox.site.enqueue("greet", {"who": "a"})
    sandbox.write_job("a", f"{HEAD}@job\ndef greet(whom): pass\n@job\ndef wave(): pass")
    with Site(sandbox.root) as site, site.transaction():
        site.spec("wave")
    with pytest.raises(UsageError, match="Did you mean 'whom'"):
        sandbox.site.enqueue("greet", {"whon": "a"})


@pytest.mark.sqlite_only
def test_an_enqueue_follows_a_change_of_database(make_site):
    sandbox = make_site(jobs={"a": f"{HEAD}@job\ndef greet(): pass"})
    (sandbox.root / "tick.toml").write_text('sandbox = true\ndatabase = "state/other.db"')
    sandbox.site.enqueue("greet")
    assert sandbox.site.db.name.endswith("other.db")
    assert len(sandbox.jobs()) == 1


def test_a_timeout_is_enforced_during_a_survey(make_site):
    sandbox = make_site(jobs={"a": f"{HANG}@job\ndef after(): pass"}, now=None)
    sandbox.site.enqueue("hang", wake=True)
    wait_until((sandbox.root / "began").exists)
    sandbox.write_job("slow", HEAD + HELD)
    sandbox.site.enqueue("after", wake=True)
    wait_until(lambda: (sandbox.root / "held").exists() and sandbox.jobs("hang", "failed"))
    assert "jobs.slow" not in (sandbox.root / "state" / "plan.json").read_text()
    (sandbox.root / "free").touch()
    wait_until(lambda: sandbox.jobs("after", "done"))


def test_a_timeout_is_enforced_while_a_trigger_is_asked(make_site):
    rule = f"def rule(site):\n    exec({HELD!r})\n    return Every(1)\n"
    trigger = f"{HEAD}{rule}@job(trigger=rule)\ndef often(): pass"
    sandbox = make_site(jobs={"a": HANG, "b": trigger}, now=None)
    sandbox.site.enqueue("hang", wake=True)
    wait_until(lambda: (sandbox.root / "held").exists() and sandbox.jobs("hang", "failed"))
    assert not sandbox.site.query("SELECT error FROM triggers")
    (sandbox.root / "free").touch()
    wait_until(lambda: len(sandbox.jobs("often", "done")) > 1)
