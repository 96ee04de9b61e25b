import json

import pytest

from minutely import UsageError, firing
from minutely.firing import by_hand
from minutely.firing.explaining import why
from minutely.store import triggers
from schedule_support import (
    NOTE,
    PLANT,
    at,
    dues,
    face,
    fired,
    periods,
    tick_at,
    ticked,
    trigger,
)

REPORT = PLANT + trigger("report", 'at = "shift end"', calendar="plant")
DAILY = trigger("daily", 'at = "day end"')


def backfill(sandbox, name, after, until):
    return by_hand.backfill(sandbox.site, name, at(after).timestamp(), at(until).timestamp(), len)


def test_schedule_lists_firings_in_due_order_without_a_tick(make_site):
    sandbox = make_site('timezone = "Europe/Berlin"\n' + DAILY + REPORT, jobs=NOTE)
    done = sandbox.command("schedule", "--from", "2027-01-09T16:00", "--until", "2027-01-10", "--json")
    assert json.loads(done.stdout) == [
        {"trigger": name, "due": due, "period_start": start, "period_end": due}
        for name, start, due in [
            ("report", "2027-01-09T16:00:00+01:00", "2027-01-09T22:00:00+01:00"),
            ("daily", "2027-01-09T00:00:00+01:00", "2027-01-10T00:00:00+01:00"),
        ]
    ]
    assert sandbox.site.query("SELECT * FROM triggers") == []


def test_the_commands_as_a_user_runs_them(make_site):
    sandbox = make_site(REPORT, jobs=NOTE, now="2027-01-04T00:30")
    tick_at(sandbox, "2027-01-04T00:30", "2027-01-04T04:00", drain=True)
    job = fired(sandbox)[0]["id"]
    shown = sandbox.command("schedule").stdout
    assert "report: at the end of each shift, by calendar plant (UTC)" in shown
    assert f"last: 2027-01-04 04:00:00, job {job} (done)" in shown
    assert "due Mon 2027-01-04 10:00 UTC  for 2027-01-04 04:00 to 2027-01-04 10:00" in shown
    assert f"2027-01-04 04:00:00  fired as job {job} (done)" in sandbox.command("why", "report").stdout
    assert (
        sandbox.command("backfill", "report", "--from", "2027-01-01", "--until", "2027-02-01").stdout
        == "Queued 4 jobs.\n"
    )
    assert int(sandbox.command("run", "report").stdout) == fired(sandbox)[-1]["id"]
    unknown = sandbox.command("why", "reprot")
    assert (unknown.returncode, "Did you mean 'report'" in unknown.stderr) == (2, True)
    sandbox.configure(REPORT.replace("plant]", "plnat]"))
    refused = sandbox.command("schedule")
    assert (refused.returncode, "triggers.report.calendar" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (trigger("t", 'cron = "0 0 31 4 *"'), "triggers.t: it can never fire"),
        (PLANT + trigger("t", 'cron = "0 5 * * *"', calendar="plant"), "triggers.t: it can never fire"),
        ("[calendars.c]\ndays = []" + trigger("t", 'at = "day end"', calendar="c"), "it can never fire"),
        (trigger("t", 'every = "1h"', from_="2028-01-01", until="2027-06-01"), "it can never fire"),
        (trigger("t", 'every = "1h"', timezone="Europe/Berln"), "triggers.t.timezone: .* 'Europe/Berlin'"),
        (trigger("t", 'every = "1h"', until="soon"), "triggers.t.until: 'soon' is not a time"),
        (trigger("t", 'every = "1h"\ncron = "@daily"'), "triggers.t: give exactly one of cron, every and at"),
        (trigger("t", 'at = "month end"', from_="9999-12-31"), "it can never fire"),
        (trigger("t", 'at = "shift end"'), "triggers.t.at: .* needs a calendar"),
        ('[triggers.t]\nevery = "1h"\njob = "nite"', "triggers.t.job: .* Did you mean 'note'"),
        (
            '[calendars.c]\nshifts = { a = "06:00-14:00", b = "13:00-15:00" }',
            "calendars.c.shifts: .* overlap",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(make_site, config, message):
    with pytest.raises(UsageError, match=message):
        make_site(config, jobs=NOTE).tick()


@pytest.mark.parametrize("when", ["0001-01-02", "1900-01-01", "9999-12-30"])
def test_a_far_off_time_is_refused(make_site, when):
    with pytest.raises(UsageError, match="years 1971 to 2999"):
        make_site(DAILY, jobs=NOTE).site.preview("daily", at(when))


def test_run_covers_the_unfinished_period_and_moves_no_cursor(make_site):
    sandbox = make_site(REPORT, jobs=NOTE, now="2027-01-04T00:30")
    tick_at(sandbox, "2027-01-04T00:30", "2027-01-04T07:00")
    by_hand.run(sandbox.site, "report")
    tick_at(sandbox, "2027-01-04T10:00")
    assert periods(sandbox)[1:] == [("01-04 04:00", "01-04 07:00"), ("01-04 04:00", "01-04 10:00")]
    assert (fired(sandbox)[1]["due_at"], fired(sandbox)[1]["period_label"]) == (None, "2027-01-04T06:00")


class TestBackfill:
    def test_it_fills_only_what_is_uncovered_even_once_the_jobs_are_gone(self, make_site):
        sandbox = make_site(DAILY, jobs=NOTE, now="2027-01-10T12:00")
        assert backfill(sandbox, "daily", "2027-01-04", "2027-01-06") == 2
        tick_at(sandbox, "2027-01-11T12:00")
        assert periods(sandbox) == [(f"01-{day:02} 00:00", f"01-{day + 1:02} 00:00") for day in (4, 5, 10)]
        sandbox.site.db.execute("DELETE FROM jobs")
        backfill(sandbox, "daily", "2027-01-03", "2027-02-01")
        assert periods(sandbox) == [
            (f"01-{day:02} 00:00", f"01-{day + 1:02} 00:00") for day in (3, 6, 7, 8, 9)
        ]
        assert backfill(sandbox, "daily", "2027-01-03", "2027-02-01") == 0

    def test_it_fires_skips_that_no_later_job_has_covered(self, make_site):
        sandbox = make_site(trigger("t", 'cron = "@daily"', catch_up="none"), jobs=NOTE)
        tick_at(sandbox, "2027-01-04T12:00", "2027-01-08T12:00")
        assert backfill(sandbox, "t", "2027-01-05", "2027-01-07") == 2
        tick_at(sandbox, "2027-01-08T13:00", "2027-01-09T00:00", drain=True)
        assert [(start[:5], end[:5]) for start, end in periods(sandbox)] == [
            ("01-04", "01-06"),
            ("01-06", "01-07"),
            ("01-07", "01-09"),
        ]

    def test_under_an_edited_rule_it_meets_the_covered_span(self, make_site):
        sandbox = make_site(trigger("t", 'cron = "0 6 * * *"'), jobs=NOTE)
        tick_at(sandbox, "2027-01-04T00:00", "2027-01-04T07:00")
        sandbox.configure(trigger("t", 'cron = "0 1 * * *"'))
        backfill(sandbox, "t", "2027-01-03", "2027-01-05")
        assert periods(sandbox) == [("01-03 06:00", "01-04 06:00"), ("01-02 01:00", "01-03 06:00")]

    def test_too_long_a_span_is_refused_whole(self, make_site, monkeypatch):
        monkeypatch.setattr(by_hand, "MOST_BACKFILLED", 10)
        sandbox = make_site(DAILY, jobs=NOTE)
        with pytest.raises(UsageError, match="over 10 firings"):
            backfill(sandbox, "daily", "2026-01-01", "2027-01-01")
        assert dues(sandbox) == []


class TestWhy:
    def test_a_closure_is_told_by_the_calendar_of_its_time(self, make_site):
        sandbox = make_site(REPORT, jobs=NOTE, now="2027-12-23T20:00")
        assert (
            "will be skipped because plant is closed for Christmas Day"
            in why(sandbox.site, "report", "2027-12-25")[1]
        )
        tick_at(sandbox, "2027-12-23T20:00", "2027-12-27T01:00")
        sandbox.configure(REPORT.replace('"12-25", ', ""))
        tick_at(sandbox, "2027-12-27T05:00")
        assert "2027-12-25 10:00:00  skipped because plant was closed for Christmas Day" in why(
            sandbox.site, "report", "2027-12-25T10:00"
        )

    def test_an_outage_before_and_after_retention(self, make_site):
        sandbox = make_site(trigger("t", 'cron = "@hourly"', delay="5m"), jobs=NOTE, now="2027-01-04T00:30")
        sandbox.tick()
        last_tick = sandbox.site.time()
        sandbox.set_clock("2027-01-04T03:30")
        assert "not fired yet" in why(sandbox.site, "t", None)[1]
        firing.fire(sandbox.site, len, ticked(last_tick, 60))
        job, silence = (
            fired(sandbox)[0]["id"],
            "no tick ran between 2027-01-04 00:30:00 and 2027-01-04 03:30:00",
        )
        assert why(sandbox.site, "t", "2027-01-04T03:05")[1:] == [
            f"2027-01-04 03:00:00  fired as job {job} (waiting); queued 25m late; {silence}",
            "Next due 2027-01-04 04:05:00.",
        ]
        assert why(sandbox.site, "t", "2027-01-04T02:00")[1].endswith(
            f"not all; {silence}; the period of job {job} covers it"
        )
        sandbox.site.db.execute("DELETE FROM jobs")
        before, skipped, made, coming = why(sandbox.site, "t", "2027-01-04")[1:5]
        assert "history starts at" in before
        assert "01:00:00 to 2027-01-04 02:00:00 (2 firings)  skipped" in skipped
        assert made.endswith("03:00:00  fired; its job is no longer kept")
        assert coming.endswith("(21 firings)  not due yet")
        assert face(triggers.state(sandbox.site.db).written_at) == "01-04 03:30"
