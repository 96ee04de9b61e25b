"""Repeats, overlaps, sources, voids and corrections."""

import random
import re
from collections import Counter
from datetime import date, datetime
from decimal import Decimal

import pytest

from factory_sites import simulated_plant
from jobs.factory.audit import audit
from jobs.factory.intake import import_file, record_employee, record_incident, record_production, void
from minutely import MinutelyError, UsageError


def made(*quantities):
    return "time,product,quantity\n" + "".join(f"2027-01-04 07:00,Food,{number}\n" for number in quantities)


def hurt(*rows):
    lines = (f"{own_id},2027-01-04 07:00,Burn,{who},{cost}\n" for own_id, who, cost in rows)
    return "id,time,type,employee,cost\n" + "".join(lines)


def test_overlaps_add_nothing_and_identical_rows_both_count(desk):
    assert desk.counts("production", made(5, 5, 6)) == (3, 0, 0)
    assert desk.counts("production", made(5, 5, 6)) == (0, 0, 3)
    assert desk.counts("production", made(5, 7, 5, 5), mode="add") == (2, 0, 2)
    assert sorted(quantity for *_, quantity in desk.production()) == [5, 5, 5, 6, 7]


def test_equal_rows_of_two_sources_both_count_and_it_is_told(desk):
    desk.load("production", made(5), source="Line 1")
    done = desk.load("production", made(5), source="line 2")
    assert (done.added, done.notes) == (
        1,
        ["Also stored under source 'line 1', and counted for both: 1 row."],
    )
    assert desk.counts("production", made(5), source=" LINE 1") == (0, 0, 1)


def test_no_file_brings_a_voided_row_back(desk):
    desk.load("production", made(5, 5))
    desk.load("incidents", hurt(("a", "E1", 10)))
    void(desk.site, "production", 1)
    void(desk.site, "incidents", id="a")
    assert desk.load("production", made(5, 5)).voided == 1
    for row in (("a", "E1", 10), ("a", "E1", 20), ("", "E1", 10)):
        assert desk.load("incidents", hurt(row)).voided == 1
    assert (len(desk.production()), desk.costs()) == (1, [])


def test_a_known_id_with_new_values_is_a_correction_that_the_old_file_does_not_undo(desk):
    first = hurt(("01", "E1", 10), ("2", "E1", 10))
    assert desk.counts("incidents", first) == (2, 0, 0)
    assert desk.counts("incidents", hurt(("1", "E1", 30), ("2", "first worker", 10))) == (0, 1, 1)
    assert "later corrections stand: id 1" in desk.load("incidents", first).notes[0]
    assert desk.costs() == [3000, 1000]
    assert desk.counts("incidents", hurt(("1", "E1", 10))) == (0, 1, 0)


def test_an_export_that_has_not_changed_leaves_a_correction_by_hand(desk):
    desk.load("incidents", hurt(("a", "E1", 10)))
    assert record_incident(desk.site, "Burn", employee="E1", cost=25, at="2027-01-04 07:00", id="a")[:2] == (
        1,
        "corrected",
    )
    assert desk.counts("incidents", hurt(("a", "E1", 10), ("b", "E3", 10))) == (1, 0, 1)
    assert desk.costs() == [2500, 1000]


def test_one_id_on_two_lines(desk):
    assert "line 3: id 'a' is also on line 2" in desk.refusal(
        "incidents", hurt(("a", "E1", 1), ("a", "E1", 2))
    )
    assert desk.counts("incidents", hurt(("a", "E1", 1), ("a", "E1", 1))) == (1, 0, 1)


def test_an_export_that_gains_or_loses_its_ids_adds_nothing(desk):
    desk.load("incidents", hurt(("", "E1", 10)))
    assert desk.counts("incidents", hurt(("a", "E1", 10))) == (0, 0, 1)
    assert desk.counts("incidents", hurt(("a", "E1", 20))) == (0, 1, 0)
    assert desk.counts("incidents", hurt(("", "E1", 20))) == (0, 0, 1)
    assert desk.counts("incidents", hurt(("b", "E1", 20))) == (1, 0, 0)


def test_an_incident_that_differs_only_in_cost_is_never_paid_twice(desk):
    desk.load("incidents", hurt(("", "E1", 10)))
    for rows in (
        [("", "E1", 20)],
        [("", "First Worker", "")],
        [("a", "E1", 20)],
    ):
        assert "--replace" in desk.refusal("incidents", hurt(*rows))
    for cost in (10, 20):
        with pytest.raises(MinutelyError, match="paid twice"):
            record_incident(desk.site, "burn", employee="E1", cost=cost, at="2027-01-04 07:00")
    void(desk.site, "incidents", 1)
    desk.load("incidents", hurt(("", "E1", 20)))
    assert desk.costs() == [2000]


def test_a_file_stays_known_after_tariffs_and_staff_change(desk):
    text = hurt(("", "First Worker", ""))
    desk.load("incidents", text)
    desk.box.configure((desk.box.root / "tick.toml").read_text("utf-8").replace("= 50000\n", "= 70000\n"))
    record_employee(desk.site, "E9", "First Worker", age=30)
    assert desk.counts("incidents", text) == (0, 0, 1)
    assert desk.costs() == [5_000_000]


def test_what_an_import_of_incidents_stores_and_says(desk):
    text = """date,type,employee id,employee,cost
2026-12-31,Burn,7,,
2027-01-05, BURN ,,first worker,0
2027-01-06,Cut,e1,First Worker,12.5
2027-01-07,cut,,,
"""
    mixed_up = desk.load("incidents", text.replace("e1", "E3"), dry_run=True)
    assert "(Cut, First Worker (E3)) is reported and unpaid" in mixed_up.unpaid[0]
    trial = desk.load("incidents", text, dry_run=True)
    assert desk.costs() == []
    done = desk.load("incidents", text)
    for each in (trial, done):
        assert (each.added, each.history, each.without_employee, each.new_names) == (4, 1, 1, ["Cut"])
    assert done.total == 5_001_250
    assert desk.rows("SELECT type, employee_id, age, cost FROM incidents ORDER BY id") == [
        ("Burn", "007", 46, 5_000_000),
        ("Burn", "E1", 36, 0),
        ("Cut", "E1", 37, 1250),
        ("Cut", None, None, None),
    ]


def test_employees_are_updated_by_id_and_lose_nothing(desk):
    text = "Employee ID,Name,Age\n7,New Name,99\nE4,Fourth Worker,40\n"
    assert desk.counts("employees", text) == (1, 1, 0)
    desk.box.advance("400d")
    assert desk.counts("employees", text) == (0, 0, 2)
    assert desk.rows("SELECT name, birth_date FROM employees WHERE id = '007'") == [
        ("New Name", "1980-05-05")
    ]
    bad = "id,name,dob\nA,One,14/03/85\nA,Two,14/03/85\nB,Three,1985\nC,,2027-01-01\n"
    message = desk.refusal("employees", bad)
    assert re.findall(r"line (\d):", message) == ["3", "4", "5"]


def test_a_report_imports_again_as_known_and_a_late_row_revises_it(make_desk):
    desk = make_desk(now="2027-01-04T06:00")
    desk.box.tick()
    desk.box.set_clock("2027-01-04T09:00")
    desk.load("production", made(5, 1.5))
    desk.load("production", made(5), source="line 2")
    desk.load("incidents", hurt(("a", "007", ""), ("", "E1", 12.5), ("", "", "")))
    desk.box.set_clock("2027-01-05T00:00")
    desk.box.drain()
    reports = desk.site.reports
    assert desk.counts("production", reports / "production/2027-01-04.xlsx") == (0, 0, 3)
    assert desk.counts("incidents", reports / "incident/2027-01-04_0600.xlsx") == (0, 0, 3)
    assert desk.load("production", made(9), mode="add").revised == ["production/2027-01-04.xlsx"]
    desk.box.drain()
    assert desk.counts("production", reports / "production/2027-01-04_r2.xlsx") == (0, 0, 4)
    assert audit(desk.site).differences == []


def test_random_overlapping_exports_and_voids_leave_each_row_once(desk):
    chance = random.Random(6)
    log = [
        (f"2027-01-{day:02} 07:00", "Food", chance.randint(1, 2)) for day in range(4, 20) for _ in range(3)
    ]
    seen, voided = Counter(), Counter()
    for _ in range(25):
        start = chance.randrange(len(log))
        rows = log[start : start + chance.randint(1, 15)]
        chance.shuffle(rows)
        desk.load(
            "production",
            "time,product,quantity\n" + "".join("{},{},{}\n".format(*row) for row in rows),
            mode="add",
        )
        seen |= Counter(rows)
        if chance.random() < 0.4 and desk.production():
            voided[desk.production()[0]] += 1
            void(desk.site, "production", *desk.rows("SELECT id FROM production ORDER BY occurred_at, id")[0])
        assert Counter(desk.production()) == seen - voided


def test_records_from_python(desk):
    site = desk.site
    assert record_production(site, "food", Decimal("1.234"))[:2] == (1, "added")
    record_production(site, "Food", "1,200", at=date(2027, 1, 4))
    for change in ("added", "already known"):
        assert (
            record_production(site, "Food", 3, at=datetime.fromisoformat("2027-01-05T06:00Z"), id="x").change
            == change
        )
    assert desk.production() == [
        ("2027-01-04 00:00", "Food", 1200),
        ("2027-01-05 07:00", "Food", 3),
        ("2027-11-01 12:00", "Food", 1.234),
    ]
    for action, words in [
        (lambda: record_production(site, "Food", 1, at="04/01/27"), "must start with its year"),
        (lambda: record_production(site, "Food", 1, at="2028-01-01"), "in the future"),
        (lambda: record_production(site, " ", "x"), "product is empty.*not a number"),
        (lambda: record_production(site, "Food", ""), "quantity is empty"),
        (lambda: record_employee(site, "E5", ""), "name is empty"),
        (lambda: void(site, "production", 1, 99), "99 of production does not exist"),
        (lambda: void(site, "production", id="x", source="elsewhere"), "No record"),
        (lambda: import_file(site, "production", "a.csv", columns={"prodct": "A"}), "mean 'product'"),
    ]:
        with pytest.raises(MinutelyError, match=words):
            action()
    assert len(desk.production()) == 3


def test_a_simulated_site_refuses_real_records(make_site, tmp_path):
    site = simulated_plant(make_site, "2027-01-05T00:00").site
    (tmp_path / "a.csv").write_text(made(5), "utf-8")
    for action in (
        lambda: import_file(site, "production", tmp_path / "a.csv"),
        lambda: record_incident(site, "Burn"),
        lambda: record_employee(site, "E1", "First Worker"),
    ):
        with pytest.raises(UsageError, match="never share a site"):
            action()


def test_equal_rows_in_the_two_passes_of_a_repeated_hour_both_count(desk):
    def export(*times):
        return "time,product,quantity\n" + "".join(f"2027-10-31T{time},Food,100\n" for time in times)

    assert desk.counts("production", export("00:30Z")) == (1, 0, 0)
    assert desk.counts("production", export("01:30Z")) == (1, 0, 0)
    assert desk.counts("production", export("02:30+01:00", "02:30+02:00")) == (0, 0, 2)
    assert desk.counts("production", export("02:30", "02:30")) == (0, 0, 2)
