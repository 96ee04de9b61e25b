"""Reports for the tests of the workbook writer."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from jobs.workbook import Column, Currency, Figure, Report, Table

COLUMNS = [
    Column("Time", "time"),
    Column("Incident"),
    Column("Affected Worker"),
    Column("Age", "count"),
    Column("Cost to company", "money"),
]
BY_TYPE = [Column("Type"), Column("Incidents", "count"), Column("Share", "percent"), Column("Cost", "money")]
NOON = datetime(2027, 1, 11, 11, tzinfo=UTC)


def by_type(rows, total=None, **more):
    return Table("By type", BY_TYPE, rows, total, **{"chart": ["Incidents"]} | more)


def incident_report(**changes):
    report = Report(
        title="Incident Report",
        owner="Example Works",
        period="Monday 11 January 2027, 10:00 to 16:00",
        zone=ZoneInfo("Europe/Berlin"),
        currency=Currency("₦", 2),
        columns=COLUMNS,
        rows=[(NOON, "Burn", "Employee 1", 31, 5_000_007), (NOON, "Machine Fault", None, None, 0)],
        empty="There were no incidents in this period.",
        figures=[Figure("Incidents", 2), Figure("Cost to company", 5_000_007, "money")],
        tables=[
            by_type([("Burn", 1, 0.5, 5_000_007), ("Machine Fault", 1, 0.5, 0)], ("Total", 2, 1, 5_000_007))
        ],
    )
    return report._replace(**changes)


def one_column(kind, values, **changes):
    return incident_report(columns=[Column("Value", kind)], rows=[(value,) for value in values], **changes)


def crowded_report():
    """More of everything than a page holds."""
    rows = [
        (f"Type {n}: " + "exposure to a solvent while cleaning " * 5, 100 - n, 1 / 80, 10**11)
        for n in range(80)
    ]
    table = by_type(rows, ("Total", sum(row[1] for row in rows), 1, 80 * 10**11))
    return incident_report(
        marker="REVISION 2",
        owner="Example Works & Sons " * 10,
        tables=[table] * 3,
        figures=[Figure(f"Figure {n}", 80 * 10**11, "money") for n in range(5)],
        notes=[f"Added record {n}: Burn, 11 January 12:00, Employee {n}, ₦50,000.07" for n in range(500)],
        rows=[(NOON, row[0], f"Employee {n}", 30, row[3]) for n, row in enumerate(rows)],
    )
