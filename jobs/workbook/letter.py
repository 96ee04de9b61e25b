"""A report's mail: its key figures as text and as HTML, narrow enough for a phone."""

from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from functools import cache
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

from jobs.workbook.content import Column, Currency, Report, Row, Table, Value

if TYPE_CHECKING:
    from jinja2 import Environment

MOST_ROWS, MOST_DAYS = 12, 37
PHONE = 42  # how many letters of a table fit across one


class Letter(NamedTuple):
    text: str
    html: str


class _Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    more: int
    total: list[str]


def compose(report: Report, filename: str, records: int) -> Letter:
    """The bodies of the mail that carries the workbook `filename`, with so many records."""
    tables = [_table(table, report.currency) for table in report.tables if table.rows]
    values = {
        "content": report,
        "empty": "" if records else report.empty,
        "figures": [
            (label, _shown(value, Column(label, kind, decimals), report.currency, unit))
            for label, value, kind, unit, decimals in report.figures
        ],
        "tables": tables,
        "narrow_tables": [part for table in tables for part in _narrow(table)],
        "filename": filename,
    }
    return Letter(*(_templates().get_template(name).render(values) for name in ("letter.txt", "letter.html")))


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

    return Environment(
        loader=PackageLoader("jobs.workbook", "templates"),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def _table(table: Table, money: Currency) -> _Table:
    kept = [(index, column) for index, column in enumerate(table.columns) if column.in_mail]
    most = MOST_DAYS if table.trend else MOST_ROWS

    def cells(row: Row) -> list[str]:
        return [_shown(row[index], column, money, table.unit) for index, column in kept]

    return _Table(
        table.title,
        [column.header for _, column in kept],
        [cells(row) for row in table.rows[:most]],
        max(len(table.rows) - most, 0),
        cells(table.total) if table.total else [],
    )


def _narrow(table: _Table) -> Iterator[_Table]:
    """A wide table as several of like size, each with the first column."""
    words = [max(header.split(), key=len, default="") for header in table.headers]
    columns = zip(words, *table.rows, *filter(None, [table.total]), strict=True)
    widths = [max(map(len, column)) + 2 for column in columns]
    room, others = PHONE - min(widths[0], 12), range(1, len(widths))
    for count in range(1, len(widths) + 1):
        size = ceil(len(others) / count) or 1
        parts = [[0, *others[at : at + size]] for at in range(0, len(others) or 1, size)]
        if all(sum(widths[at] for at in part[1:]) <= room for part in parts):
            break
    for part in parts:
        headers, total, *rows = (
            [row[at] for at in part if row] for row in (table.headers, table.total, *table.rows)
        )
        yield _Table(table.title if part is parts[0] else "", headers, rows, table.more, total)


def _shown(value: Value, column: Column, money: Currency, unit: str) -> str:
    if value is None or isinstance(value, str | date) or column.kind == "number":
        return " ".join(str("" if value is None else value).split())[:200]
    if column.kind == "money":
        gap, amount = " " * money.symbol[-1:].isalpha(), Decimal(value).scaleb(-money.decimals)
        return f"{'-' * (value < 0)}{money.symbol}{gap}{abs(amount):,.{money.decimals}f}"
    if column.kind in ("percent", "change"):
        return format(value, ".1%" if column.kind == "percent" else "+.1%")
    exact = Decimal(str(value))
    needed = len(f"{exact:.6f}".partition(".")[2].rstrip("0"))
    number = f"{exact:,.{max(needed, column.decimals)}f}"
    return f"{number} {unit}" if unit and column.kind == "quantity" else number
