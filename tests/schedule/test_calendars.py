import tomllib
from collections import Counter
from datetime import UTC, date
from itertools import takewhile

import pytest

from minutely import At, Between, Calendar, ConfigError, Cron, During, Every, Except, UsageError
from minutely.config.base import convert
from minutely.config.schedule import CalendarSettings
from minutely.schedule.timetable import Era, Timetable
from schedule_support import BERLIN, PLANT, at, face, next_few


def calendar(zone=UTC, **keys):
    return Calendar("plant", convert(keys, CalendarSettings), zone)


def plant():
    return calendar(**tomllib.loads(PLANT)["calendars"]["plant"])


def faces(rule, after, count, zone=UTC):
    return [face(one) for one in next_few(rule, at(after, zone), count)]


def periods_of_2027(rule):
    firings = Timetable("x", [Era(rule, UTC)]).firings(at("2027-01-01").timestamp())
    return [one.period for one in takewhile(lambda one: one.due <= at("2028-01-01"), firings)]


def test_the_default_plant_in_2027():
    days = Counter(period.label[:7] for period in periods_of_2027(At("day end", plant())))
    assert list(days.values()) == [25, 24, 27, 26, 26, 26, 27, 26, 26, 26, 26, 24]
    assert len(periods_of_2027(At("shift end", plant()))) == 1236
    assert len(periods_of_2027(During(Cron("#hourly", name="simulate"), plant()))) == 4944
    months = periods_of_2027(At("month end", plant()))
    assert len(months) == 12
    closed = [
        period.label for period in months if not plant().is_open(date.fromordinal(period.end.toordinal() - 1))
    ]
    assert closed == ["2027-01", "2027-02", "2027-10", "2027-12"]
    assert plant().is_open(date(2026, 12, 26))


@pytest.mark.parametrize(
    ("day", "reason"),
    [
        ("2027-01-06", "closed for Epiphany"),
        ("2027-03-07", None),
        ("2027-03-14", "closed on Sundays"),
        ("2027-08-13", "closed for the summer break"),
        ("2027-08-16", None),
        ("2027-11-01", None),
        ("2028-08-10", None),
        ("2029-01-02", "closed for stocktaking"),
    ],
)
def test_closures(day, reason):
    closed = {"the summer break": "2027-08-02..2027-08-13", "stocktaking": ["12-29..01-02"]}
    days = calendar(days=["mon-sat"], closed=closed, open=[date(2027, 3, 7), "11-01"], holidays="DE-BY")
    assert days.closure(date.fromisoformat(day)) == reason


@pytest.mark.parametrize(
    ("moment", "expected", "label"),
    [
        ("shift start", ["04-29 22:00", "04-30 08:00", "04-30 22:00", "05-03 06:00"], "2027-04-29T22:00"),
        ("shift end", ["04-29 14:00", "04-30 06:00", "04-30 12:00", "05-01 06:00"], "2027-04-29T06:00"),
        ("day end", ["04-30 06:00", "05-01 06:00", "05-04 06:00"], "2027-04-29"),
        ("week end", ["05-03 00:00", "05-10 00:00"], "2027-W17"),
        ("month end", ["05-01 06:00", "06-01 06:00", "07-01 06:00", "08-01 00:00"], "2027-04"),
        ("first working day", ["05-03 06:00", "06-01 06:00"], "2027-05"),
        ("last working day", ["05-01 06:00", "06-01 06:00", "07-01 06:00", "07-31 06:00"], "2027-04"),
    ],
)
def test_every_moment_with_night_shifts_and_a_short_friday(moment, expected, label):
    shifts = {"early": {"mon-thu": "06:00-14:00", "fri": "08:00-12:00"}, "night": "22:00-06:00"}
    rule = At(moment, calendar(days=["mon-fri"], shifts=shifts))
    assert faces(rule, "2027-04-29T12:00", len(expected)) == expected
    assert rule.label(at(f"2027-{expected[0]}")) == label


def test_without_a_calendar_every_day_is_open():
    assert faces(At("day end"), "2027-03-27T12:00", 2, BERLIN) == ["03-27 23:00", "03-28 22:00"]
    with pytest.raises(UsageError, match="needs a calendar that has shifts"):
        At("shift end", calendar())


def test_shifts_across_clock_changes():
    days = calendar(BERLIN, shifts={"night": "22:00-02:15", "short": "02:15-02:45"})
    assert [face(shift.end) for shift in days.shifts(date(2027, 3, 27))] == ["03-27 01:45", "03-28 01:00"]
    assert [shift.name for shift in days.shifts(date(2027, 3, 28))] == ["night"]
    assert days.shift_at(at("2027-10-31T00:10")).day == date(2027, 10, 30)
    assert days.shift_at(at("2027-10-31T01:30")) is None


def test_a_night_shift_belongs_to_the_day_it_starts():
    rule = During(Every("4h"), calendar(days=["fri"], shifts={"night": "22:00-06:00"}))
    assert faces(rule, "2027-01-08", 3) == ["01-09 00:00", "01-09 04:00", "01-16 00:00"]
    assert rule.excuse(at("2027-01-08T04:00")) == "plant is closed on Thursdays"
    assert rule.excuse(at("2027-01-08T12:00")) == "plant is between shifts"


def test_every_counts_elapsed_time_from_its_anchor():
    rule = Every("90m", anchor="2027-03-28T00:10")
    assert faces(rule, "2027-03-28T00:10:01", 2, BERLIN) == ["03-28 00:40", "03-28 02:10"]
    assert faces(Every("7s", anchor="2027-01-01"), "2027-01-08T00:00:00.5", 1) == ["01-08 00:00:07"]
    for interval in ("0s", "500ms", "1.5s"):
        with pytest.raises(UsageError, match="whole number of seconds"):
            Every(interval)


def test_wrappers():
    hourly = Cron("@hourly")
    down = Except(hourly, ("2027-01-01T02:00", "2027-01-01T04:00"))
    assert faces(down, "2027-01-01", 2) == ["01-01 01:00", "01-01 04:00"]
    odd = Except(down, lambda instant: instant.hour % 2 == 0, "even hours")
    assert faces(odd, "2027-01-01", 2) == ["01-01 01:00", "01-01 05:00"]
    assert [odd.excuse(at(f"2027-01-01T0{hour}:00")) for hour in (3, 4, 5)] == [
        "it excepts down time",
        "it excepts even hours",
        None,
    ]
    bounded = Between(hourly, "2027-01-02T01:00", "2027-01-02T02:00")
    assert faces(bounded, "2027-01-01", 5) == ["01-02 01:00", "01-02 02:00"]


def test_a_filter_that_lets_nothing_through_gives_up():
    assert Except(Cron("@daily"), lambda instant: True).next_after(at("2027-01-01")) is None
    with pytest.raises(UsageError, match="100,000 instants in a row"):
        Except(Every("1s"), lambda instant: True).next_after(at("2027-01-01"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shifts": {"a": "06:00-14:00", "b": "13:00-20:00"}}, "shifts: 'a' and 'b' overlap on Mondays"),
        ({"shifts": {"a": "22:00-07:00", "b": {"mon": "06:00-14:00"}}}, "'a' and 'b' overlap on Sundays"),
        ({"shifts": {"a": "6-14"}}, "shifts: '6-14' is not the hours of a shift"),
        ({"shifts": {"a": "24:00-02:00"}}, "is not the hours of a shift"),
        ({"days": ["thur"]}, "days: 'thur' is not a day of the week. Did you mean 'thu'"),
        ({"closed": ["24-12"]}, "closed: '24-12' is not a date"),
        ({"closed": ["12-24..2027-12-26"]}, "is not a date"),
        ({"open": ["2027-02-29"]}, "open: '2027-02-29' is not a date"),
        ({"closed": ["2027-08-13..2027-08-02"]}, "ends before it starts"),
        ({"holidays": "Germany"}, "holidays: 'Germany' is not a country"),
        ({"holidays": "DE-XX"}, "DE has no region 'XX'"),
    ],
)
def test_bad_calendars_are_refused_by_name(keys, message):
    with pytest.raises(ConfigError, match=r"^calendars\.plant\.") as caught:
        calendar(**keys)
    assert message in str(caught.value)


def test_shifts_overlap_only_if_both_days_can_be_open():
    keys = {"days": ["mon-fri"], "shifts": {"a": "22:00-07:00", "b": {"mon": "06:00-14:00"}}}
    assert len(calendar(**keys).shifts(date(2027, 1, 4))) == 2
    with pytest.raises(ConfigError, match="overlap"):
        calendar(**keys, open=["2027-03-07"])
