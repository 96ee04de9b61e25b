"""Closing a period, which fixes its records and its file's name, and settles at a month end."""

from datetime import datetime
from itertools import count
from math import isfinite

import msgspec

from jobs.factory import settlement
from jobs.factory.batch import changing
from jobs.factory.completeness import missing_files
from jobs.factory.kinds import KINDS, Kind
from jobs.factory.periods import trigger_for
from jobs.factory.plant import Reader, lock_plant, since
from jobs.factory.reports import Report, file_stem, find_reports, versions
from jobs.factory.rota import rota_of
from jobs.factory.shapes import StoredShape, shape_of
from jobs.factory.snapshots import latest_batch
from jobs.factory.tables import insertion
from minutely import Period, Site, Transaction, UsageError


def draft(site: Site, db: Reader, kind: Kind, period: Period, trigger: str = "") -> Report:
    """A report of the records as they stand. It is a preview unless it is for a trigger's ended period."""
    start, end, paid_from = period.start.timestamp(), period.end.timestamp(), since(site, db)
    finished = end <= site.time() and trigger != ""
    about = KINDS[kind]
    rota = None if about.settles else rota_of(site, db, period, about.has_targets, preview=not finished)
    return Report(
        id=None,
        kind=kind,
        trigger_name=trigger,
        period_start=start,
        period_end=end,
        label=period.label,
        timezone=site.config.timezone,
        revision=1,
        batch=latest_batch(db),
        since=paid_from if about.settles and isfinite(paid_from) else None,
        rota=None if rota is None else msgspec.json.encode(rota).decode(),
        shape=_stored(shape_of(site, kind, trigger or trigger_for(site, kind, period))),
        path=f"{file_stem(kind, period)}_{'on-demand' if finished else 'preview'}.xlsx",
        closed_at=site.time(),
        missing=missing_files(site, kind),
    )


def close(site: Site, kind: Kind, period: Period, trigger: str) -> list[Report]:
    """Close the period unless it is closed already. Returns its versions."""
    start, end = period.start.timestamp(), period.end.timestamp()
    with site.transaction() as tx:
        settings = lock_plant(site, tx)
        if KINDS[kind].settles:
            with changing(site, tx, "pricing of unpaid incidents", simulated=settings.simulate) as batch:
                batch.price_unpaid()
            # Months settle in order, even if an earlier month's job is waiting for a retry.
            for row in tx.query(
                """SELECT period_start, period_end, period_label, trigger_name FROM jobs
                WHERE trigger_name = ? AND due_at IS NOT NULL AND period_end <= ?
                AND state IN ('waiting', 'running', 'failed') ORDER BY period_end""",
                (trigger, start),
            ):
                first, last = (datetime.fromtimestamp(instant, site.zone) for instant in (row[0], row[1]))
                _close(site, tx, kind, Period(first, last, row[2] or ""), trigger)
        _close(site, tx, kind, period, trigger)
        return versions(tx, kind, start, end)


def close_revision(site: Site, report_id: int) -> list[Report]:
    """Add a version of a report if its period's records differ from the latest. Returns its versions.

    A compensation report is never revised.
    """
    with site.transaction() as tx:
        lock_plant(site, tx)
        found = find_reports(tx, "id = ?", report_id)
        if not found:
            raise UsageError(f"There is no report with the id {report_id}.")
        known = found[0].versions(tx)
        last, batch = known[-1], latest_batch(tx)
        shape = shape_of(site, last.kind, last.trigger_name)
        if not last.about.settles and last.is_outdated(tx, batch, shape):
            revision = last._replace(
                revision=last.revision + 1,
                batch=batch,
                closed_at=site.time(),
                shape=_stored(shape),
                missing=missing_files(site, last.kind),
                **Report._field_defaults,  # It is not built yet.
            )
            stem = f"{known[0].path.removesuffix('.xlsx')}_r{revision.revision}"
            known.append(_insert(site, tx, revision, stem))
        return known


def _stored(shape: StoredShape) -> str | None:
    return None if shape == StoredShape() else msgspec.json.encode(shape).decode()


def _close(site: Site, tx: Transaction, kind: Kind, period: Period, trigger: str) -> None:
    if versions(tx, kind, period.start.timestamp(), period.end.timestamp()):
        return
    report = draft(site, tx, kind, period, trigger)
    compensations = settlement.plan(tx, report) if report.about.settles else []
    report = _insert(site, tx, report, file_stem(kind, period))
    if compensations and report.id is not None:
        settlement.store(tx, report.id, compensations)


def _insert(site: Site, tx: Transaction, report: Report, stem: str) -> Report:
    # After an edit of the calendar or zone two periods can have one label, and after a restore there can
    # be files that the database does not know. Neither may be overwritten.
    paths = (f"{stem}_part{number}.xlsx" if number > 1 else f"{stem}.xlsx" for number in count(1))
    path = next(
        path
        for path in paths
        if not find_reports(tx, "path = ?", path) and not (site.reports / path).exists()
    )
    report = report._replace(path=path)
    return report._replace(id=tx.insert(insertion("reports", Report._fields[1:]), report[1:]))
