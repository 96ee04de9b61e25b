import psutil
import pytest

from minutely import MinutelyError
from minutely.monitor import health
from schedule_support import NOTE, PLANT, dues, fired, periods, problems, tick_at, trigger

MODULE = """
from datetime import timedelta
from minutely import At, Between, Cron, Delayed, During, Except, job

class Own:
    def __init__(self, answer):
        self.next_after = answer

    def describe(self):
        return "my own rule"

@job(trigger={}, catch_up="all")
def mine():
    pass
"""


def site_with(make_site, rule, config=""):
    sandbox = make_site(config, jobs={**NOTE, "mine": MODULE.format(rule)}, now="2027-01-04T00:30")
    sandbox.tick()
    return sandbox


def rewrite(sandbox, rule):
    (sandbox.root / "jobs" / "mine.py").write_text(MODULE.format(rule), encoding="utf-8")


def test_a_function_of_the_site_may_use_its_calendars(make_site):
    rule = "lambda site: Delayed(During(Cron('0 * * * *'), site.calendar('plant')), delay='5m')"
    sandbox = site_with(make_site, rule, PLANT)
    tick_at(sandbox, "2027-01-04T06:05", drain=True)
    assert dues(sandbox) == ["01-04 01:05", "01-04 02:05", "01-04 03:05", "01-04 06:05"]
    assert periods(sandbox)[-1] == ("01-04 03:00", "01-04 06:00")
    assert {job["state"] for job in fired(sandbox)} == {"done"}


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("Own(lambda instant: 1 / 0)", "ZeroDivisionError"),
        ("Own(lambda instant: __import__('os')._exit(3))", "exited with status 3"),
        ("Own(lambda instant: instant)", "which is not later"),
        (
            "Own(lambda instant: instant.replace(tzinfo=None) + timedelta(1))",
            "not a datetime with a time zone",
        ),
        ("Except(Own(lambda instant: instant - timedelta(1)), bool)", "which is not later"),
        ("Cron('0 0 31 4 *')", "can never fire"),
        ("lambda site: site.calendar('nowhere')", "no calendar 'nowhere'"),
        ("'@hourly'", "needs next_after and describe"),
    ],
)
def test_a_broken_trigger_is_named_and_stops_no_other(make_site, rule, cause):
    sandbox = site_with(make_site, rule, trigger("sound", 'cron = "@hourly"'))
    tick_at(sandbox, "2027-01-04T01:00")
    assert [job["trigger_name"] for job in fired(sandbox)] == ["sound"]
    assert cause in problems(sandbox.site)["trigger:broken:mine"]


@pytest.mark.parametrize(
    ("options", "parameters", "cause"),
    [
        ("catch_up='All'", "", "with catch_up='All'. Write"),
        ("catch_up=True", "", "with catch_up=True. Write"),
        ("", "day, *more, n=0, **rest", "cannot give it the argument 'day'"),
    ],
)
def test_a_declaration_that_could_not_fire_as_written_is_named(make_site, options, parameters, cause):
    source = f"from minutely import *\n@job(trigger=Every('1h'), {options})\ndef mine({parameters}): pass"
    sandbox = make_site(trigger("sound", 'cron = "@hourly"'), jobs={**NOTE, "mine": source})
    tick_at(sandbox, "2027-01-04T00:30", "2027-01-04T01:00")
    assert [job["trigger_name"] for job in fired(sandbox)] == ["sound"]
    assert cause in " ".join(map(str, health.problems(sandbox.site).values()))


def test_any_label_can_be_stored_and_a_date_is_a_bound(make_site):
    bounded = "Between(Cron('@hourly'), __import__('datetime').date(2027, 1, 5))"
    rule = f"type('Odd', (Except,), {{'label': lambda *_: 'a\\0\\ud800'}})({bounded}, lambda at: False)"
    sandbox = site_with(make_site, rule)
    tick_at(sandbox, "2027-01-05T00:00")
    assert [job["period_label"] for job in fired(sandbox)] == ["a\ufffd\ufffd"]
    assert dues(sandbox) == ["01-05 00:00"]


def test_a_preview_of_a_broken_trigger_names_it(make_site):
    with pytest.raises(MinutelyError, match="Trigger mine cannot tell when it is due: ZeroDivisionError"):
        site_with(make_site, "Own(lambda instant: 1 / 0)").site.preview("mine")


def test_a_mended_trigger_catches_up(make_site):
    sandbox = site_with(make_site, "Cron('@hourly')")
    rewrite(sandbox, "Own(lambda instant: 1 / 0)")
    tick_at(sandbox, "2027-01-04T01:30")
    assert dues(sandbox) == []
    rewrite(sandbox, "Cron('@hourly')")
    tick_at(sandbox, "2027-01-04T02:30")
    assert dues(sandbox) == ["01-04 01:00", "01-04 02:00"]
    assert problems(sandbox.site) == {}


def test_edited_code_is_asked_for_all_that_it_owed(make_site):
    sandbox = site_with(make_site, "Cron('0 * * * *')")
    tick_at(sandbox, "2027-01-04T01:00")
    rewrite(sandbox, "Cron('45 * * * *')")
    tick_at(sandbox, "2027-01-04T04:30")
    assert dues(sandbox) == ["01-04 01:00", "01-04 01:45", "01-04 02:45", "01-04 03:45"]


def test_edited_code_that_owed_nothing_fires_nothing_in_the_past(make_site):
    sandbox = site_with(make_site, "Cron('@hourly')")
    tick_at(sandbox, "2027-01-04T01:00")
    rewrite(sandbox, "Cron('*/20 * * * *')")
    tick_at(sandbox, "2027-01-04T01:50", "2027-01-04T02:00")
    assert periods(sandbox)[1:] == [("01-04 01:00", "01-04 02:00")]


def test_a_trigger_runs_apart_with_the_sites_environment_and_folder(make_site):
    source = "import os\nprint('noise')\n" + MODULE.format(
        "lambda site: open('asked', 'a').write(f'{os.getpid()} ') and Cron(os.environ['RULE'])"
    )
    sandbox = make_site(jobs={"mine": source}, now="2027-01-04T00:30", env={"RULE": "@hourly"})
    tick_at(sandbox, "2027-01-04T00:30", "2027-01-04T01:00", "2027-01-04T02:00")
    assert dues(sandbox) == ["01-04 01:00", "01-04 02:00"]
    (pid,) = map(int, set((sandbox.root / "asked").read_text().split()))
    sandbox.close()
    assert not psutil.pid_exists(pid)


def test_the_bounds_and_exceptions_of_a_trigger_are_explained(make_site):
    rule = "Between(Except(Cron('@hourly'), lambda at: at.hour == 3, 'tea'), '2027-01-04T02:00')"
    sandbox = site_with(make_site, rule)
    tick_at(sandbox, "2027-01-04T04:00")
    assert periods(sandbox) == [("01-04 01:00", "01-04 02:00"), ("01-04 02:00", "01-04 04:00")]
    told = sandbox.command("why", "mine", "2027-01-04").stdout
    assert "runs only from 2027-01-04T02:00" in told
    assert "because it excepts tea" in told


def test_a_trigger_that_hangs_is_set_aside(make_site, monkeypatch):
    monkeypatch.setattr("minutely.firing.asking.ANSWER_TIMEOUT", 0.5)
    rule = "Own(lambda instant: __import__('time').sleep(300))"
    sandbox = site_with(make_site, rule, trigger("sound", 'cron = "@hourly"'))
    tick_at(sandbox, "2027-01-04T01:00")
    assert [job["trigger_name"] for job in fired(sandbox)] == ["sound"]
    assert "no answer within" in problems(sandbox.site)["trigger:broken:mine"]
