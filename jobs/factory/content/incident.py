"""The incident report: by type and by day, and days since the last."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from jobs.factory.content.breakdown import Breakdown, Details
from jobs.factory.content.tally import Records, Summary, Tally
from jobs.factory.content.words import history_note
from jobs.factory.plant import settings_of, since
from jobs.factory.records import EARLIEST
from jobs.factory.reports import Report
from jobs.factory.settings import folded
from jobs.factory.snapshots import Record
from jobs.factory.wording import counted, listed
from jobs.workbook import Column, Figure, Row, Table, Value
from minutely import DAY, Site

EMPTY = "No incidents have been recorded for this period."
MOST_TOLD = 5
_COUNT, _COST = Column("Incidents", "count"), Column("Cost to company", "money")


def records(site: Site, report: Report) -> Records:
    columns = [
        Column("Time", "time"),
        Column("Incident"),
        Column("Affected Worker"),
        Column("Age", "count"),
        Column("Cost to company", "money"),
        Column("Employee ID"),
        Column("Record"),
    ]
    snapshot, details = report.snapshot, Details(site, report)
    if snapshot.has_sources(site):
        columns.append(Column("Source"))

    def rows() -> Iterator[Row]:
        for record_id, at, kind, employee_id, cost, name, age, source, values in snapshot.records(site):
            row = (report.local(at), kind, name, age, cost, employee_id, str(record_id), source)
            yield (*row[: len(columns)], *details.cells(values))

    return columns + details.columns(), rows()


def describe(site: Site, report: Report, record: Record) -> list[str]:
    _, _, _, employee_id, cost, name, age, *_ = record
    parts = [(name or "no employee") if employee_id is None else f"{name} ({employee_id})"]
    parts += [] if age is None else [f"age {age}"]
    return parts + ([] if cost is None else [settings_of(site).money.spell(cost)])


def summary(site: Site, report: Report) -> Summary:
    types, employees, unassigned, history = Tally(), set(), 0, 0
    paid_from, unpaid, rota = since(site, site), [], report.calendar
    details, never_paid = Details(site, report), set(map(folded, report.shaping.unpaid_types))
    breakdown, days = Breakdown(details), defaultdict[object, Tally](Tally)
    for _, occurred_at, kind, employee_id, cost, name, *_, values in report.snapshot.records(site):
        types.add(kind, cost or 0)
        breakdown.add(values, cost or 0)
        days[rota.day_at(occurred_at)].add("", cost or 0)
        employees.add(employee_id or name)
        if folded(kind) in never_paid:
            continue
        unassigned += employee_id is None and name is None
        if name is not None and (employee_id is None or cost is None) and occurred_at >= paid_from:
            unpaid.append(f"{name} ({kind})")
        history += occurred_at < paid_from
    ages = _days_since(site, report)
    counting = [age for kind, age in ages.items() if folded(kind) not in never_paid]
    last: Value = min(counting) if counting else "none recorded"
    figures = [
        Figure("Incidents", types.count),
        Figure("Cost to company", types.total, "money"),
        Figure("Employees affected", len(employees - {None})),
        Figure("Days since the last" + ", unpaid types aside" * (len(counting) < len(ages)), last),
        *breakdown.figures(),
    ]
    total = "Total", types.count, types.total
    tables = [
        Table("By type", [Column("Type"), _COUNT, _COST], types.rows(), total, chart=["Incidents"]),
        *breakdown.tables(_COST, [_COUNT]),
        Table(
            "Days since the last of each type",
            [Column("Type"), Column("Days", "count")],
            sorted(ages.items(), key=lambda each: (each[1], each[0])),
            whole=True,
        ),
    ]
    if rota.has_trend and types.count:
        shown = [day for day in rota.days if day.is_open or day in days]
        rows = [(day.name, days[day].count, days[day].total) for day in shown]
        columns = [Column("Day"), _COUNT, _COST]
        tables.append(Table("By day", columns, rows, total, ["Incidents"], whole=True, trend=True))
    notes = _told(site, report, details, types.count)
    if never := [name for key, name in types.names.items() if key in never_paid]:
        notes.append(f"Reported, and never compensated: {listed(never, 5)}.")
    if unassigned:
        notes.append(f"Without an employee, and so not compensated: {counted(unassigned, 'incident')}.")
    if unpaid:
        notes.append(f"Unpaid, as the employee or the tariff is not known: {listed(unpaid, 5)}.")
    if history:
        notes.append(history_note(report, paid_from, history))
    return Summary(figures, tables, notes + details.notes())


def _told(site: Site, report: Report, details: Details, count: int) -> list[str]:
    """What happened, for a reader who opens only the mail. A revision lists its changes instead."""
    if not details.shape.columns or report.revision > 1:
        return []
    notes = []
    for _, at, kind, *_, values in islice(report.snapshot.records(site), MOST_TOLD):
        texts = ((name, values[details.place[name]]) for name in details.shape.columns)
        said = [f"{name}: {text[:200]}" for name, text in texts if text]
        notes.append(" · ".join([f"{report.local(at):%d %b %H:%M}", kind, *said]))
    return notes + [f"And {count - MOST_TOLD:,} more."] * (count > MOST_TOLD)


def _days_since(site: Site, report: Report) -> dict[str, int]:
    until = min(report.period_end, report.closed_at)
    lasts = report.snapshot._replace(start=EARLIEST).last_of_each_type(site)
    return {kind: max(int((until - last) // DAY), 0) for kind, last in lasts.items()}
