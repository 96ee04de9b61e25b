"""The production report: by product and by shift, against the previous period and the targets."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

import msgspec

from jobs.factory.content.tally import Records, Summary, Tally, ratio
from jobs.factory.money import Quantity, exact
from jobs.factory.periods import period_before
from jobs.factory.plant import settings_of
from jobs.factory.reports import Report
from jobs.factory.rota import Rota
from jobs.factory.settings import folded
from jobs.factory.workbook import Column, Figure, Row, Table, Value
from minutely import Site

EMPTY = "No production figures have been recorded for this period."


def records(site: Site, report: Report) -> Records:
    columns = [Column("Time", "time"), Column("Product"), Column("Quantity", "quantity"), Column("Record")]
    has_sources, has_units = report.snapshot.has_sources(site), report.snapshot.has_units(site)
    columns += [Column("Source")] * has_sources + [Column("Unit")] * has_units
    unit_of = _units(site, report)

    def rows() -> Iterator[Row]:
        for record_id, occurred_at, product, quantity, source in report.snapshot.records(site):
            row: tuple[Value, ...] = report.local(occurred_at), product, exact(quantity), str(record_id)
            row += (source,) * has_sources
            yield (*row, unit_of(product)) if has_units else row

    return columns, rows()


class _Output:
    """The products that have one unit. Nothing is added up across units."""

    def __init__(self) -> None:
        self.products, self.shifts, self.before, self.targets = Tally(), Tally(), Tally(), Tally()


def summary(site: Site, report: Report) -> Summary:
    rota = msgspec.json.decode(report.rota or "", type=Rota)
    spans, unit_of = rota.shifts, _units(site, report)
    starts = [span[0] for span in spans]
    outputs: dict[str, _Output] = defaultdict(_Output)
    for _, occurred_at, product, stored, _ in report.snapshot.records(site):
        output, quantity, index = (
            outputs[unit_of(product)],
            exact(stored),
            bisect_right(starts, occurred_at) - 1,
        )
        for _, _, name in spans if not output.products.names else ():
            output.shifts.add(name, 0, count=0)
        output.products.add(product, quantity)
        output.shifts.add(
            spans[index][2] if index >= 0 and occurred_at < spans[index][1] else "Outside shifts", quantity
        )
    if previous := period_before(site, report):
        earlier = report.snapshot._replace(start=previous.start.timestamp(), end=report.period_start)
        for _, _, product, stored, _ in earlier.records(site):
            outputs[unit_of(product)].before.add(product, exact(stored))
    spellings = {
        folded(row[0]): row[0]
        for row in site.query("SELECT name FROM spellings WHERE subject = 'production'")
    }
    spellings = {folded(name): name.strip() for name in settings_of(site).products} | spellings
    for product, target in rota.targets.items():
        outputs[unit_of(spellings.get(folded(product), product))].targets.add(product, exact(target))

    figures: list[Figure] = []
    tables: list[Table] = []
    notes = []
    for unit, output in sorted(outputs.items()) or [("", _Output())]:
        products, targets = output.products, output.targets
        for name in (*output.before.names.values(), *targets.names.values()):
            products.add(name, 0, count=0)
        suffix = f" ({unit or 'no unit'})" if unit or len(outputs) > 1 else ""
        figures += _figures(output, unit, suffix, alone=len(outputs) < 2)
        own = [_by_product(products, output.before, targets)]
        own += [_by_shift(output.shifts)] if spans and products.count else []
        tables += [table._replace(title=table.title + suffix, unit=unit) for table in own]
        if targets.total and targets.names.keys() != products.names.keys():
            notes = ["Only products that have a target count towards it."]
    return figures, tables, notes


def _units(site: Site, report: Report) -> Callable[[str], str]:
    snapshot = report.snapshot
    if not snapshot.has_units(site):
        return lambda product: ""
    return cache(lambda product: snapshot.unit(site, product) or "")


def _figures(output: _Output, unit: str, suffix: str, alone: bool) -> list[Figure]:
    """Beside other units, the comparison with the previous period is left to the tables."""
    products, before, targets = output.products, output.before, output.targets
    figures = [Figure(f"Total quantity{suffix}", products.total, "quantity", unit)]
    if alone:
        figures.append(
            Figure("Previous period", before.total if before.count else "no records", "quantity", unit)
        )
    if alone and before.total:
        figures.append(Figure("Change", _change(products.total, before.total), "change"))
    if targets.total:
        made = sum(products.sums[key] for key in targets.sums)
        figures.append(Figure("Of target" + suffix * (not alone), ratio(made, targets.total), "percent"))
    return figures


def _by_shift(shifts: Tally) -> Table:
    return Table(
        "By shift",
        [Column("Shift"), Column("Quantity", "quantity"), Column("Share", "percent")],
        [
            (name, shifts.sums[key], ratio(shifts.sums[key], shifts.total))
            for key, name in shifts.names.items()
        ],
        total=("Total", shifts.total, ratio(shifts.total, shifts.total)),
    )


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
