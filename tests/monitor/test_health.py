import pytest

from minutely.state import ticks
from minutely.store import holds
from process_support import JOBS, quiet_tick, status

FAILS = {"fails": "from minutely import job\n@job(attempts=1)\ndef fails(): raise ValueError('no luck')"}
HOURLY = "[triggers.hourly]\ncron = '0 * * * *'\njob = 'quick'\n"


def test_a_failure_is_told_once_and_once_more_when_it_is_dismissed(make_site):
    sandbox = make_site(jobs=FAILS)
    id = sandbox.site.enqueue("fails")
    assert sandbox.command("--wait").stderr.startswith(
        "Problem: Job 1 (fails) has failed for good: ValueError: no luck."
    )
    quiet_tick(sandbox)
    shown = sandbox.command("status")
    assert shown.returncode == 1 and "tick dismiss 1" in shown.stdout and len(shown.stdout.splitlines()) < 24
    sandbox.command("dismiss", id)
    assert sandbox.command().stderr.startswith("Cleared: Job 1")
    quiet_tick(sandbox)
    assert sandbox.command("status").returncode == 0


def test_alerts_can_be_mailed(make_site):
    sandbox = make_site("[alerts]\nmail = true\n[mail]\nto = 'it@example.com'", FAILS)
    sandbox.site.enqueue("fails")
    sandbox.command("--wait")
    quiet_tick(sandbox, "--wait")
    (mail,) = sandbox.mails()
    assert mail["To"] == "it@example.com" and "no luck" in mail.get_body(("plain",)).get_content()


def test_stopped_ticks_and_overdue_work_are_named(make_site):
    sandbox = make_site(HOURLY, JOBS, now="2027-01-04T00:58")
    sandbox.tick()
    sandbox.site.enqueue("quick")
    assert status(sandbox)["healthy"]
    sandbox.advance("30m")
    stopped, trigger, work = status(sandbox)["problems"]
    assert "Ticks have stopped" in stopped and "hourly" in trigger and "job 1" in work


@pytest.mark.parametrize("minutes", [15, 60])
def test_a_host_with_a_slow_cron_is_healthy_between_its_ticks(make_site, minutes):
    sandbox = make_site(HOURLY, JOBS, now="2027-01-04T00:03")
    for _ in range(4):
        sandbox.drain()
        sandbox.site.enqueue("quick")
        sandbox.advance(f"{minutes}m")
    assert status(sandbox)["problems"] == []


def test_a_typo_does_not_stop_a_running_site(make_site):
    sandbox = make_site(HOURLY, JOBS)
    sandbox.tick()
    sandbox.configure(HOURLY.replace("cron", "corn"))
    sandbox.advance("1h")
    told = sandbox.command("--wait").stderr
    assert "triggers.hourly.corn" in told and "last good config" in told
    assert [job["state"] for job in sandbox.jobs()] == ["done"]
    quiet_tick(sandbox)
    assert sandbox.command("--dry-run").returncode == 2
    sandbox.configure(HOURLY)
    assert sandbox.command().stderr.startswith("Cleared:")


def test_after_a_gap_of_over_35_days_firing_waits_for_the_user(make_site):
    sandbox = make_site(HOURLY, JOBS, now=None)
    sandbox.advance(0)
    sandbox.site.frozen_at -= 36 * 86400
    sandbox.tick()
    sandbox.site.frozen_at = None
    sandbox.configure(f"sandbox = false\n{HOURLY}")
    assert "the clock may be wrong" in sandbox.command("--wait").stderr
    quiet_tick(sandbox, "--wait")
    assert sandbox.jobs() == [] and not status(sandbox)["healthy"]
    assert "confirmed" in sandbox.command("start").stdout
    sandbox.command("--wait")
    assert sandbox.jobs(state="done")


def test_a_clock_that_comes_back_needs_no_confirming(make_site):
    sandbox = make_site(f"sandbox = false\n{HOURLY}", JOBS, now=None)
    sandbox.tick()
    holds.hold(sandbox.site.db, "clock", "", sandbox.site.time())
    ticks.note(str(sandbox.site.state), sandbox.site.time() + 400 * 86400)
    quiet_tick(sandbox)
    assert holds.held(sandbox.site.db, "clock") == {}


def test_retention_drains_old_rows_in_steps_and_keeps_all_that_matters(make_site):
    sandbox = make_site(HOURLY, JOBS | FAILS)
    sandbox.tick()
    sandbox.advance("1h")
    failed, waiting = sandbox.site.enqueue("fails"), sandbox.site.enqueue("quick", delay="100d")
    sandbox.drain()
    with sandbox.site.transaction() as tx:
        tx.execute_many(
            "INSERT INTO jobs (name, state, finished_at) VALUES ('quick', 'done', ?)", [(1,)] * 9000
        )
    sandbox.command("pause", "hourly")
    locks = set(sandbox.site.state.rglob("*.lock"))
    sandbox.advance("61d")
    sandbox.tick()
    assert 1000 < len(sandbox.jobs()) < 9000
    for _ in range(5):
        sandbox.tick()
    assert [job["id"] for job in sandbox.jobs()] == [failed, waiting]
    assert [row[0] for row in sandbox.site.query("SELECT job_id FROM attempts")] == [failed]
    assert sandbox.site.query("SELECT * FROM events") == [] and locks <= set(
        sandbox.site.state.rglob("*.lock")
    )


def test_the_first_tick_to_find_old_work_does_not_call_it_overdue(make_site):
    sandbox = make_site("[workers]\nmax = 1", JOBS)
    sandbox.site.enqueue_many("held", [{}, {}])
    sandbox.advance("1h")
    quiet_tick(sandbox)
    sandbox.advance("1m")
    assert "Work is overdue" in sandbox.command().stderr


def test_the_supervisors_log_holds_two_weeks_at_most(make_site):
    sandbox = make_site()
    sandbox.tick()
    log = sandbox.site.state / "logs" / "supervisor.log"
    for day in range(40):
        with log.open("a") as file:
            file.write(f"{day}\n")
        sandbox.advance("1d")
        sandbox.tick()
    kept = [int(day) for file in (log.with_suffix(".log.1"), log) for day in file.read_text().split()]
    assert 7 <= len(kept) <= 14 and kept == list(range(40))[-len(kept) :]


@pytest.mark.parametrize("config", ["", "apps = ['jobs.fails']"])
def test_a_syntax_error_is_told_once_whatever_it_holds_up(make_site, tick, config):
    sandbox = make_site(config, FAILS | {"also": "import jobs.fails"})
    sandbox.tick()
    sandbox.write_job("fails", "def broken(:")
    sandbox.site.refresh()
    sandbox.site.enqueue("fails")
    sandbox.drain()
    for command in (["status"], ["doctor"], []):
        said = "".join(tick(sandbox, *command)[1:])
        assert said.count("SyntaxError") == 1 and "jobs.fails" in said, said
        assert config or "jobs.also" in said
