"""A report's mail: its key figures as text and as HTML, narrow enough for a phone."""

from decimal import Decimal
from typing import NamedTuple

from jobs.factory import workbook
from jobs.factory.money import Currency, exact
from jobs.factory.reports import Report
from jobs.factory.templates import render

MOST_ROWS = 12
MOST_COLUMNS = 4


class Letter(NamedTuple):
    subject: str
    text: str
    html: str


class _Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    more: int
    total: list[str]


def compose(report: Report, content: workbook.Report) -> Letter:
    money = Currency("", *content.currency)
    period = report.label.replace("T", " ") or f"{report.period.start:%Y-%m-%d %H:%M}"
    subject = f"{content.title} {period}" + (f" ({content.marker.lower()})" if content.marker else "")
    subject += " (incomplete)" if report.missing else ""
    values = {
        "content": content,
        "empty": "" if report.records else content.empty,
        "figures": [
            (figure.label, _shown(figure.value, figure.kind, money, figure.unit))
            for figure in content.figures
        ],
        "tables": [_table(table, money) for table in content.tables if table.rows],
        "filename": report.filename,
        "timezone": report.timezone,
    }
    return Letter(subject, render("letter.txt", **values), render("letter.html", **values))


def _table(table: workbook.Table, money: Currency) -> _Table:
    kept = list(enumerate(table.columns))
    if len(kept) > MOST_COLUMNS:
        # The ratios stand in for the quantities that they compare with.
        kept = [(index, column) for index, column in kept if index < 2 or column.kind != "quantity"]

    def cells(row: workbook.Row) -> list[str]:
        return [_shown(row[index], column.kind, money, table.unit) for index, column in kept]

    return _Table(
        table.title,
        [column.header for _, column in kept],
        [cells(row) for row in table.rows[:MOST_ROWS]],
        max(len(table.rows) - MOST_ROWS, 0),
        cells(table.total) if table.total else [],
    )


def _shown(value: workbook.Value, kind: workbook.Kind, money: Currency, unit: str) -> str:
    if value is None or isinstance(value, str):
        return " ".join((value or "").split())
    if kind == "money" and isinstance(value, int):
        return money.spell(value)
    if isinstance(value, Decimal):
        value = exact(value)  # A sum of fractions keeps their zeros.
    number = format(value, {"percent": ".1%", "change": "+.1%"}.get(kind, ","))
    return f"{number} {unit}" if unit and kind == "quantity" else number
