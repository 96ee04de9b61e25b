"""The compensation report: what each employee is paid, by type, with every adjustment labelled."""

from jobs.factory.content.breakdown import Breakdown, Details
from jobs.factory.content.tally import Records, Summary, Tally
from jobs.factory.content.words import history_note
from jobs.factory.details import Values, picker
from jobs.factory.money import Currency
from jobs.factory.plant import settings_of
from jobs.factory.reports import Report
from jobs.factory.settings import folded
from jobs.factory.settlement import PAYMENTS, Compensation, Item, compensations_of, last_settlement
from jobs.factory.wording import listed
from jobs.workbook import Column, Figure, Listing, Row, Table
from minutely import Site

EMPTY = "No incidents to compensate have been recorded for this period."
Origins = dict[int, tuple[str | None, Values]]  # the plant's own id and the named details of each incident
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
        steps.add("Brought forward", brought)
    carried = sum(each.carried_forward for each in compensations)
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
    # A balance has the sign that it has on the Records sheet: what an employee owes is below 0.
    columns, total = [Column("Part"), Column("Amount", "money")], ("Net owed", paid + carried)
    if len(steps.names) > 1:
        rows = [(name, steps.sums[key]) for key, name in steps.names.items()]
        tables.append(
            Table("How the total is made", columns, rows, total if carried else ("Total compensation", paid))
        )
    if carried:
        rows = [("Total compensation", paid), ("Carried forward", carried)]
        tables.append(Table("How it is settled", columns, rows, total))
    origins = _origins(site, report, compensations)
    details = Details(site, report, origins.values())
    breakdown = Breakdown(details)
    for item in (item for each in compensations for item in each.items):
        breakdown.add(origins[item.incident_id][1], item.amount, count=item.reason in PAYMENTS)
    tables += breakdown.tables(Column("Amount", "money"), [Column("Incidents", "count")])
    notes = _notes(site, report, bool(compensations))
    if brought or carried:
        notes.append(
            "An amount below 0 that is brought or carried forward is an overpayment to be recovered."
        )
    listing = _incidents(report, compensations, origins, details)
    return Summary(figures + breakdown.figures(), tables, notes + details.notes(), [listing])


def _origins(site: Site, report: Report, compensations: list[Compensation]) -> Origins:
    """The own id and details of each incident, as they last stood when the report closed."""
    ids = {item.incident_id for each in compensations for item in each.items}
    pick = picker(report.shaping.names)
    rows = site.stream(
        """SELECT id, external_id, details FROM incidents_versions
        WHERE id BETWEEN ? AND ? AND batch <= ? ORDER BY batch""",
        (min(ids, default=0), max(ids, default=0), report.batch),
    )
    found = {id_: (own_id, pick(details)) for id_, own_id, details in rows if id_ in ids}
    return dict.fromkeys(ids, (None, pick(None))) | found


def _incidents(
    report: Report, compensations: list[Compensation], origins: Origins, details: Details
) -> Listing:
    columns = [
        Column("Compensated Worker"),
        Column("Employee ID"),
        Column("Incident ID"),
        Column("Time", "time"),
        Column("Incident"),
        Column("Amount", "money"),
        Column("Adjustment"),
        Column("Record"),
    ]
    rows = (
        (
            each.employee_name,
            each.employee_id,
            origins[item.incident_id][0],
            report.local(item.occurred_at),
            item.type,
            item.amount,
            LABELS.get(item.reason),
            str(item.incident_id),
            *details.cells(origins[item.incident_id][1]),
        )
        for each in compensations
        for item in each.items
    )
    return Listing("Incidents", columns + details.columns(), rows)


def _notes(site: Site, report: Report, pays: bool) -> list[str]:
    notes = []
    last = last_settlement(site)
    if not pays and last and last[1] >= report.period_end and last[0] != report.id:
        notes.append("A later month end has settled whatever was owed for this period.")
    elif report.id is None:
        notes.append("Nothing here has been settled. Do not pay from this report.")
    owed = report.snapshot._replace(start=report.since or report.period_start)
    outsiders = set(map(folded, settings_of(site).outsiders))
    never_paid = set(map(folded, report.shaping.unpaid_types))
    if unpaid := [
        f"{name} ({kind}, record {record_id})"
        for record_id, _, kind, employee_id, cost, name, *_ in owed.records(site)
        if (cost is None if employee_id else name and folded(name) not in outsiders)
        and folded(kind) not in never_paid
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
