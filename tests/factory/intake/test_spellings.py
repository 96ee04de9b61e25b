"""Numbers and dates as people write them. Each case is a whole column."""

from datetime import date, datetime, time
from decimal import Decimal

import pytest

from jobs.factory.intake.cells import Fault, Priced, label
from jobs.factory.intake.dates import Dates, read_stamps
from jobs.factory.intake.numbers import read_numbers
from jobs.factory.money import find_currency


def numbers(cells, currency=None, separator=",", decimal=None):
    values = read_numbers(cells, currency and find_currency(currency), decimal, separator).values
    return [values[cell] for cell in cells]


def causes(values):
    return " ".join(value.cause for value in values if isinstance(value, Fault))


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["12", " 7 ", "", "12.0", "1.20E+03", "\uff11\uff12", "+5"], ",", [12, 7, None, 12, 1200, 12, 5]),
        (["1,234", "980"], ",", [1234, 980]),
        (["12.500", "1.234"], ";", [12500, 1234]),
        (["1.234", "12,5"], ";", [1234, "12.5"]),
        (["1.234", "12.5"], ";", ["1.234", "12.5"]),
        (["1,234", "0,125"], ",", ["1.234", "0.125"]),
        (["1.234", "1.234.567"], ",", [1234, 1234567]),
        (["1\u00a0234,5", "1\u202f000"], "\t", ["1234.5", 1000]),
        (["1'234.5", "1\u2019000", "12,34,567"], ",", ["1234.5", 1000, 1234567]),
        ([0.1 + 0.2, 1.234, "0.30000000000000004"], "", ["0.3", "1.234", "0.3"]),
    ],
)
def test_quantities(cells, separator, expected):
    assert numbers(cells, None, separator) == [Decimal(n) if isinstance(n, str) else n for n in expected]


@pytest.mark.parametrize(
    ("cell", "currency", "minor"),
    [
        ("50,000", "NGN", 5_000_000),
        ("₦ 1,250.50", "NGN", 125_050),
        ("N1,250", "NGN", 125_000),
        ("1250.5 ngn", "NGN", 125_050),
        ("1.250,50 €", "EUR", 125_050),
        ("€1.250", "EUR", 125_000),
        ("1.250,-", "EUR", 125_000),
        ("$1,250", "USD", 125_000),
        ("R$ 12,50", "BRL", 1250),
        ("1 250 kr.", "DKK", 125_000),
        ("¥1,250", "JPY", 1250),
        ("12.5", "KWD", 12_500),
        (Priced(12.5, "€"), "EUR", 1250),
    ],
)
def test_costs(cell, currency, minor):
    assert numbers([cell], currency) == [minor]


@pytest.mark.parametrize(
    ("cells", "currency", "separator", "words"),
    [
        (["1.234"], None, ",", "can be 1.234 (--decimal point) or 1234 (--decimal comma)"),
        (["1.234"], None, ";", "--decimal"),
        (["1,250"], None, ";", "--decimal"),
        (["1,250"], None, "", "--decimal"),
        (["12.500"], "NGN", ",", "--decimal"),
        (["KWD 1.500"], "KWD", ",", "--decimal"),
        (["1.5", "2.5", "3,5"], None, ",", "suits a decimal comma"),
        (["$12"], "NGN", ",", "the plant's currency, NGN"),
        ([Priced(12.0, "$")], "EUR", "", "another currency"),
        (["12.3456"], "NGN", ",", "more than 2 decimals"),
        (["12.5"], "JPY", ",", "more than 0 decimals"),
        (["12 kg"], None, ",", "'kg' beside the number"),
        (["#DIV/0!"], None, ",", "error value"),
        (["5k"], "NGN", ",", "'k' beside the number"),
        (["-"], "NGN", ",", "Write 0 for nothing"),
        (["1e999"], None, ",", "15 digits"),
        ([date(2027, 1, 1)], None, "", "a date"),
        *(([cell], None, ",", "negative") for cell in ("-5", "\u22125", "(5)", "5-", -5.0)),
        *(
            ([cell], None, ",", "not a number")
            for cell in ("NaN", "inf", "1,2,3", "12 34", ".", float("nan"))
        ),
    ],
)
def test_doubtful_numbers_are_refused(cells, currency, separator, words):
    assert words in causes(numbers(cells, currency, separator))


@pytest.mark.parametrize(
    ("cell", "separator", "thousands_in", "in_doubt_in"),
    [("1,250", ",", "America/Chicago", "Europe/Berlin"), ("1.250", ";", "Europe/Berlin", "America/Chicago")],
)
def test_the_plants_own_decimal_mark_is_never_guessed_away(cell, separator, thousands_in, in_doubt_in):
    assert read_numbers([cell], None, None, separator, thousands_in).values[cell] == 1250
    assert "--decimal" in read_numbers([cell], None, None, separator, in_doubt_in).values[cell].cause


def test_the_decimal_option_settles_a_column():
    assert numbers(["1.234"], decimal="comma") == [1234]
    assert numbers(["1,234"], decimal="comma") == [Decimal("1.234")]


def test_a_reading_that_no_other_number_confirms_is_told():
    assert "1,234 was read as 1234" in read_numbers(["1,234", "5"], None, None, ",").note
    assert not read_numbers(["1,234", "5.5"], None, None, ",").note


def stamps(cells, order=None):
    def spelt(day, clock):
        hours = clock and "{:02}:{:02}".format(*divmod(clock.seconds // 60, 60))
        offset = clock and clock.offset is not None and f"{clock.offset / 3600:+g}"
        return " ".join(str(part) for part in (day, hours, offset) if part)

    found = read_stamps(cells, Dates(date(2027, 2, 1), 2069, order))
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
        (["02/01/2027"], "02 January 2027 (--date-order dmy) or 01 February 2027 (--date-order mdy)"),
        (["27-01-14"], "--date-order ymd"),
        (["13/01/2027", "14/01/2027", "01/15/2027"], "is month-first, but other dates in the column are day"),
        (["2027-02-30"], "not a day of the calendar"),
        (["2027-01-14 25:00"], "not a time of day"),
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
