import subprocess
import sys
import threading
from datetime import datetime
from itertools import pairwise

import pytest

from minutely import Site, firing
from minutely.firing import catch_up, ledger
from minutely.store import holds
from minutely.store import triggers as store
from schedule_support import (
    BERLIN,
    NOTE,
    PLANT,
    at,
    dues,
    face,
    fired,
    next_due,
    periods,
    problems,
    skips,
    tick_at,
    ticked,
    trigger,
)

HOURLY = 'cron = "@hourly"'
SHIFT_END = 'at = "shift end"\ncalendar = "plant"'


@pytest.fixture
def started(make_site):
    """A site that has had its first tick, by default on Monday 4 January at 00:30."""

    def start(config, now="2027-01-04T00:30"):
        sandbox = make_site(config, jobs=NOTE, now=now)
        sandbox.tick()
        return sandbox

    return start


def fire(sandbox, moment, tick_gap=None, dry_run=False):
    sandbox.set_clock(moment)
    lines = []
    firing.fire(sandbox.site, lines.append, ticked(sandbox.site.time(), tick_gap), dry_run)
    return lines


def test_a_new_trigger_fires_nothing_in_the_past_and_its_first_period_is_whole(started):
    sandbox = started(PLANT + trigger("report", SHIFT_END) + "args = { days = 30 }")
    assert fired(sandbox) == []
    tick_at(sandbox, "2027-01-04T03:57", "2027-01-04T04:12", "2027-01-04T04:27", drain=True)
    assert dues(sandbox) == ["01-04 04:00"]
    assert periods(sandbox) == [("01-02 22:00", "01-04 04:00")]
    [job] = fired(sandbox)
    assert (job["state"], job["period_label"], face(job["created_at"])) == (
        "done",
        "2027-01-04T00:00",
        "01-04 04:12",
    )
    assert "30" in job["result"]


def test_after_an_outage_all_fires_each_and_latest_records_the_rest(started):
    sandbox = started(PLANT + trigger("simulation", HOURLY) + trigger("report", SHIFT_END))
    tick_at(sandbox, "2027-01-04T16:30")
    assert [(job["trigger_name"], face(job["due_at"])) for job in fired(sandbox)] == [
        ("report", "01-04 04:00"),
        ("report", "01-04 10:00"),
        ("simulation", "01-04 16:00"),
        ("report", "01-04 16:00"),
    ]
    assert periods(sandbox, "simulation") == [("01-04 00:00", "01-04 16:00")]
    assert skips(sandbox) == [("01-04 01:00", "01-04 15:00", 15, "missed")]


@pytest.mark.parametrize(
    ("minutes_late", "tick_gap", "fires"),
    [(14, None, True), (21, 60, False), (59, 3600, True), (76, 3600, False), (30, 86400, False)],
)
def test_none_fires_only_if_on_time_for_this_host(started, minutes_late, tick_gap, fires):
    sandbox = started(trigger("ping", 'cron = "0 3 * * *"', catch_up="none"))
    fire(sandbox, f"2027-01-04T0{3 + minutes_late // 60}:{minutes_late % 60:02}", tick_gap=tick_gap)
    assert dues(sandbox) == ["01-04 03:00"] * fires
    assert skips(sandbox) == [("01-04 03:00", "01-04 03:00", 1, "late")] * (not fires)


def test_a_firing_is_skipped_while_an_earlier_one_waits(started):
    sandbox = started(trigger("sync", HOURLY))
    tick_at(sandbox, "2027-01-04T01:00", "2027-01-04T02:00", "2027-01-04T03:00")
    assert skips(sandbox) == [("01-04 02:00", "01-04 03:00", 2, "waiting")]
    tick_at(sandbox, "2027-01-04T03:30", "2027-01-04T04:00", drain=True)
    assert periods(sandbox) == [("01-04 00:00", "01-04 01:00"), ("01-04 01:00", "01-04 04:00")]


def test_jobs_share_a_concurrency_key_unless_they_may_overlap(started):
    sandbox = started(trigger("alone", HOURLY) + trigger("free", HOURLY, overlap=True))
    tick_at(sandbox, "2027-01-04T01:00")
    assert [job["concurrency_key"] for job in fired(sandbox)] == ["trigger:alone", None]


def test_a_pause_is_not_fired_and_the_next_period_covers_it(started):
    sandbox = started(trigger("sync", HOURLY, catch_up="all"))
    tick_at(sandbox, "2027-01-04T01:10")
    assert sandbox.command("pause", "sync").returncode == 0
    tick_at(sandbox, "2027-01-04T02:10")
    assert next_due(sandbox.site) is None
    sandbox.set_clock("2027-01-04T05:10")
    assert sandbox.command("resume", "sync").returncode == 0
    tick_at(sandbox, "2027-01-04T05:11", "2027-01-04T06:00")
    assert periods(sandbox) == [("01-04 00:00", "01-04 01:00"), ("01-04 01:00", "01-04 06:00")]
    assert skips(sandbox) == [("01-04 02:00", "01-04 05:00", 4, "paused")]


def test_delay_and_jitter_move_the_due_time_and_not_the_period(started):
    sandbox = started(trigger("sync", HOURLY, delay="15m", jitter="3h", catch_up="all"))
    expected = sandbox.site.preview("sync", count=24)
    tick_at(sandbox, expected[-1].due)
    assert [(job["run_at"], job["period_start"], job["period_end"]) for job in fired(sandbox)] == [
        (due.timestamp(), period.start.timestamp(), period.end.timestamp()) for due, period in expected
    ]
    lags = [(due - period.end).total_seconds() for due, period in expected]
    assert all(900 <= lag < 4500 for lag in lags)
    assert len(set(lags)) > 20


def test_from_and_until_bound_the_firings_and_from_anchors_every(started):
    keys = {"from_": "2027-01-04T02:05", "until": "2027-01-04T03:45", "catch_up": "all"}
    sandbox = started(trigger("trial", 'every = "50m"', **keys))
    tick_at(sandbox, "2027-01-05")
    assert dues(sandbox) == ["01-04 02:05", "01-04 02:55", "01-04 03:45"]
    assert periods(sandbox)[0] == ("01-04 01:15", "01-04 02:05")
    sandbox.configure(trigger("trial", 'every = "50m"', **keys) + "# a finished trigger is no error")
    sandbox.tick()
    assert not sandbox.site.plan.config_error
    assert next_due(sandbox.site) is None


def test_the_autumn_change_ticked_often(started):
    config = trigger("noon", 'cron = "0 12 * * *"', catch_up="all") + trigger(
        "night", 'cron = "30 2 * * *"', catch_up="all"
    )
    sandbox = started('timezone = "Europe/Berlin"\n' + config, "2027-10-30T00:00")
    start = at("2027-10-30", BERLIN).timestamp()
    for minute in range(0, 73 * 60, 10):
        fire(sandbox, datetime.fromtimestamp(start + minute * 60, BERLIN))
    assert dues(sandbox, "noon") == ["10-30 10:00", "10-31 11:00", "11-01 11:00"]
    assert dues(sandbox, "night") == ["10-30 00:30", "10-31 00:30", "11-01 01:30"]


def test_saturday_is_reported_at_its_own_end_and_sunday_not_at_all(started):
    sandbox = started(PLANT + trigger("daily", 'at = "day end"', calendar="plant"), "2027-01-09T12:00")
    tick_at(sandbox, "2027-01-12T00:00")
    assert periods(sandbox) == [("01-09 00:00", "01-10 00:00"), ("01-10 00:00", "01-12 00:00")]
    assert [job["period_label"] for job in fired(sandbox)] == ["2027-01-09", "2027-01-11"]


def test_a_calendar_is_read_in_its_triggers_zone_unless_it_has_its_own(started):
    shifts = 'shifts = { day = "09:00-17:00" }\n'
    config = f'[calendars.any]\n{shifts}[calendars.tokyo]\ntimezone = "Asia/Tokyo"\n{shifts}'
    config += trigger("a", 'at = "shift end"', calendar="any", timezone="America/New_York")
    config += trigger("b", 'cron = "0 9 * * *"', calendar="tokyo")
    site = started(config).site
    assert [face(site.preview(name)[0].due) for name in "ab"] == ["01-04 22:00", "01-05 00:00"]


class TestEdits:
    def test_the_old_rule_fires_what_it_owed_and_the_new_nothing_in_the_past(self, started):
        sandbox = started(trigger("sync", HOURLY, catch_up="all"))
        sandbox.configure(trigger("sync", 'cron = "45 * * * *"', catch_up="all"))
        tick_at(sandbox, "2027-01-04T02:30", "2027-01-04T03:50")
        assert dues(sandbox) == ["01-04 01:00", "01-04 02:00", "01-04 02:45", "01-04 03:45"]
        assert all(one[1] == other[0] for one, other in pairwise(periods(sandbox)))

    def test_two_edits_within_a_delay_lose_nothing(self, started):
        sandbox = started(trigger("sync", HOURLY, delay="20m", catch_up="all"))
        for minute, rule in (("05", "10 * * * *"), ("15", "55 * * * *")):
            sandbox.configure(trigger("sync", f'cron = "{rule}"', delay="20m", catch_up="all"))
            tick_at(sandbox, f"2027-01-04T01:{minute}")
        assert dues(sandbox) == []
        tick_at(sandbox, "2027-01-04T02:15")
        assert dues(sandbox) == ["01-04 01:20", "01-04 01:30", "01-04 02:15"]

    def test_a_shorter_delay_does_not_collide_with_a_firing_already_made(self, started):
        sandbox = started(trigger("sync", HOURLY, delay="1h", catch_up="all"))
        tick_at(sandbox, "2027-01-04T01:00")
        sandbox.configure(trigger("sync", HOURLY, catch_up="all"))
        tick_at(sandbox, "2027-01-04T01:01")
        assert [end for _, end in periods(sandbox)] == ["01-04 00:00", "01-04 01:00"]

    def test_a_shift_that_is_lengthened_after_its_report_is_not_reported_twice(self, started):
        sandbox = started(PLANT + trigger("report", SHIFT_END))
        tick_at(sandbox, "2027-01-04T04:30")
        sandbox.configure(PLANT.replace("00:00-04:00", "00:00-05:00") + trigger("report", SHIFT_END))
        tick_at(sandbox, "2027-01-04T04:31", "2027-01-04T10:00")
        assert periods(sandbox) == [("01-02 22:00", "01-04 04:00"), ("01-04 04:00", "01-04 10:00")]
        assert skips(sandbox) == [("01-04 05:00", "01-04 05:00", 1, "repeat")]

    def test_closing_the_last_working_day_on_that_day_still_fires_the_month(self, started):
        config = (
            trigger("pay", 'at = "last working day"', calendar="c") + '[calendars.c]\ndays = ["mon-fri"]\n'
        )
        sandbox = started(config)
        tick_at(sandbox, "2027-01-29T08:00")
        sandbox.configure(config + 'closed = ["2027-01-29"]')
        tick_at(sandbox, "2027-01-29T09:00", "2027-02-28")
        assert periods(sandbox) == [("01-01 00:00", "01-29 00:00"), ("01-29 00:00", "02-27 00:00")]
        assert [job["period_label"] for job in fired(sandbox)] == ["2027-01", "2027-02"]

    def test_a_trigger_that_vanishes_keeps_its_cursor(self, started):
        config = trigger("sync", HOURLY, catch_up="all")
        sandbox = started(config)
        sandbox.configure("")
        tick_at(sandbox, "2027-01-04T01:30")
        assert (dues(sandbox), next_due(sandbox.site)) == ([], None)
        sandbox.configure(config)
        tick_at(sandbox, "2027-01-04T02:30")
        assert dues(sandbox) == ["01-04 01:00", "01-04 02:00"]

    def test_only_so_many_earlier_rules_are_kept(self, started, monkeypatch):
        monkeypatch.setattr(store, "KEPT_RULES", 2)
        sandbox = started(trigger("sync", HOURLY))
        for hour in range(1, 7):
            sandbox.configure(trigger("sync", f'cron = "{hour} * * * *"'))
            tick_at(sandbox, f"2027-01-04T0{hour}:30")
        assert [face(rule.until_at) for rule in store.earlier_rules(sandbox.site.db, "sync")] == [
            "01-04 05:30",
            "01-04 06:30",
        ]


def test_a_clock_set_back_repeats_nothing_and_is_told(started):
    sandbox = started(trigger("sync", HOURLY, catch_up="all"))
    tick_at(sandbox, "2027-01-04T03:00", "2027-01-04T00:45", "2027-01-04T02:00")
    assert "clock is behind" in problems(sandbox.site)["trigger:clock"]
    sandbox.configure(trigger("sync", 'cron = "30 * * * *"', catch_up="all"))
    tick_at(sandbox, "2027-01-04T02:10", "2027-01-04T03:30")
    assert dues(sandbox) == ["01-04 01:00", "01-04 02:00", "01-04 03:00", "01-04 03:30"]
    assert problems(sandbox.site) == {}


def test_overdue_triggers_are_named_but_not_the_paused(started):
    sandbox = started(trigger("sync", HOURLY) + trigger("resting", HOURLY))
    holds.hold(sandbox.site.db, "trigger", "resting", sandbox.site.time())
    sandbox.set_clock("2027-01-04T01:30")
    assert "2027-01-04 01:00:00: sync." in problems(sandbox.site)["trigger:overdue"]
    assert problems(sandbox.site, tick_gap=3600) == {}


def test_a_month_of_seconds_is_one_job_and_one_skip(started):
    sandbox = started(trigger("pulse", 'every = "1s"'))
    tick_at(sandbox, "2027-02-03T00:30:00.5")
    assert dues(sandbox) == ["02-03 00:30"]
    assert skips(sandbox) == [("01-04 00:30:01", "02-03 00:29:59", None, "missed")]


def test_skips_and_silences_take_bounded_space_and_keep_their_total(started, monkeypatch):
    monkeypatch.setattr(store, "KEPT_SKIPS", 4)
    monkeypatch.setattr(store, "KEPT_SILENCES", 3)
    sandbox = started(trigger("pulse", 'cron = "* * * * *"'))
    for _ in range(10):
        last_tick = sandbox.site.time()
        sandbox.advance("15m")
        firing.fire(sandbox.site, len, ticked(last_tick, 900))
        sandbox.drain()
    assert [run[2:] for run in skips(sandbox)] == [(98, "folded"), *[(14, "missed")] * 3]
    assert len(sandbox.site.query("SELECT * FROM trigger_silences")) == 3


def test_a_long_catch_up_goes_on_in_the_next_pass_in_due_order(started, monkeypatch):
    monkeypatch.setattr(catch_up, "PER_TRANSACTION", 7)
    monkeypatch.setattr(catch_up, "PER_PASS", 30)
    sandbox = started(
        trigger("a", HOURLY, catch_up="all") + trigger("b", 'cron = "20 * * * *"', catch_up="all")
    )
    fire(sandbox, "2027-01-05T00:30")
    assert len(fired(sandbox)) == 30
    fire(sandbox, "2027-01-05T00:30")
    assert [job["trigger_name"] for job in fired(sandbox)] == ["a", "b"] * 24


@pytest.mark.parametrize("per_transaction", [1, 2000])
def test_a_tick_that_dies_after_one_insert_loses_and_doubles_nothing(started, monkeypatch, per_transaction):
    sandbox = started(trigger("x", 'cron = "0 6 * * *"') + trigger("y", 'cron = "0 6 * * *"'))
    real = ledger.enqueue_fired

    def dying(site, rows):
        ids = real(site, [row for row in rows if row.trigger_name == "x"])
        if any(row.trigger_name == "y" for row in rows):
            raise KeyboardInterrupt
        return ids

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(catch_up, "PER_TRANSACTION", per_transaction)
        patch.setattr(ledger, "enqueue_fired", dying)
        fire(sandbox, "2027-01-04T06:00")
    tick_at(sandbox, "2027-01-04T06:01")
    assert [job["trigger_name"] for job in fired(sandbox)] == ["x", "y"]


def test_ticks_that_overlap_fire_each_instant_once(started, monkeypatch):
    monkeypatch.setattr(catch_up, "PER_TRANSACTION", 5)
    sandbox = started(trigger("sync", HOURLY, catch_up="all"))
    together, lines, real = threading.Barrier(4), [], ledger.Ledger.write
    has_waited = threading.local()

    def write_together(*args):
        if not vars(has_waited):
            has_waited.yes = together.wait(timeout=30)
        return real(*args)

    def tick():
        firing.fire(Site(sandbox.root, now=at("2027-01-06T00:30")), lines.append)

    monkeypatch.setattr(ledger.Ledger, "write", write_together)
    threads = [threading.Thread(target=tick) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(lines) == len(set(dues(sandbox))) == len(fired(sandbox)) == 48


def test_neither_a_dry_run_nor_an_idle_pass_writes(started):
    sandbox = started(trigger("sync", HOURLY))
    before = store.state(sandbox.site.db)
    assert fire(sandbox, "2027-01-04T00:59") == []
    skipped, would = fire(sandbox, "2027-01-04T03:00", dry_run=True)
    assert "skipped 2 firings from 2027-01-04 01:00:00 to 2027-01-04 02:00:00 because a later" in skipped
    assert "would fire, due 2027-01-04 03:00:00" in would
    assert (store.state(sandbox.site.db), fired(sandbox), skips(sandbox)) == (before, [], [])


def test_an_idle_pass_builds_no_rule(started):
    sandbox = started(PLANT + 'holidays = "NG"' + trigger("sync", HOURLY, calendar="plant"))
    code = """import sys
from minutely import Site, firing
firing.fire(Site(sys.argv[1], sys.argv[2]), len)
print(sorted({"croniter", "holidays"} & sys.modules.keys()))"""
    for now, loaded in (("2027-01-04T00:59", "[]"), ("2027-01-04T01:00", "['croniter', 'holidays']")):
        assert (
            subprocess.check_output([sys.executable, "-c", code, sandbox.root, now], text=True).strip()
            == loaded
        )
