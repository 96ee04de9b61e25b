"""The month end: pay the difference between what is owed and what has been settled.

That one rule covers first payments, late entries, corrected costs, voids, and incidents that move to
another employee, another month or across `since`. Nothing settled is ever changed.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from jobs.factory.plant import Reader
from jobs.factory.records import EARLIEST, load_employees
from jobs.factory.reports import Report
from jobs.factory.settings import folded
from jobs.factory.tables import insertion
from minutely import Transaction

# incident: paid in its own month. late: paid in a later one. The other two change an earlier payment.
Reason = Literal["incident", "late", "corrected", "withdrawn"]
PAYMENTS = ("incident", "late")


class Item(NamedTuple):
    incident_id: int
    occurred_at: float
    type: str
    reason: Reason
    amount: int


class Compensation(NamedTuple):
    employee_id: str
    employee_name: str
    amount: int
    brought_forward: int
    carried_forward: int
    items: list[Item]


class Payment(NamedTuple):
    """What an employee has had for one incident: its latest details, with the net amount."""

    item: Item
    compensation_id: int


def standing_payments(db: Reader, last_report: int) -> dict[tuple[int, str], Payment]:
    """By incident and employee, up to the report with the id `last_report`."""
    payments: dict[tuple[int, str], Payment] = {}
    for employee_id, compensation_id, *fields in db.stream(
        f"""SELECT c.employee_id, c.id, {_ITEM} FROM compensations c
        JOIN compensation_items i ON i.compensation_id = c.id WHERE c.report_id <= ? ORDER BY c.id""",
        (last_report,),
    ):
        item = Item(*fields)
        key = item.incident_id, employee_id
        if earlier := payments.pop(key, None):
            item = item._replace(amount=earlier.item.amount + item.amount)
        if item.reason != "withdrawn" or item.amount:
            payments[key] = Payment(item, earlier.compensation_id if earlier else compensation_id)
    return payments


def differences(db: Reader, report: Report, last_report: int) -> Iterator[tuple[str, Item]]:
    """Each employee and item by which what `report` finds owed differs from what has been settled."""
    paid = standing_payments(db, last_report)
    owed = report.snapshot._replace(start=EARLIEST if report.since is None else report.since, details=())
    unpaid = set(map(folded, report.shaping.unpaid_types))
    for incident_id, occurred_at, kind, employee_id, cost, *_ in owed.records(db):
        if employee_id is None or cost is None:
            continue
        if unpaid and folded(kind) in unpaid:
            # What was paid before its type was listed stays paid. What was paid under another type does not.
            if (earlier := paid.get((incident_id, employee_id))) and earlier.item.type == kind:
                del paid[incident_id, employee_id]
        elif (payment := paid.pop((incident_id, employee_id), None)) is None:
            reason: Reason = "late" if occurred_at < report.period_start else "incident"
            yield employee_id, Item(incident_id, occurred_at, kind, reason, cost)
        elif cost != payment.item.amount:
            yield employee_id, Item(incident_id, occurred_at, kind, "corrected", cost - payment.item.amount)
    for (_, employee_id), (item, _) in paid.items():
        yield employee_id, item._replace(reason="withdrawn", amount=-item.amount)


def last_settlement(db: Reader) -> tuple[int, float] | None:
    """The id and period's end of the report that settled last."""
    row = db.query_one(
        "SELECT id, period_end FROM reports WHERE kind = 'compensation' ORDER BY period_end DESC, id LIMIT 1"
    )
    return None if row is None else (row[0], row[1])


def plan(db: Reader, report: Report) -> list[Compensation]:
    """What closing `report` would pay. Nothing, if a month end as late has already dealt with it."""
    last_report, settled_until = last_settlement(db) or (0, EARLIEST)
    if settled_until >= report.period_end:
        return []
    carried = "SELECT employee_id, carried_forward FROM compensations WHERE report_id = ?"
    balances = {row[0]: row[1] for row in db.query(carried, (last_report,)) if row[1] < 0}
    items: dict[str, list[Item]] = defaultdict(list)
    for employee_id, item in differences(db, report, last_report):
        items[employee_id].append(item)
    names = {employee.id: employee.name for employee in load_employees(db).values()}
    compensations = []
    for employee_id in items.keys() | balances.keys():
        brought, own = balances.get(employee_id, 0), sorted(items[employee_id])
        net = brought + sum(item.amount for item in own)
        name = names.get(employee_id, employee_id)
        compensations.append(Compensation(employee_id, name, max(net, 0), brought, min(net, 0), own))
    return sorted(compensations, key=_by_name)


def store(tx: Transaction, report_id: int, compensations: list[Compensation]) -> None:
    paid, withdrawn = [], []
    for compensation in compensations:
        row = report_id, *compensation[:-1]
        compensation_id = tx.insert(
            insertion("compensations", ["report_id", *Compensation._fields[:-1]]), row
        )
        items = [(compensation_id, *item) for item in compensation.items]
        tx.execute_many(insertion("compensation_items", ["compensation_id", *Item._fields]), items)
        paid += [
            (compensation_id, item.incident_id) for item in compensation.items if item.reason in PAYMENTS
        ]
        withdrawn += [(None, item.incident_id) for item in compensation.items if item.reason == "withdrawn"]
    # In this order, since an incident that moved to another employee is in both lists.
    tx.execute_many("UPDATE incidents SET compensation_id = ? WHERE id = ?", [*withdrawn, *paid])


def compensations_of(db: Reader, report: Report) -> list[Compensation]:
    """What a report settled or, for a draft, what it would."""
    if report.id is None:
        return plan(db, report)
    items: dict[int, list[Item]] = defaultdict(list)
    for compensation_id, *fields in db.query(
        f"""SELECT c.id, {_ITEM} FROM compensations c JOIN compensation_items i ON i.compensation_id = c.id
        WHERE c.report_id = ? ORDER BY i.incident_id""",
        (report.id,),
    ):
        items[compensation_id].append(Item(*fields))
    rows = db.query(
        """SELECT employee_id, employee_name, amount, brought_forward, carried_forward, id
        FROM compensations WHERE report_id = ?""",
        (report.id,),
    )
    return sorted((Compensation._make([*tuple(row)[:-1], items[row["id"]]]) for row in rows), key=_by_name)


_ITEM = ", ".join(f"i.{field}" for field in Item._fields)


def _by_name(compensation: Compensation) -> tuple[str, str]:
    return compensation.employee_name.casefold(), compensation.employee_id
