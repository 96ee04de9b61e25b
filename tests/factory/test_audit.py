import re
from collections import Counter
from datetime import datetime, timedelta
from random import Random

import pytest

from factory_sites import real_plant
from jobs.factory import reporting
from jobs.factory.intake.importing import import_file
from jobs.factory.reports import find_reports


def one_shift_a_week(text):
    text = re.sub(r"(?m)^days = .*", 'days = ["fri"]', text)
    return re.sub(r"(?m)^shifts = .*", 'shifts = { night = "22:00-06:00" }', text)


@pytest.fixture
def plant(make_site):
    """One report of each kind, and a record of each kind that is in none."""
    plant = real_plant(make_site, "2027-01-29T00:00", one_shift_a_week)
    for when in ("2027-01-29T23:00", "2026-06-01T00:00"):
        plant.produce(when, 10)
        plant.injure(when, 500)
    plant.run_until("2027-02-01T00:00")
    return plant


BY_HAND = [
    ("UPDATE production SET quantity = 11 WHERE id = 1", r"2027-01-29.xlsx has \(.*Food, 10, 1\) in row 2"),
    ("UPDATE production SET quantity = 11 WHERE id = 2", "Row 2 of production was changed by hand"),
    ("UPDATE production SET occurred_at = 0 WHERE id = 1", "Row 1 of production was changed by hand"),
    ("DELETE FROM production WHERE id = 2", "Rows of production were deleted by hand"),
    ("INSERT INTO production (occurred_at, product, quantity) VALUES (0, 'Food', 1)", "added by hand"),
    ("UPDATE incidents SET cost = 600 WHERE id = 1", "employee 1 has had ₦1.00 less than was owed"),
    ("UPDATE incidents SET employee_id = '2' WHERE id = 2", "Row 2 of incidents was changed by hand"),
    ("UPDATE incidents SET compensation_id = NULL", "compensation 1 paid it"),
    ("UPDATE incidents SET compensation_id = 1", "Incident 2 .* has not been paid"),
    ("DELETE FROM incidents WHERE id = 1", "₦5.00 more than was owed"),
    ("UPDATE employees SET name = 'Other' WHERE id = '2'", "Row 2 of employees was changed by hand"),
    ("DELETE FROM employees WHERE id = '2'", "Rows of employees were deleted by hand"),
    ("UPDATE compensations SET amount = 499", "is down for ₦4.99"),
    ("UPDATE compensation_items SET amount = 499", "make ₦4.99"),
    ("DELETE FROM compensations", "2027-01.xlsx has .*First Worker"),
    ("DELETE FROM reports WHERE kind = 'production'", "of reports was deleted by hand"),
    ("DELETE FROM workbooks", "the database's copy is missing"),
    ("UPDATE reports SET mail_id = NULL", "was never mailed"),
    ("UPDATE reports SET mail_id = 1", "does not carry this workbook"),
]


def test_every_change_by_hand_is_named(plant):
    class Undo(Exception):
        pass

    for statement, named in BY_HAND:
        with pytest.raises(Undo), plant.site.transaction() as tx:
            tx.execute(statement)
            assert re.search(named, "\n".join(plant.differences())), statement
            raise Undo
    assert plant.differences() == []


def test_text_typed_into_a_number_column_is_named(plant):
    if plant.site.shared:
        pytest.skip("PostgreSQL refuses such a value")
    plant.sql("UPDATE production SET quantity = 'ten' WHERE id = 1")
    plant.sql("UPDATE incidents SET cost = '5,00' WHERE id = 1")
    assert sum("was changed by hand" in difference for difference in plant.differences()) == 2


def test_each_workbook_holds_the_rows_that_its_hash_stands_for(plant):
    plant.sql("UPDATE reports SET records_sha256 = NULL")
    assert plant.differences() == []


def test_a_missing_or_altered_workbook_fails_until_it_is_fetched(plant):
    (plant.site.reports / "production/2027-01-29.xlsx").unlink()
    altered = plant.site.reports / "compensation/2027-01.xlsx"
    altered.write_bytes(b"saved again")
    failed = plant.box.command("factory", "audit")
    assert failed.returncode == 1
    assert "2027-01-29.xlsx is missing" in failed.stdout and "2027-01.xlsx has been altered" in failed.stdout
    altered.unlink()
    assert len(plant.box.command("factory", "fetch").stdout.splitlines()) == 2
    assert plant.differences() == []


def test_a_revision_is_a_difference_until_it_is_made(plant):
    for _ in range(2):
        plant.produce("2027-01-29T23:30", 1)
        (queued,) = plant.differences()
        assert queued.startswith("To be revised by the next tick: production/2027-01-29")
        plant.box.drain()
        assert plant.differences() == []
    plant.produce("2027-01-29T23:30", 1)
    plant.sql("UPDATE jobs SET state = 'cancelled' WHERE state = 'waiting'")
    assert "no revision is queued" in plant.differences()[0]


def test_a_waiting_mail_is_a_difference_once_it_is_overdue(plant):
    reporting.on_demand(plant.site, "compensation", "2027-01", send=True)
    assert plant.differences() == []
    plant.box.advance("61m")
    assert "has not been sent yet" in plant.differences()[0]
    plant.box.drain()
    assert plant.differences() == []


def test_a_mail_that_met_trouble_is_a_difference_at_once(plant):
    text = (plant.box.root / "tick.toml").read_text(encoding="utf-8")
    missing = f'transport = "sendmail"\nsendmail_command = [{str(plant.box.root / "absent")!r}]'
    plant.box.configure(text.replace('transport = "file"', missing))
    reporting.on_demand(plant.site, "compensation", "2027-01", send=True)
    plant.box.drain()
    assert "has not been sent yet" in plant.differences()[0]


def test_a_period_whose_job_was_cancelled_is_named(plant):
    plant.produce("2027-02-03T00:00", 1)
    plant.box.set_clock("2027-02-07T00:00")
    plant.box.tick()
    plant.sql("UPDATE jobs SET state = 'cancelled' WHERE state = 'waiting'")
    plant.run_until("2027-02-14T00:00")
    (gap,) = plant.differences()
    assert "No production report covers 2027-01-30 06:00:00 to 2027-02-06 06:00:00" in gap


def test_the_audit_needs_no_old_jobs_or_sent_mail(plant):
    from minutely.store import mails

    assert mails.prune(plant.site.db, plant.site.time() + 1, 100) == 3
    plant.sql("DELETE FROM jobs")
    assert plant.differences() == []


@pytest.mark.parametrize("seed", range(2))
def test_random_imports_corrections_and_voids_keep_the_books_right(make_site, tmp_path, seed):
    random, now = Random(seed), datetime(2027, 1, 15)
    plant = real_plant(make_site, now.isoformat(), one_shift_a_week, zone="Europe/Berlin")
    truth = {"production": {}, "incidents": {}}
    voided = set()

    def values(table):
        when = now - timedelta(days=random.randrange(1, 30), hours=random.randrange(4, 20))
        if table == "production":
            return when, random.choice(["Food", "Glue"]), random.randrange(1000)
        return when, random.choice(["Burn", "Fall"]), random.choice(["1", "2", ""]), random.randrange(1000)

    while now < datetime(2027, 3, 20):
        table = random.choice(list(truth))
        rows = {f"R{random.randrange(16)}": values(table) for _ in range(random.randint(1, 5))}
        header = "id,time,product,quantity" if table == "production" else "id,time,type,employee,cost"
        lines = [",".join(map(str, (key, *row))) for key, row in rows.items()]
        (tmp_path / "in.csv").write_text("\n".join([header, *lines]), encoding="utf-8")
        import_file(plant.site, table, tmp_path / "in.csv", mode="add", stamped="start")
        truth[table] |= {key: row for key, row in rows.items() if (table, key) not in voided}
        if truth[table] and random.random() < 0.4:
            key = random.choice(list(truth[table]))
            plant.void(table, plant.rows(f"SELECT id FROM {table} WHERE external_id = ?", key)[0][0])
            del truth[table][key]
            voided.add((table, key))
        if random.random() < 0.6:
            now += timedelta(days=random.randint(1, 14))
            plant.run_until(now.isoformat())
    plant.run_until("2027-05-01T00:00")

    assert plant.differences() == []
    owed, paid = Counter(), Counter()
    for when, _, employee, cost in truth["incidents"].values():
        owed[employee] += cost if employee and when.year == 2027 else 0
    for name in plant.files("compensation"):
        for _, _, amount, employee, _, brought, carried, _ in plant.records(f"compensation/{name}", 8):
            paid[employee] += amount + carried - brought
    assert paid == owed
    reports = find_reports(plant.site, "kind = 'production'")
    latest = {report.label: report.path for report in reports}
    reported = [row for path in latest.values() for row in plant.records(path)]
    first = reports[0].period.start.replace(tzinfo=None)
    assert sorted(reported) == sorted(row for row in truth["production"].values() if row[0] >= first)
    assert any(report.revision > 1 for report in reports)
