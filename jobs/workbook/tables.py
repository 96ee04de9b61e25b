"""Cutting the Summary's tables down to what fits one page."""

from collections.abc import Sequence
from decimal import Decimal

from jobs.workbook.content import Column, Row, Table, Value

_ROWS_ON_PAGE, _MOST_ROWS, _FEWEST_ROWS = 24, 12, 3
_MOST_IF_WHOLE = 400


def fitted(tables: Sequence[Table]) -> list[Table]:
    """Those with rows. The longest are shortened first."""
    tables = [table for table in tables if table.rows]
    most, lengths = _MOST_ROWS, [len(table.rows) for table in tables if not table.whole]
    while most > _FEWEST_ROWS and sum(min(most, length) for length in lengths) > _ROWS_ON_PAGE:
        most -= 1
    return [_shortened(table, _MOST_IF_WHOLE if table.whole else most) for table in tables]


def _shortened(table: Table, most: int) -> Table:
    if len(table.rows) <= most:
        return table
    kept, tail = table.rows[: most - 1], table.rows[most - 1 :]
    sums = [_sum(table, column, index, tail) for index, column in enumerate(table.columns) if index]
    return table._replace(rows=[*kept, [f"{len(tail):,} others", *sums]])


def _sum(table: Table, column: Column, index: int, rows: Sequence[Row]) -> Value:
    if column.kind in ("text", "time", "date", "number", "change") or column.header in table.not_summed:
        return None
    numbers = [Decimal(str(value)) for row in rows if isinstance(value := row[index], int | float | Decimal)]
    return sum(numbers) if numbers else None
