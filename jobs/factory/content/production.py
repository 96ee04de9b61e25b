"""The production report: by product and by shift, against the previous period and the targets."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cache

from jobs.factory.content.breakdown import Breakdown, Details
from jobs.factory.content.output import OUTSIDE, OVERTIME, Output
from jobs.factory.content.tally import Records, Summary
from jobs.factory.details import WIDE_ROW, by_name
from jobs.factory.money import exact
from jobs.factory.periods import period_before
from jobs.factory.plant import settings_of
from jobs.factory.reports import Report
from jobs.factory.snapshots import Record
from jobs.factory.spellings import Spellings
from jobs.workbook import Column, Figure, Row, Table, Value
from minutely import Site

EMPTY = "No production figures have been recorded for this period."


def records(site: Site, report: Report) -> Records:
    columns = [Column("Time", "time"), Column("Product"), Column("Quantity", "quantity"), Column("Record")]
    has_sources, has_units = report.snapshot.has_sources(site), report.snapshot.has_units(site)
    columns += [Column("Source")] * has_sources + [Column("Unit")] * has_units
    unit_of, details = _units(site, report), Details(site, report)

    def rows() -> Iterator[Row]:
        for record_id, occurred_at, product, quantity, source, values in report.snapshot.records(site):
            row: tuple[Value, ...] = report.local(occurred_at), product, exact(quantity), str(record_id)
            row += (source,) * has_sources
            row = (*row, unit_of(product)) if has_units else row
            yield (*row, *details.cells(values)) if values else row

    return columns + details.columns(), rows()


def describe(site: Site, report: Report, record: Record) -> list[str]:
    return [f"{exact(record[3]):,} {report.snapshot.unit(site, record[2]) or ''}".strip()]


def summary(site: Site, report: Report) -> Summary:
    details = Details(site, report)
    outputs = _outputs(site, report, details)
    figures: list[Figure] = []
    tables: list[Table] = []
    notes = []
    for unit, output in sorted(outputs.items()) or [("", outputs[""])]:
        alone = len(outputs) < 2
        suffix = f" ({unit or 'no unit'})" if unit or not alone else ""
        output.complete()
        figures += output.figures(unit, suffix, alone)
        tables += [table._replace(title=table.title + suffix, unit=unit) for table in output.tables()]
        notes += output.notes()
    return Summary(figures, tables, [*dict.fromkeys(notes), *details.notes()])


def _outputs(site: Site, report: Report, details: Details) -> dict[str, Output]:
    """The period's output, with what it is held against, by unit."""
    rota, unit_of, snapshot = report.calendar, _units(site, report), report.snapshot
    outputs: dict[str, Output] = defaultdict(lambda: Output(rota, Breakdown(details)))
    repeats = _repeated_details(site, report) if details.sums else set()
    for record_id, occurred_at, product, stored, _, values in snapshot.records(site):
        output, quantity, day = outputs[unit_of(product)], exact(stored), rota.day_at(occurred_at)
        shift = rota.shift_at(occurred_at) or (OVERTIME if day and not day.is_open else OUTSIDE)
        output.add(product, quantity, shift, day)
        if values:
            output.breakdown.add(values, quantity, with_sums=record_id not in repeats)
    if previous := period_before(site, report):
        earlier = snapshot._replace(start=previous.start.timestamp(), end=report.period_start)
        for product, quantity in earlier.quantities(site):
            outputs[unit_of(product)].before.add(product, quantity)
    for product, quantity in snapshot._replace(start=rota.month.start).quantities(site) if rota.month else ():
        outputs[unit_of(product)].month.add(product, quantity)
    spelled = Spellings(site, settings_of(site), "production").of
    for product, target in rota.targets.items():
        outputs[unit_of(spelled(product))].targets.add(spelled(product), exact(target))
    for product, target in rota.month.targets.items() if rota.month else ():
        outputs[unit_of(spelled(product))].month_targets.add(spelled(product), exact(target))
    return outputs


def _repeated_details(site: Site, report: Report) -> set[int]:
    """The records of a wide table that are not the first of their row, and only repeat its details."""
    rota, repeats = report.calendar, set()
    rows: Counter[Hashable] = Counter()
    cells: Counter[Hashable] = Counter()
    for record_id, occurred_at, product, _, source, details in report.snapshot.of_wide_rows(site):
        shared = {"product": occurred_at, "shift": (product, rota.day_at(occurred_at)), "date": product}
        row = source, details, shared.get(by_name(details).get(WIDE_ROW, ""), record_id)
        # A row has each of its cells once, so a second is of another row with the same details.
        cells[row, product, occurred_at] += 1
        if cells[row, product, occurred_at] > rows[row]:
            rows[row] += 1
        else:
            repeats.add(record_id)
    return repeats


def _units(site: Site, report: Report) -> Callable[[str], str]:
    snapshot = report.snapshot
    if not snapshot.has_units(site):
        return lambda product: ""
    return cache(lambda product: snapshot.unit(site, product) or "")
