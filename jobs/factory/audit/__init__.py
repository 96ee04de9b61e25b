"""The audit: do records, workbooks, settlements and mail agree?

It only reads, and needs neither old jobs nor sent mail, which retention removes.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from jobs.factory.audit import ledger, rows, sent
from jobs.factory.plant import check_plant
from jobs.factory.reports import Report, find_reports
from jobs.factory.snapshots import latest_batch
from minutely import Site


class Audit(NamedTuple):
    differences: list[str]
    records: int
    reports: int
    paid: int  # minor units
    to_recover: int


def audit(site: Site, progress: Callable[[list[Report]], Iterable[Report]] = iter) -> Audit:
    check_plant(site, site)
    # Reports first: whatever is committed from here on is after both, and is left for the next audit.
    reports = find_reports(site)
    batch = latest_batch(site)

    def differences() -> Iterator[str]:
        yield from rows.check(site, batch)
        yield from _guarded("The settlements", ledger.check(site, reports))
        yield from sent.check_coverage(site, reports, batch)
        for report in progress(reports):
            yield from _guarded(report.path, sent.check_report(site, report))

    records = site.query("SELECT (SELECT count(*) FROM production) + (SELECT count(*) FROM incidents)")[0][0]
    return Audit(list(differences()), records, len(reports), *ledger.totals(site))


def _guarded(subject: str, differences: Iterator[str]) -> Iterator[str]:
    """SQLite lets a value of any type be typed into any column. That must not end the audit."""
    try:
        yield from differences
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        yield f"{subject} cannot be checked, as a stored value is not of the right kind ({error})."
