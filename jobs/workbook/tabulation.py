"""A report from plain rows, such as a query's: the kinds of its columns, its sums and its groups."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from jobs.workbook.content import Column, Figure, Kind, Report, Row, Table
from jobs.workbook.spool import Batch, Spool, in_batches
from minutely import UsageError, suggestion

EXCEL_ROWS = 1_048_576
MOST_GROUPS = 10_000
_NONE = type(None)
_PLAIN = {_NONE, str, int, float, Decimal, date, datetime}
_NUMBER = re.compile(r" *-?[0-9]+(\.[0-9]+)? *")
_DAY = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2})?")


def from_rows(
    title: str,
    headers: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    group_by: Sequence[str] = (),
    sums: Sequence[str] = (),
    **more: Any,
) -> Report:
    """A report to `write` once. The rows are read at once, and kept in a temporary file until then.

    group_by: the headers by which the summary has a table each.
    sums: the headers of the columns to add up.
    more: other fields of the Report, such as `period` and `zone`.
    """
    grouped = [_position("group_by", name, headers) for name in group_by]
    summed = [_position("sums", name, headers) for name in sums]
    spool, survey = Spool(), _Survey(headers, grouped, summed)
    try:
        _fill(spool, rows, len(headers))
        for batch in spool:
            survey.add(_as_cells(batch, headers, summed))
    except BaseException:
        spool.close()
        raise

    def again() -> Iterator[Row]:
        with closing(spool):
            for batch in spool:
                yield from zip(*_as_cells(batch, headers, summed), strict=True)

    return survey.report(title, again())._replace(**more)


def _position(key: str, name: str, headers: Sequence[str]) -> int:
    found = [at for at, header in enumerate(headers) if header == name]
    found = found or [at for at, header in enumerate(headers) if header.casefold() == name.casefold()]
    if len(found) > 1:
        raise UsageError(f"{key}: several columns are named {name!r}. Give each a name of its own.")
    if not found:
        hint = suggestion(name, headers) or f" There are {', '.join(headers)}."
        raise UsageError(f"{key}: there is no column {name!r}.{hint}")
    return found[0]


def _fill(spool: Spool, rows: Iterable[Sequence[Any]], width: int) -> None:
    """Little is done for each row here, so that the source is soon let go, and too many are soon refused."""
    for some in in_batches(rows, width):
        if spool.rows + len(some) >= EXCEL_ROWS:
            raise UsageError(
                f"There are more rows than the {EXCEL_ROWS:,} that a sheet of Excel holds with its header. "
                "Select fewer, or add them up with GROUP BY."
            )
        if set(map(len, some)) != {width}:
            raise UsageError(f"Each row must have {width} values, one for each header.")
        columns = zip(*some, strict=True)
        spool.add([each if set(map(type, each)) <= _PLAIN else list(map(_plain, each)) for each in columns])


def _plain(value: Any) -> Any:
    """A value of a type that no cell has. True and False become 1 and 0, as most databases give them."""
    if value is None or type(value) in _PLAIN:
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, bytes | memoryview):
        return value.hex()
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def _as_cells(batch: Batch, headers: Sequence[str], summed: list[int]) -> Batch:
    """The batch with numbers in its summed columns. SQLite has no decimals, so amounts may come as text."""

    def number(value: Any, header: str) -> Any:
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            return Decimal(value)
        if isinstance(value, date) or (value and isinstance(value, str)):
            raise UsageError(f"sums: {header} has {str(value)[:40]!r}, which is not a number.")
        return None if value == "" else value

    return [
        [number(value, headers[at]) for value in column] if at in summed else column
        for at, column in enumerate(batch)
    ]


class _Survey:
    """What is learnt from all the rows."""

    def __init__(self, headers: Sequence[str], grouped: list[int], summed: list[int]) -> None:
        self.headers, self.summed, self.count = headers, summed, 0
        self.types: list[set[type]] = [set() for _ in headers]
        self.totals: dict[int, Any] = dict.fromkeys(summed, 0)
        self.counts: dict[int, Counter[Any]] = {at: Counter() for at in grouped}
        self.sums: dict[tuple[int, int], dict[Any, Any]] = defaultdict(lambda: defaultdict(int))
        self.fractions: set[int] = set()
        self.notes: list[str] = []

    def add(self, batch: Batch) -> None:
        self.count += len(batch[0])
        for at, column in enumerate(batch):
            self.types[at] |= set(map(type, column)) - {_NONE}
            if at not in self.fractions and self.types[at] & {float, Decimal}:
                numbers = (str(value) for value in column if type(value) in (float, Decimal))
                self.fractions |= {at} if any("." in text for text in numbers) else set()
        names = {at: [None if name == "" else name for name in batch[at]] for at in self.counts}
        for at, counts in list(self.counts.items()):
            counts.update(names[at])
            if len(counts) > MOST_GROUPS:
                del self.counts[at]
                self.notes.append(f"{self.headers[at]} has over {MOST_GROUPS:,} values, so it has no table.")
        for at in self.totals:
            # In decimals, since binary fractions would not add up to the cent.
            amounts = [Decimal(repr(value)) if type(value) is float else value or 0 for value in batch[at]]
            self.totals[at] += sum(amounts)
            for group in self.counts:
                sums = self.sums[group, at]
                for name, amount in zip(names[group], amounts, strict=True):
                    sums[name] += amount

    def report(self, title: str, rows: Iterable[Row]) -> Report:
        columns = [
            Column(header, self._kind(at), 2 * (at in self.fractions))
            for at, header in enumerate(self.headers)
        ]
        figures = [Figure("Records", self.count)] + [
            Figure(_capital(self.headers[at]), total, "quantity", decimals=columns[at].decimals)
            for at, total in self.totals.items()
        ]
        tables = [self._table(at, columns) for at in self.counts]
        return Report(title, columns, rows, figures=figures, tables=tables, notes=self.notes)

    def _kind(self, at: int) -> Kind:
        types = self.types[at]
        if types & {date, datetime}:
            return "time" if datetime in types else "date"
        if at in self.totals or at in self.fractions:
            return "quantity"
        return "number" if types & {int, float, Decimal} else "text"

    def _table(self, group: int, columns: list[Column]) -> Table:
        counts, sums = self.counts[group], [self.sums[group, at] for at in self.totals]
        in_time = all(isinstance(name, date) or _DAY.fullmatch(str(name)) for name in counts if name)
        first = sums[0] if sums else counts
        names = sorted(counts, key=str if in_time else lambda name: (-float(first[name]), str(name)))
        shown = [Column("Records", "count")]
        shown += [columns[at]._replace(header=_capital(self.headers[at])) for at in self.totals]
        rows: list[Row] = [
            ("(empty)" if name is None else str(name), counts[name], *(each[name] for each in sums))
            for name in names
        ]
        return Table(
            f"By {self.headers[group]}",
            [Column(_capital(self.headers[group])), *shown],
            rows,
            total=("Total", self.count, *self.totals.values()),
            chart=[shown[bool(sums)].header],
            whole=True,
            trend=in_time and len(rows) > 1,
        )


def _capital(header: str) -> str:
    return header[:1].upper() + header[1:]
