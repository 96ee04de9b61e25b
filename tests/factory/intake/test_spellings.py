"""Numbers and dates as people write them. Each case is a whole column."""

from datetime import date, datetime, time
from decimal import Decimal

import pytest

from jobs.factory.intake.cells import Fault, label
from jobs.factory.intake.dates import Dates, read_stamps
from jobs.factory.intake.numbers import read_numbers
from jobs.factory.money import find_currency


def numbers(cells, currency=None, decimal=None):
    values, asked = read_numbers(cells, currency and find_currency(currency), decimal)
    return [Fault(asked)] if asked else [values[cell] for cell in cells]


def causes(values):
    return " ".join(value.cause for value in values if isinstance(value, Fault))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["12", " 7 ", "", "-", "12.0", "1.20E+03", "\uff11\uff12", "+5"],
            [12, 7, None, None, 12, 1200, 12, 5],
        ),
        (["-5", "\u22125", "(5)", "5-", -5.0, "-0,5"], [-5, -5, -5, -5, -5, "-0.5"]),
        (["1.234", "12,5"], [1234, "12.5"]),
        (["1.234", "12.5"], ["1.234", "12.5"]),
        (["1,234", "0,125"], ["1.234", "0.125"]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1\u00a0234,5", "1\u202f000"], ["1234.5", 1000]),
        (["1'234.5", "1\u2019000", "12,34,567"], ["1234.5", 1000, 1234567]),
        ([0.1 + 0.2, 1.234, "0.30000000000000004"], ["0.3", "1.234", "0.3"]),
    ],
)
def test_quantities(cells, expected):
    assert numbers(cells) == [Decimal(n) if isinstance(n, str) else n for n in expected]


@pytest.mark.parametrize(
    ("cell", "currency", "minor"),
    [
        ("50,000.00", "NGN", 5_000_000),
        ("₦ 1,250.50", "NGN", 125_050),
        ("N1250", "NGN", 125_000),
        ("1250.5 ngn", "NGN", 125_050),
        ("1.250,50 €", "EUR", 125_050),
        ("€1250", "EUR", 125_000),
        ("1250,-", "EUR", 125_000),
        ("$1,250.0", "USD", 125_000),
        ("R$ 12,50", "BRL", 1250),
        ("1 250 kr.", "DKK", 125_000),
        ("¥1,250", "JPY", 1250),
        ("12.5", "KWD", 12_500),
    ],
)
def test_costs(cell, currency, minor):
    assert numbers([cell], currency) == [minor]


@pytest.mark.parametrize(
    ("cells", "currency", "words"),
    [
        (["1.234"], None, "It is 1234: --decimal comma"),
        (["1,250", "980"], None, "It is 1250: --decimal point"),
        (["12.500"], "NGN", "--decimal"),
        (["KWD 1.500"], "KWD", "--decimal"),
        (["1.5", "2.5", "3,5"], None, "suits a decimal comma"),
        (["$12"], "NGN", "the plant's currency, NGN"),
        (["12.3456"], "NGN", "more than 2 decimals"),
        (["12.5"], "JPY", "more than 0 decimals"),
        (["12 kg"], None, "'kg' beside the number"),
        (["#DIV/0!"], None, "error value"),
        (["5k"], "NGN", "'k' beside the number"),
        (["-"], "NGN", "Write 0 for nothing"),
        (["1e999"], None, "15 digits"),
        ([date(2027, 1, 1)], None, "a date"),
        *(([cell], "NGN", "negative") for cell in ("-5", "(5)", -5.0)),
        *(([cell], None, "not a number") for cell in ("NaN", "inf", "1,2,3", "12 34", ".", float("nan"))),
    ],
)
def test_doubtful_numbers_are_refused(cells, currency, words):
    assert words in causes(numbers(cells, currency))


def test_the_decimal_option_settles_a_column():
    assert numbers(["1.234"], decimal="comma") == [1234]
    assert numbers(["1,234"], decimal="comma") == [Decimal("1.234")]


def stamps(cells, order=None):
    def spelt(day, clock):
        hours = clock and "{:02}:{:02}".format(*divmod(clock.seconds // 60, 60))
        offset = clock and clock.offset is not None and f"{clock.offset / 3600:+g}"
        return " ".join(str(part) for part in (day, hours, offset) if part)

    found, asked = read_stamps(cells, Dates(date(2027, 2, 1), 2069, order))
    if asked:
        return [Fault(asked)]
    return [stamp if isinstance(stamp, Fault) else spelt(*stamp) for stamp in map(found.get, cells)]


@pytest.mark.parametrize(
    ("expected", "cells"),
    [
        ("2027-01-14", ["2027-01-14", "2027/1/14", "20270114", "14.01.2027", "1/14/27", "14/01/27", "46401"]),
        ("2027-01-04", ["4 Jan 2027", "04-JAN-27", "Jan 4, 2027", "Monday, January 4th 2027", "04Jan2027"]),
        ("2027-01-04", ["4. Januar 2027", "4 janv. 2027", "4 de enero de 2027", "2027年1月4日", 46391.0]),
        ("2026-03-04", ["4 March 2026", "4 März 2026", "4 mars 2026", date(2026, 3, 4)]),
        ("2027-01-14 18:30", ["2027-01-14T18:30:00.123", "1/14/2027 6:30:00\u202fPM", "14.01.2027, 18h30"]),
        ("2027-01-14 18:30", ["Jan 14, 2027 at 6:30 p.m.", 46401.7708333, datetime(2027, 1, 14, 18, 30)]),
        ("2027-01-14 18:30", ["14.01.2027 18.30", "14/01/2027 - 18:30", "46401,7708333"]),
        ("2027-01-14 00:05", ["2027-01-14 12:05 AM"]),
        ("2027-01-14 18:30 +0", ["2027-01-14T18:30Z", "2027-01-14 18:30 UTC"]),
        ("2027-01-14 18:30 -3.5", ["2027-01-14T18:30:00-03:30", "2027-01-14 18:30 -0330"]),
        ("06:00", ["6:00", "06.00", "0600", "6 am", "6h", time(6), 0.25]),
        ("24:00", ["24:00"]),
        ("", ["", " ", "Thursday"]),
    ],
)
def test_dates_and_times(expected, cells):
    assert {cell: stamps([cell])[0] for cell in cells} == dict.fromkeys(cells, expected)


def test_one_date_settles_the_order_of_its_column():
    assert stamps(["02/01/2027", "13/01/2027"]) == ["2027-01-02", "2027-01-13"]
    assert stamps(["01/02/2027", "1/13/2027"]) == ["2027-01-02", "2027-01-13"]
    assert stamps(["01/01/2027", "2027-01-05"]) == ["2027-01-01", "2027-01-05"]
    assert stamps(["02/01/2027"], "mdy") == ["2027-02-01"]
    assert stamps(["27-01-14"], "ymd") == ["2027-01-14"]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["02/01/2027"], "01 February 2027: --date-order mdy"),
        (["27-01-14"], "--date-order ymd"),
        (["13/01/2027", "14/01/2027", "01/15/2027"], "is month-first, but other dates in the column are day"),
        (["2027-02-30"], "not a day of the calendar"),
        (["2027-01-14 48:00"], "not a time of day"),
        (["2027-01-14 13:00 PM"], "not a time of day"),
        (["2027-01-14 10:00 EST"], "not a time of day"),
        (["0.25"], "a fraction of a day"),
        *(([cell], "not a date") for cell in ("soon", "14 Jan", "Jan 2027", "14 Foo 2027", 6.3, "9" * 99)),
    ],
)
def test_doubtful_dates_are_refused(cells, words):
    assert words in causes(stamps(cells))


def test_names_are_tidied_and_what_a_spreadsheet_broke_is_refused():
    assert label(" Cafe\u0301\u00a0\n noir\0") == "Café noir"
    assert [label(cell) for cell in ("=1+1", "#7", 7.0)] == ["=1+1", "#7", "7"]
    assert all(isinstance(label(cell), Fault) for cell in ("#N/A", "#REF!", "1.23457E+11", "x" * 201))
