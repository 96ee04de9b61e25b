"""The report jobs: close the period, build its file, then record the file and queue its mail.

Each step can be repeated. Closing finds the period closed, the file is built from the fixed records, and
the last step commits together with the job's completion.
"""

from hashlib import sha256
from typing import NamedTuple

from jobs import workbook
from jobs.factory import closing, completeness, shapes, simulation
from jobs.factory.content import Digest, content_of
from jobs.factory.kinds import Kind
from jobs.factory.periods import period_at, periods_named, trigger_for, trigger_of
from jobs.factory.plant import check_plant, settings_of
from jobs.factory.reports import Report, versions
from jobs.factory.unpaid import set_problems
from minutely import Attachment, Fail, MinutelyError, Period, Site, Transaction, current


class Built(NamedTuple):
    report: Report
    content: bytes
    said: workbook.Report


@workbook.waiting_for_open_files()
def run(kind: Kind) -> dict[str, object]:
    """Close and mail the job's period. Run by hand, it only writes a preview."""
    job = current()
    site, period = job.site, job.period
    if job.by_hand or period is None or job.trigger is None:
        check_plant(site, site)
        if (period := period or period_at(site, kind, trigger_of(site, kind), site.time())) is None:
            raise Fail(f"There is no period to report. Add [triggers.{kind}_report] to tick.toml.")
        built = _build(site, closing.draft(site, site, kind, period))
        return {"preview": str(site.reports / built.report.path), "records": built.report.records}
    if settings_of(site).simulate:
        simulation.wait_for(site, kind, period)
    elif not versions(site, kind, period.start.timestamp(), period.end.timestamp()):
        completeness.wait_for_files(site, kind, period)
    return _deliver(site, closing.close(site, kind, period, job.trigger))


@workbook.waiting_for_open_files()
def revise(report_id: int) -> dict[str, object]:
    """Make and mail one revision for all the changes so far, unless they cancel out."""
    site = current().site
    return _deliver(site, closing.close_revision(site, report_id))


def on_demand(site: Site, kind: Kind, when: str, send: bool) -> list[Report]:
    """The files for a date: the latest version of each closed period, and a draft of any other."""
    check_plant(site, site)
    reports = []
    for period in periods_named(site, kind, when):
        built = _latest(site, kind, period)
        if send:
            with site.transaction() as tx:
                mail_id = _mail(site, tx, built)
                tx.execute("UPDATE reports SET mail_id = ? WHERE id = ?", (mail_id, built.report.id or 0))
        reports.append(built.report)
    return reports


def stored_workbook(site: Site, report: Report) -> bytes | None:
    row = site.query_one("SELECT content FROM workbooks WHERE report_id = ?", (report.id,))
    return None if row is None else bytes(row[0])


def fetch(site: Site, report: Report) -> bool:
    """Write a built report's file from the database if it is missing. Returns whether it was."""
    path = site.reports / report.path
    if path.exists():
        return False
    from jobs.workbook.writing import replacing  # It loads openpyxl.

    with replacing(path) as file:
        file.write(_sound_workbook(site, report))
    return True


def _latest(site: Site, kind: Kind, period: Period) -> Built:
    known = versions(site, kind, period.start.timestamp(), period.end.timestamp())
    if not known:
        return _build(site, closing.draft(site, site, kind, period, trigger_for(site, kind, period) or ""))
    report = known[-1]
    if report.sha256 is None:
        raise MinutelyError(
            f"{report.path} is closed but not built yet. Run `tick --wait`, or see `tick jobs`."
        )
    fetch(site, report)
    return Built(report, _sound_workbook(site, report), content_of(site, report))


def _deliver(site: Site, known: list[Report]) -> dict[str, object]:
    # Every version not yet built, so that a revision never overtakes a first report that is being retried.
    files = [_build(site, report) for report in known if report.sha256 is None]
    when_empty, unknown = settings_of(site).when_empty, shapes.unknown_names(site)
    with current().transaction() as tx:
        set_problems(tx, shapes.PROBLEMS, unknown)
        for built in files:
            report = built.report
            if not tx.execute(
                """UPDATE reports SET built_at = ?, host = ?, sha256 = ?, records = ?, records_sha256 = ?
                WHERE id = ? AND sha256 IS NULL""",
                (site.time(), site.host, report.sha256, report.records, report.records_sha256, report.id),
            ):
                continue
            tx.execute("INSERT INTO workbooks (report_id, content) VALUES (?, ?)", (report.id, built.content))
            is_news = report.records or report.revision > 1 or report.missing
            if is_news or getattr(when_empty, report.job) == "send":
                tx.execute("UPDATE reports SET mail_id = ? WHERE id = ?", (_mail(site, tx, built), report.id))
    return {built.report.path: built.report.records for built in files}


def _build(site: Site, report: Report) -> Built:
    content, path = content_of(site, report), site.reports / report.path
    rows = Digest(content.rows)
    records = workbook.write(content._replace(rows=rows), path)
    file = path.read_bytes()
    report = report._replace(sha256=sha256(file).hexdigest(), records=records, records_sha256=rows.finish())
    return Built(report, file, content)


def _mail(site: Site, tx: Transaction, built: Built) -> int:
    report, said = built.report, built.said
    period = report.label.replace("T", " ") or f"{report.period.start:%Y-%m-%d %H:%M}"
    subject = f"{said.title} {period}" + (f" ({said.marker.lower()})" if said.marker else "")
    subject += " (incomplete)" if report.missing else ""
    text, html = workbook.compose(said, report.filename, report.records or 0)
    readers = report.trigger_name if report.trigger_name in site.config.mail.lists else report.job
    attachment = Attachment(report.filename, built.content, location=str(site.reports / report.path))
    return tx.send_mail(
        subject, text, html=html, attachments=[attachment], mailing_list=readers, or_default=True
    )


def _sound_workbook(site: Site, report: Report) -> bytes:
    content = stored_workbook(site, report)
    if content is None or sha256(content).hexdigest() != report.sha256:
        raise MinutelyError(f"The database's copy of {report.path} is missing or altered. Restore a backup.")
    return content
