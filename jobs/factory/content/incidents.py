"""The incident report: by type, and days since the last."""

from collections.abc import Iterator

from jobs.factory.content.tally import Records, Summary, Tally
from jobs.factory.content.words import history_note
from jobs.factory.plant import since
from jobs.factory.records import EARLIEST
from jobs.factory.reports import Report
from jobs.factory.wording import counted, listed
from jobs.factory.workbook import Column, Figure, Row, Table
from minutely import DAY, Site

EMPTY = "No incidents have been recorded for this period."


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
    if report.snapshot.has_sources(site):
        columns.append(Column("Source"))

    def rows() -> Iterator[Row]:
        for record_id, at, kind, employee_id, cost, name, age, source in report.snapshot.records(site):
            yield (report.local(at), kind, name, age, cost, employee_id, str(record_id), source)[
                : len(columns)
            ]

    return columns, rows()


def summary(site: Site, report: Report) -> Summary:
    types, employees, unassigned, history = Tally(), set(), 0, 0
    paid_from, unpaid = since(site, site), []
    for _, occurred_at, kind, employee_id, cost, name, *_ in report.snapshot.records(site):
        types.add(kind, cost or 0)
        employees.add(employee_id or name)
        unassigned += employee_id is None and name is None
        if name is not None and (employee_id is None or cost is None) and occurred_at >= paid_from:
            unpaid.append(f"{name} ({kind})")
        history += occurred_at < paid_from
    last = report.snapshot._replace(start=EARLIEST).last(site)
    until = min(report.period_end, report.closed_at)
    figures = [
        Figure("Incidents", types.count),
        Figure("Cost to company", types.total, "money"),
        Figure("Employees affected", len(employees - {None})),
        Figure(
            "Days since the last", "none recorded" if last is None else max(int((until - last[1]) // DAY), 0)
        ),
    ]
    by_type = Table(
        "By type",
        [Column("Type"), Column("Incidents", "count"), Column("Cost to company", "money")],
        types.rows(),
        total=("Total", types.count, types.total),
        chart=["Incidents"],
    )
    notes = []
    if unassigned:
        notes.append(f"Without an employee, and so not compensated: {counted(unassigned, 'incident')}.")
    if unpaid:
        notes.append(f"Unpaid, as the employee or the tariff is not known: {listed(unpaid, 5)}.")
    if history:
        notes.append(history_note(report, paid_from, history))
    return figures, [by_type], notes
