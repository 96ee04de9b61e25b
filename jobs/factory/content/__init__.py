"""What each report says: its records, its figures and its notes. `jobs.workbook` shows it."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib import import_module
from types import ModuleType

import msgspec

from jobs import workbook
from jobs.factory import completeness
from jobs.factory.content import words
from jobs.factory.plant import settings_of
from jobs.factory.reports import Report
from minutely import Site


def _writer(report: Report) -> ModuleType:
    """The kind's module. It has `EMPTY`, `records`, `summary` and, if it is ever revised, `describe`."""
    return import_module(f"{__name__}.{report.kind}")


def records_of(site: Site, report: Report) -> workbook.Report:
    """The report without its summary, which is all that the audit needs."""
    settings, kind = settings_of(site), _writer(report)
    columns, rows = kind.records(site, report)
    return workbook.Report(
        title=f"{report.kind.capitalize()} Report",
        owner=settings.name,
        period=workbook.period_in_words(report.period),
        zone=report.zone,
        currency=workbook.Currency(settings.money.symbol, settings.money.decimals),
        columns=columns,
        rows=rows,
        empty=kind.EMPTY,
        marker=", ".join(words.marks(report, settings.simulate)).upper(),
    )


def content_of(site: Site, report: Report) -> workbook.Report:
    figures, tables, notes, listings = _writer(report).summary(site, report)
    # A revision's changes come last, as a long list is cut off at the foot of the page.
    notes = [*notes, *words.standing(site, report, _writer(report))]
    content = records_of(site, report)
    empty = f"{content.empty} {completeness.last_import(site, report)}".strip()
    warning = completeness.warning(site, report)
    return content._replace(
        figures=figures, tables=tables, notes=notes, empty=empty, warning=warning, listings=listings
    )


class Digest:
    """Passes rows on, and sums them up in a hash."""

    def __init__(self, rows: Iterable[workbook.Row]) -> None:
        self._rows, self._hash = iter(rows), sha256()

    def __iter__(self) -> Iterator[workbook.Row]:
        for row in self._rows:
            self._hash.update(msgspec.json.encode(row))
            yield row

    def finish(self) -> str:
        for _ in self:
            pass
        return self._hash.hexdigest()
