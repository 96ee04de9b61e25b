import pytest

from factory_sites import real_plant
from jobs.factory import closing, reporting
from minutely import Fail


@pytest.fixture
def plant(make_site):
    return real_plant(make_site, only=["compensation"])


def paid(plant, month):
    """Worker, incidents, amount, adjustments, brought forward and carried forward."""
    return [row[:3] + row[4:] for row in plant.records(f"compensation/2027-{month}.xlsx", 7)]


def test_a_month_end_pays_each_employee_once_and_never_pays_history(plant):
    plant.injure("2026-12-31T23:59", 900)
    plant.injure("2027-01-02T01:00", 101)  # after `since`, before the first tick
    plant.injure("2027-01-31T23:59", 200)
    plant.injure("2027-01-10T00:00", 400, employee="2")
    plant.injure("2027-01-10T00:00", 800, employee=None)
    plant.injure("2027-02-01T00:00", 1600)
    plant.run_until("2027-02-01T03:00")
    assert paid(plant, "01") == [("First Worker", 2, 3.01, 0, 0, 0), ("Second Worker", 1, 4, 0, 0, 0)]
    assert plant.rows("SELECT id FROM incidents WHERE compensation_id IS NOT NULL ORDER BY id") == [
        (2,),
        (3,),
        (4,),
    ]
    assert "Total compensation: ₦7.01" in plant.text("Compensation Report 2027-01")


def test_a_month_that_ended_before_the_first_tick_is_paid_at_the_next_month_end(make_site):
    plant = real_plant(make_site, "2027-02-10T00:00", only=["compensation"])
    plant.injure("2027-01-20T01:00", 500)
    plant.run_until("2027-03-01T00:00")
    assert paid(plant, "02") == [("First Worker", 1, 5, 5, 0, 0)]
    assert "2027-01-20, from an earlier period: +5.00" in plant.sheet("compensation/2027-02.xlsx")[1][-1]


def test_differences_are_adjustments_and_an_overpayment_carries_forward(plant):
    incident = plant.injure("2027-01-05T01:00", 1000)
    plant.run_until("2027-02-01T00:00")
    plant.injure("2027-01-05T01:00", 300, correcting=incident)
    plant.injure("2027-02-05T01:00", 200)
    plant.run_until("2027-03-01T00:00")
    plant.injure("2027-04-05T01:00", 600)
    plant.run_until("2027-04-01T00:00")
    plant.run_until("2027-05-01T00:00")
    assert [paid(plant, month) for month in ("01", "02", "03", "04")] == [
        [("First Worker", 1, 10, 0, 0, 0)],
        [("First Worker", 1, 0, -7, 0, -5)],
        [("First Worker", 0, 0, 0, -5, -5)],
        [("First Worker", 1, 1, 0, -5, 0)],
    ]
    assert "- Adjustment: cost corrected: -₦7.00" in plant.text("Compensation Report 2027-02")
    assert len(plant.files("compensation")) == 4
    assert plant.differences() == []


@pytest.mark.parametrize(
    ("when", "employee", "others"),
    [
        ("2027-01-05T01:00", "2", [("Second Worker", 1, 10, 10, 0, 0)]),
        ("2027-01-05T01:00", None, []),
        ("2026-12-05T01:00", "1", []),
    ],
)
def test_a_paid_incident_that_moves_away_is_taken_back(plant, when, employee, others):
    incident = plant.injure("2027-01-05T01:00", 1000)
    plant.run_until("2027-02-01T00:00")
    plant.injure(when, 1000, employee, correcting=incident)
    plant.run_until("2027-03-01T00:00")
    assert paid(plant, "02") == [("First Worker", 0, 0, -10, 0, -10), *others]
    assert plant.differences() == []


def test_a_paid_incident_that_moves_to_the_next_month_is_not_paid_again(plant):
    incident = plant.injure("2027-01-05T01:00", 1000)
    plant.run_until("2027-02-01T00:00")
    plant.injure("2027-02-05T01:00", 1000, correcting=incident)
    plant.run_until("2027-03-01T00:00")
    assert paid(plant, "02") == []


@pytest.mark.parametrize(("module", "step"), [(closing, "close"), (reporting, "_mail")])
def test_a_month_retried_after_its_successor_keeps_its_own_payments(plant, monkeypatch, module, step):
    def broken(*_):
        raise Fail("broken")

    plant.injure("2027-01-05T01:00", 100)
    plant.injure("2027-02-05T01:00", 200)
    with monkeypatch.context() as patch:
        patch.setattr(module, step, broken)
        plant.run_until("2027-02-01T00:00")
    assert plant.differences() != []
    plant.run_until("2027-03-01T00:00")
    (failed,) = plant.box.jobs(state="failed")
    assert plant.box.command("retry", str(failed["id"])).returncode == 0
    plant.box.drain()
    assert [paid(plant, month)[0][2] for month in ("01", "02")] == [1, 2]
    assert plant.rows("SELECT sum(amount) FROM compensations") == [(300,)]
    assert plant.differences() == []


def test_a_closed_month_whose_job_is_gone_can_still_be_sent(plant, monkeypatch):
    incident = plant.injure("2027-01-05T01:00", 100)
    with monkeypatch.context() as patch:
        patch.setattr(reporting, "_mail", lambda *_: 1 / 0)
        plant.run_until("2027-02-01T00:00")
    plant.sql("DELETE FROM jobs")
    plant.void("incidents", incident)
    (difference,) = plant.differences()
    assert """tick enqueue revise_report '{"report_id": 1}'""" in difference
    plant.site.enqueue("revise_report", {"report_id": 1})
    plant.box.drain()
    assert plant.files("compensation") == ["2027-01.xlsx"]
    assert "Total compensation: ₦1.00" in plant.text("Compensation Report 2027-01")


def test_looking_at_a_month_settles_nothing(plant):
    plant.injure("2027-01-02T01:00", 100)
    plant.injure("2026-12-02T01:00", 100)
    for month in ("2027-01", "2026-12"):
        reporting.on_demand(plant.site, "compensation", month, send=True)
    plant.box.drain()
    assert plant.records("compensation/2027-01_preview.xlsx") == [("First Worker", 1, 1)]
    assert "Do not pay" in plant.text("Compensation Report 2027-01 (preview)")
    assert "never paid: 1 incident" in plant.text("Compensation Report 2026-12 (on demand)")
    assert plant.rows("SELECT * FROM compensations") == []
