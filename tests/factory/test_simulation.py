from datetime import datetime, timedelta
from random import Random

from factory_sites import real_plant, simulated_plant
from jobs.factory import simulation
from jobs.factory.settings import TARIFFS

ROWS = [
    "SELECT id, name, age FROM employees ORDER BY id",
    "SELECT id, occurred_at, product, quantity FROM production ORDER BY id",
    "SELECT id, occurred_at, type, employee_id, cost, compensation_id FROM incidents ORDER BY id",
    "SELECT employee_id, amount FROM compensations ORDER BY id",
    "SELECT path, sha256 FROM reports ORDER BY path",
]


def test_one_catch_up_and_ticks_at_random_gaps_give_the_same_records_and_files(make_site):
    now, end = datetime(2027, 1, 30, 0, 0, 30), datetime(2027, 2, 1)
    once, often = (simulated_plant(make_site, now.isoformat()) for _ in range(2))
    once.run_until(end.isoformat())
    random = Random(1)
    while now < end:
        now = min(now + timedelta(minutes=random.randint(1, 90)), end)
        often.run_until(now.isoformat())
    assert [once.rows(query) for query in ROWS] == [often.rows(query) for query in ROWS]
    assert len(once.box.mails()) == len(often.box.mails()) == 6
    assert all(mail["Subject"].endswith("(simulated)") for mail in once.box.mails())


def test_the_whole_staff_can_be_drawn_and_values_keep_their_ranges(make_site):
    plant = simulated_plant(
        make_site, "2027-01-04T00:00", lambda text: text.replace("max_incidents = 3", "max_incidents = 100")
    )
    plant.run_until("2027-01-04T03:59:59")
    staff, production, incidents, *_ = (plant.rows(query) for query in ROWS)
    assert len({name for _, name, _ in staff}) == 100 and all(18 <= age <= 50 for *_, age in staff)
    assert len(production) == 16 and all(100 <= quantity <= 50_000 for *_, quantity in production)
    assert len(incidents) > 12 and all(60 <= row[4] / TARIFFS[row[2]] <= 400 for row in incidents)
    assert {row[1] for row in incidents} == {job["due_at"] for job in plant.box.jobs("simulate_incidents")}


def test_a_report_waits_for_a_run_that_is_being_retried(make_site, monkeypatch):
    plant = simulated_plant(make_site, "2027-01-04T00:00")
    with monkeypatch.context() as patch:
        patch.setattr(simulation, "hire", lambda _: 1 / 0)
        plant.run_until("2027-01-04T04:00")
    assert plant.rows("SELECT * FROM reports") == []
    plant.run_until("2027-01-04T05:00")
    assert plant.files("incident") == ["2027-01-04_0000.xlsx"]
    assert len({row[0] for row in plant.records("incident/2027-01-04_0000.xlsx")}) == 4


def test_each_run_by_hand_adds_records_but_never_to_a_real_site(make_site):
    simulated, real = simulated_plant(make_site, "2027-01-03T12:00"), real_plant(make_site)
    for plant in (simulated, simulated, real):
        plant.site.enqueue("simulate_production")
        plant.box.drain()
    assert len(set(simulated.rows("SELECT quantity FROM production"))) == 8
    assert real.rows("SELECT * FROM production") == []
    assert "real records" in real.box.jobs(state="failed")[0]["error"]
