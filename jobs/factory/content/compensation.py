"""The compensation report: what each employee is paid, by type, with every adjustment labelled."""

from jobs.factory.content.tally import Records, Summary, Tally
from jobs.factory.content.words import history_note
from jobs.factory.money import Currency
from jobs.factory.plant import settings_of
from jobs.factory.reports import Report
from jobs.factory.settings import folded
from jobs.factory.settlement import PAYMENTS, Compensation, Item, compensations_of, last_settlement
from jobs.factory.wording import listed
from jobs.factory.workbook import Column, Figure, Row, Table
from minutely import Site

EMPTY = "No incidents to compensate have been recorded for this period."
MOST_ADJUSTMENTS_LISTED = 20
LABELS = {
    "late": "from an earlier period",
    "corrected": "cost corrected",
    "withdrawn": "voided or moved",
}


def records(site: Site, report: Report) -> Records:
    money, compensations = settings_of(site).money, compensations_of(site, report)
    columns = [
        Column("Compensated Worker"),
        Column("Number of incidents", "count"),
        Column("Compensated Amount", "money"),
        Column("Employee ID"),
        Column("Adjustments", "money"),
        Column("Brought forward", "money"),
        Column("Carried forward", "money"),
        Column("Adjustment details"),
    ]
    rows: list[Row] = [
        (
            each.employee_name,
            sum(item.reason in PAYMENTS for item in each.items),
            each.amount,
            each.employee_id,
            sum(item.amount for item in _adjustments(each)),
            each.brought_forward,
            each.carried_forward,
            _details(report, _adjustments(each), money),
        )
        for each in compensations
    ]
    return columns, rows


def summary(site: Site, report: Report) -> Summary:
    compensations = compensations_of(site, report)
    types, steps = Tally(), Tally()
    steps.add("Incidents of this period", 0)
    for each in compensations:
        for item in each.items:
            types.add(item.type, item.amount, count=item.reason in PAYMENTS)
            label = LABELS.get(item.reason)
            steps.add(f"Adjustment: {label}" if label else "Incidents of this period", item.amount)
    if brought := sum(each.brought_forward for each in compensations):
        steps.add("Overpayments brought forward", brought)
    if carried := sum(each.carried_forward for each in compensations):
        steps.add("Still to recover, carried forward", -carried)
    paid = sum(each.amount for each in compensations)
    figures = [
        Figure("Total compensation", paid, "money"),
        Figure("Employees paid", sum(each.amount > 0 for each in compensations)),
        Figure("Incidents", types.count),
    ]
    if adjustments := [item.amount for each in compensations for item in _adjustments(each)]:
        figures.append(Figure("Adjustments", sum(adjustments), "money"))
    tables = [
        Table(
            "By type",
            [Column("Type"), Column("Incidents", "count"), Column("Amount", "money")],
            types.rows(),
            total=("Total before balances" if brought or carried else "Total", types.count, types.total),
            chart=["Amount"],
        )
    ]
    if len(steps.names) > 1:
        rows = [(name, steps.sums[key]) for key, name in steps.names.items()]
        columns = [Column("Part"), Column("Amount", "money")]
        tables.append(Table("How the total is made", columns, rows, total=("Total compensation", paid)))
    return figures, tables, _notes(site, report, bool(compensations))


def _notes(site: Site, report: Report, pays: bool) -> list[str]:
    notes = []
    last = last_settlement(site)
    if not pays and last and last[1] >= report.period_end and last[0] != report.id:
        notes.append("A later month end has settled whatever was owed for this period.")
    elif report.id is None:
        notes.append("Nothing here has been settled. Do not pay from this report.")
    owed = report.snapshot._replace(start=report.since or report.period_start)
    outsiders = set(map(folded, settings_of(site).outsiders))
    if unpaid := [
        f"{name} ({kind}, record {record_id})"
        for record_id, _, kind, employee_id, cost, name, *_ in owed.records(site)
        if (cost is None if employee_id else name and folded(name) not in outsiders)
    ]:
        notes.append(f"Unpaid, as the employee or the tariff is not known: {listed(unpaid, 5)}.")
    if report.since is not None and report.since > report.period_start:
        history = report.snapshot._replace(end=min(report.since, report.period_end))
        if number := sum(1 for _ in history.records(site)):
            notes.append(history_note(report, report.since, number))
    return notes


def _adjustments(compensation: Compensation) -> list[Item]:
    return [item for item in compensation.items if item.reason != "incident"]


def _details(report: Report, adjustments: list[Item], money: Currency) -> str:
    # Without the currency's sign, so that the cell still passes the audit if the currency is renamed.
    parts = [
        f"Incident {item.incident_id} of {report.local(item.occurred_at):%Y-%m-%d}, {LABELS[item.reason]}: "
        f"{money.major(item.amount):+,.{money.decimals}f}"
        for item in adjustments[:MOST_ADJUSTMENTS_LISTED]
    ]
    if rest := adjustments[MOST_ADJUSTMENTS_LISTED:]:
        parts.append(f"and {len(rest):,} more")
    return "; ".join(parts)
