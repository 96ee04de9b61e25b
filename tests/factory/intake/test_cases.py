"""The outside cases: small sheets with their right results, and files from real plants."""

from collections import Counter
from datetime import datetime

import pytest

from support import SHARED

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside cases are not beside this checkout")
SHEETS = SHARED / "sheets"
THREE = {"06:00": 100, "14:00": 200, "22:00": 300}
# The files, the options that the last is asked for, and the total or the sums by time of day.
PRODUCTION = [
    ("grow1.csv grow2.csv", {"mode": "replace"}, 1300),
    ("shift_column.csv", {}, THREE),
    ("shiftfile_early.csv shiftfile_late.csv", {}, 2400),
    ("night_sheet.csv", {}, 600),
    ("shift_end.csv", {"stamped": "end"}, {"13:59": 100, "21:59": 200, "05:59": 300}),
    ("past_midnight.xlsx", {}, {"01:05": 100}),
    ("qty_scrap.csv", {"columns": {"quantity": "Good"}}, 1000),
    ("plan_actual.csv", {"columns": {"quantity": "Actual"}}, 640),
    ("units.csv", {}, {"07:00": 500, "08:00": 2000, "09:00": 1000, "10:00": 9000}),
    ("daytotal.csv", {}, 1000),
    ("total_wrong.csv", {"totals": "skip"}, 300),
    ("status.csv", {"where": {"Status": "OK"}}, 100),
    ("months_hdr.xlsx", {"all_sheets": True, "columns": {"quantity": "Output"}}, 300),
    ("months.xlsx", {"all_sheets": True}, 300),
    ("wide_shift.csv", {}, {"06:00": 250, "14:00": 260, "22:00": 450}),
    ("wide_product.csv", {"wide": "product"}, 600),
    ("date_in_title.xlsx", {"set": {"date": "2026-10-13", "shift": "late"}}, {"14:00": 100}),
    ("merged.xlsx", {}, 600),
    *((name, {}, 100) for name in ("prefilled.xlsx", "footer.csv", "units_row.csv")),
    ("negative.csv", {}, 80),
    *((name, {}, 1334.5) for name in ("plain.xls", "plain.ods")),
]


def test_sheets_of_production(make_works):
    works = make_works(now="2026-11-01T12:00")
    for names, options, expected in PRODUCTION:
        *earlier, last = (SHEETS / name for name in names.split())
        with works.trial():
            for path in earlier:
                works.load("production", path)
            if options:
                assert "(inbox: " in works.refusal("production", last)
            works.load("production", last, **options)
            assert works.load("production", last, **options).added == 0
            sums = Counter()
            for at, _, quantity in works.production():
                sums[at[11:]] += quantity
                assert at[11:] >= "06" or at.startswith("2026-10-14")
        assert (sums if isinstance(expected, dict) else sums.total()) == expected, names


def test_sheets_of_incidents_and_staff(works):
    for name in ("staff_no_dob.csv", "staff_first_last.csv"):
        with works.trial():
            works.load("employees", SHEETS / name)
            assert works.rows("SELECT name FROM employees WHERE id = 'E1'") == [("Ann One",)]
    works.load("employees", SHEETS / "staff.csv")
    with works.trial():
        works.load("incidents", SHEETS / "inc1.csv")
        assert "--replace" in works.refusal("incidents", SHEETS / "inc2.csv")
        works.load("incidents", SHEETS / "inc2.csv", mode="replace")
        assert works.costs() == [40_000, 5000]
    done = works.load("incidents", SHEETS / "contractor.csv")
    assert (done.added, len(done.unpaid), works.costs()) == (3, 2, [None, 5_000_000, None])


def test_files_from_real_plants(desk):
    garments = SHARED / "files" / "garment-productivity.csv"
    columns = {"product": "department", "quantity": "over_time"}
    assert desk.counts("production", garments, columns=columns) == (1197, 0, 0)
    assert desk.counts("production", garments, columns=columns) == (0, 0, 1197)
    rows = desk.production()
    assert (rows[0][0][:10], rows[-1][0][:10]) == ("2015-01-01", "2015-03-11")
    assert sum(quantity for *_, quantity in rows) == 5_467_250

    columns = {"time": "Data", "type": "Critical Risk"}
    done = desk.load("incidents", SHARED / "files" / "incidents-brazil.csv", columns=columns)
    assert (done.added, done.history, done.without_employee) == (425, 425, 425)
    days = [
        datetime.fromtimestamp(at, desk.site.zone) for (at,) in desk.rows("SELECT occurred_at FROM incidents")
    ]
    assert sum((day.year, day.month) == (2016, 2) for day in days) == 31
