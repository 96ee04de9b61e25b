"""A made-up plant: its staff, and each hour's production and incidents."""

import json
import time
from random import Random

from jobs.factory.batch import Batch, changing
from jobs.factory.kinds import KINDS, Kind, Table
from jobs.factory.plant import settings_of
from jobs.factory.records import Employee, Incident, Production
from minutely import Fail, Period, Site, Snooze, current

AGES = (18, 50)
QUANTITIES = (100, 50_000)
LINES = ("Line 1", "Line 2", "Line 3")
SEVERITIES = {"First aid": 6, "Medical treatment": 3, "Lost time": 1}  # with how often each is drawn


def run(table: Table) -> dict[str, object]:
    job = current()
    site, settings = job.site, settings_of(job.site)
    if not settings.simulate:
        raise Fail("This site keeps real records. Make a simulated one with `tick factory init --simulate`.")
    due = (job.due or site.now()).timestamp()
    # Two runs by hand may share an instant, and each is meant to add records.
    key = f"{settings.seed} {table} {due:.3f}" + (f" job {job.id}" if job.by_hand else "")
    # Details are drawn apart, so that a seed gives the same quantities and costs with them as without.
    random, aside = Random(key), Random(f"{key} details")
    with job.transaction() as tx, changing(site, tx, job.name, simulated=True) as batch:
        made = f"SELECT 1 FROM {table}_versions WHERE occurred_at BETWEEN ? AND ? AND fingerprint = ?"
        if tx.query_one(made, (due - 1, due + 1, key)):
            return {"records": 0}
        if table == "production":
            added = batch.add_all(_output(random, aside, due, name, key) for name in settings.products)
        else:
            staff = random.choices(hire(batch), k=random.randint(1, settings.max_incidents))
            added = batch.add_all(_incident(batch, random, aside, due, each, key) for each in staff)
    return {"records": added}


def hire(batch: Batch) -> list[str]:
    """The ids of the staff, who are first made up if need be. They never age."""
    ids = [f"E{number:03}" for number in range(1, batch.settings.employees + 1)]
    if not batch.employees.keys() >= set(ids):
        from faker import Faker

        fake = Faker("en_US")
        fake.seed_instance(batch.settings.seed)
        ages: dict[str, int] = {}
        while len(ages) < len(ids):
            ages.setdefault(f"{fake.first_name()} {fake.last_name()}", fake.random_int(*AGES))
        staff = [Employee(id_, name, age=age) for id_, (name, age) in zip(ids, ages.items(), strict=True)]
        batch.save_employees(employee for employee in staff if employee.id not in batch.employees)
    return ids


def wait_for(site: Site, kind: Kind, period: Period) -> None:
    """Snooze a report's job while a run of the simulator that feeds it has yet to finish."""
    simulator = f"simulate_{KINDS[kind].table}"
    unfinished = "FROM jobs WHERE trigger_name = ? AND state IN ('waiting', 'running') AND due_at < ?"
    start, end = period.start.timestamp(), period.end.timestamp()
    for name, trigger in site.config.triggers.items():
        if trigger.job == simulator and site.query_one(
            f"SELECT 1 {unfinished} AND due_at >= ? LIMIT 1", (name, end, start)
        ):
            # An earlier run's retry holds up the later ones. Waiting no longer than that matters under
            # --now, where the clock stands still.
            wait = site.query(f"SELECT max(run_at) {unfinished}", (name, end))[0][0] or 0
            if wait <= site.time():
                time.sleep(0.05)  # It is ready or running in another worker. Do not spin on it.
            raise Snooze(max(wait - site.time(), 0), f"{simulator} has not finished this period")


def _output(random: Random, aside: Random, due: float, product: str, key: str) -> Production:
    quantity = random.randint(*QUANTITIES)
    details = {"Line": aside.choice(LINES), "Scrap": str(aside.randint(0, quantity // 25))}
    return Production(due, product, quantity, fingerprint=key, details=json.dumps(details))


def _incident(
    batch: Batch, random: Random, aside: Random, due: float, employee_id: str, key: str
) -> Incident:
    kind = random.choice(list(batch.settings.tariffs))
    tariff = batch.settings.tariff(kind) or 0
    cost = random.randint(-(-tariff * 6 // 10), tariff * 4)
    (severity,) = aside.choices(list(SEVERITIES), list(SEVERITIES.values()))
    details = json.dumps({"Line": aside.choice(LINES), "Severity": severity})
    return Incident(due, kind, employee_id, cost, fingerprint=key, details=details)
