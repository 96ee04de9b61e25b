"""What each report says: its records, its figures and its notes. `workbook` and `letter` show it."""

from collections.abc import Iterable, Iterator
from hashlib import sha256

import msgspec

from jobs.factory import completeness, workbook
from jobs.factory.content import compensation, incidents, production, words
from jobs.factory.plant import settings_of
from jobs.factory.reports import Report
from minutely import Site

_KINDS = {"incident": incidents, "production": production, "compensation": compensation}


def records_of(site: Site, report: Report) -> workbook.Report:
    """The report without its summary, which is all that the audit needs."""
    settings, kind = settings_of(site), _KINDS[report.kind]
    columns, rows = kind.records(site, report)
    return workbook.Report(
        title=f"{report.kind.capitalize()} Report",
        plant=settings.name,
        period=words.period(report),
        zone=report.zone,
        currency=workbook.Currency(settings.money.symbol, settings.money.decimals),
        columns=columns,
        rows=rows,
        empty=kind.EMPTY,
        marker=", ".join(words.marks(report, settings.simulate)).upper(),
    )


def content_of(site: Site, report: Report) -> workbook.Report:
    figures, tables, notes = _KINDS[report.kind].summary(site, report)
    # A revision's changes come last, as a long list is cut off at the foot of the page.
    notes = [*notes, *words.standing(site, report)]
    content = records_of(site, report)
    empty = f"{content.empty} {completeness.last_import(site, report)}".strip()
    warning = completeness.warning(site, report)
    return content._replace(figures=figures, tables=tables, notes=notes, empty=empty, warning=warning)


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
