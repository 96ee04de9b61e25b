"""The production report: by product and by shift, against the previous period and the targets."""

from bisect import bisect_right
from collections.abc import Iterator

import msgspec

from jobs.factory.content.tally import Records, Summary, Tally, ratio
from jobs.factory.money import Quantity, exact
from jobs.factory.periods import period_at, trigger_of
from jobs.factory.reports import Report
from jobs.factory.rota import Rota
from jobs.factory.workbook import Column, Figure, Row, Table, Value
from minutely import Site

EMPTY = "There was no production in this period."


def records(site: Site, report: Report) -> Records:
    columns = [Column("Time", "time"), Column("Product"), Column("Quantity", "quantity"), Column("Record")]
    if report.snapshot.has_sources(site):
        columns.append(Column("Source"))

    def rows() -> Iterator[Row]:
        for record_id, occurred_at, product, quantity, source in report.snapshot.records(site):
            yield (report.local(occurred_at), product, exact(quantity), str(record_id), source)[
                : len(columns)
            ]

    return columns, rows()


def summary(site: Site, report: Report) -> Summary:
    start, rota = report.period_start, msgspec.json.decode(report.rota or "", type=Rota)
    spans = rota.shifts
    starts = [span[0] for span in spans]
    products, shifts, before, targets = Tally(), Tally(), Tally(), Tally()
    for _, _, name in spans:
        shifts.add(name, 0, count=0)
    for _, occurred_at, product, stored, _ in report.snapshot.records(site):
        quantity, index = exact(stored), bisect_right(starts, occurred_at) - 1
        products.add(product, quantity)
        shifts.add(
            spans[index][2] if index >= 0 and occurred_at < spans[index][1] else "Outside shifts", quantity
        )

    trigger = report.trigger_name or trigger_of(site, "production")
    if previous := period_at(site, "production", trigger, start - 0.001):
        earlier = report.snapshot._replace(start=previous.start.timestamp(), end=start)
        for _, _, product, stored, _ in earlier.records(site):
            before.add(product, exact(stored))
    for product, target in rota.targets.items():
        targets.add(product, exact(target))
    for name in (*before.names.values(), *targets.names.values()):
        products.add(name, 0, count=0)

    by_shift = Table(
        "By shift",
        [Column("Shift"), Column("Quantity", "quantity"), Column("Share", "percent")],
        [
            (name, shifts.sums[key], ratio(shifts.sums[key], shifts.total))
            for key, name in shifts.names.items()
        ],
        total=("Total", shifts.total, ratio(shifts.total, shifts.total)),
    )
    figures = [
        Figure("Total quantity", products.total, "quantity"),
        Figure("Previous period", before.total if before.count else "no records", "quantity"),
    ]
    if before.total:
        figures.append(Figure("Change", _change(products.total, before.total), "change"))
    notes = []
    if targets.total and targets.names.keys() != products.names.keys():
        notes.append("Only products that have a target count towards it.")
    if targets.total:
        made = sum(products.sums[key] for key in targets.sums)
        figures.append(Figure("Of target", ratio(made, targets.total), "percent"))
    tables = [_by_product(products, before, targets)]
    return figures, [*tables, by_shift] if spans and products.count else tables, notes


def _by_product(products: Tally, before: Tally, targets: Tally) -> Table:
    def row(
        name: str, made: Quantity, earlier: Quantity, target: Quantity | None, share: float | None
    ) -> Row:
        cells: list[Value] = [name, made]
        cells += [earlier, _change(made, earlier)] if before.count else []
        return [*cells, target, share] if targets.count else cells

    columns = [Column("Product"), Column("Quantity", "quantity")]
    columns += [Column("Previous", "quantity"), Column("Change", "change")] if before.count else []
    columns += [Column("Target", "quantity"), Column("Of target", "percent")] if targets.count else []
    rows = []
    for key in products.largest_first():
        made, target = products.sums[key], targets.sums.get(key)
        rows.append(row(products.names[key], made, before.sums.get(key, 0), target, ratio(made, target)))
    # A total of some products' targets beside the total of all products would read as a wrong sum.
    target = targets.total if targets.names.keys() == products.names.keys() else None
    return Table(
        "By product",
        columns,
        rows,
        total=row("Total", products.total, before.total, target, ratio(products.total, target)),
        chart=[column.header for column in columns if column.kind == "quantity"],
        not_summed=["Of target"],
    )


def _change(now: Quantity, earlier: Quantity) -> float | None:
    return ratio(now - earlier, earlier)
