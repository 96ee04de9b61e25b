import json
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest

from minutely import Cron, UsageError
from minutely.schedule import build
from schedule_support import BERLIN, at, face, next_few
from support import SHARED


def outside_cases(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the outside cases in {name} are not beside this checkout")
    return [json.loads(line) for line in (SHARED / name).read_text(encoding="utf-8").splitlines()]


def refusal(expression):
    try:
        build.require_firing(
            build.era("x", build.Timing("UTC", cron=expression)), at("2027-01-01").timestamp()
        )
    except UsageError as error:
        return str(error)
    return None


def test_outside_cases_of_next_firings():
    cases = outside_cases("cron.jsonl")
    found = [
        [
            one.isoformat()
            for one in next_few(
                Cron(case["cron"]), at(case["after"], ZoneInfo(case["zone"])), len(case["next"])
            )
        ]
        for case in cases
    ]
    assert cases
    assert found == [case["next"] for case in cases]


def test_outside_cases_of_invalid_expressions():
    cases = outside_cases("cron-invalid.jsonl")
    assert cases
    assert [case["cron"] for case in cases if refusal(case["cron"]) is None] == []


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        ("30 2 * * *", "2027-03-27T12:00", ["03-28 01:00", "03-29 00:30"]),
        ("0,30 2,3 * * *", "2027-03-28T00:00", ["03-28 01:00", "03-28 01:30", "03-29 00:00"]),
        ("30 * * * *", "2027-03-28T01:00", ["03-28 00:30", "03-28 01:30"]),
        ("30 2 * * *", "2027-10-30T12:00", ["10-31 00:30", "11-01 01:30"]),
        ("30 2 * * *", "2027-10-31T01:10Z", ["11-01 01:30"]),
        ("30 * * * *", "2027-10-31T00:00Z", ["10-31 00:30", "10-31 01:30", "10-31 02:30"]),
        ("0 20 * * *", "2027-10-31T00:00", ["10-31 19:00", "11-01 19:00", "11-02 19:00"]),
    ],
)
def test_clock_changes_in_berlin_told_in_utc(expression, after, expected):
    assert [face(one) for one in next_few(Cron(expression), at(after, BERLIN), len(expected))] == expected


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        *((f"* * {sunday}", "01-03 01-10") for sunday in ("0", "7", "sun", "SUN-SUN", "7-7", "7-0")),
        ("* * 4", "01-07 01-14"),
        ("* * 0-7", "01-02 01-03 01-04"),
        ("* * fri-mon", "01-02 01-03 01-04 01-08"),
        ("5-5 * *", "01-05 02-05"),
        ("L * *", "01-31 02-28"),
        ("LW * *", "01-29 02-26 03-31"),
        ("1W may *", "05-03"),
        ("31W * *", "01-29 03-31 05-31"),
        ("1W,15W * *", "01-15 02-01"),
        ("* * 5L", "01-29 02-26"),
        ("* * fri#2", "01-08 02-12"),
        ("* * 1#5", "03-29 05-31"),
        ("* * 6,1#2", "01-02 01-09 01-11"),
        ("5 * 5#2", "01-05 01-08 02-05"),
        ("*/2 * mon", "01-11 01-25"),
        ("29 2 *", "02-29"),
    ],
)
def test_days(days, expected):
    found = next_few(Cron(f"0 0 {days}"), at("2027-01-01"), len(expected.split()))
    assert " ".join(face(one)[:5] for one in found) == expected


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("0 0 31 4 *", "can never fire"),
        ("0 0 30W 2 *", "can never fire"),
        ("* * * * * *", "needs five fields"),
        ("0 24 * * *", "the hour must be from 0 to 23"),
        ("0 0 0 * *", "the day of the month must be from 1 to 31"),
        ("h * * * *", "cannot be read as the minute"),
        ("@dayly", "Did you mean '@daily'"),
        ("#(9-3) * * * *", "runs backwards"),
        ("1," * 600 + "1 * * * *", "at most 1000 characters"),
    ],
)
def test_refusals_say_why(expression, cause):
    assert cause in refusal(expression)


def test_hashed_fields_are_spread_by_name_and_keep_to_their_range():
    def first(expression, name):
        return Cron(expression, name=name).next_after(at("2026-12-31T23:59:59"))

    found = [first("#monthly@midnight", f"trigger{number}") for number in range(200)]
    assert {one.hour for one in found} == {0, 1, 2}
    assert {one.day for one in found} == set(range(1, 29))
    assert face(first("#daily", "backup")) == "01-01 10:23"  # a release must never move it
    assert face(first("@daily", "backup")) == "01-01 00:00"
    with pytest.raises(UsageError, match="needs a name"):
        Cron("#hourly")


def test_its_own_zone_wins_over_the_instants():
    assert (
        face(Cron("0 9 * * *", timezone="Asia/Tokyo").next_after(at("2027-01-01T01:00", UTC)))
        == "01-02 00:00"
    )


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("30 2 * * *", "at 02:30 every day"),
        ("*/15 9-17 * * mon-fri", "every 15 minutes of hours 9 to 17 on Monday to Friday"),
        ("7 * * * *", "at minute 7 of every hour"),
        ("0 8 * 1,7 5L", "at 08:00 on the month's last Friday in January and July"),
        ("0 8 1 * 1", "at 08:00 on day 1 of the month and on Monday"),
    ],
)
def test_words(expression, words):
    assert Cron(expression).describe() == words
