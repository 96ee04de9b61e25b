"""Each report against its records, its file and its mail, and the reports against time."""

import json
from collections.abc import Iterator
from hashlib import sha256
from itertools import zip_longest
from math import inf

from jobs import workbook
from jobs.factory.content import Digest, records_of
from jobs.factory.kinds import JOBS
from jobs.factory.reporting import stored_workbook
from jobs.factory.reports import Report
from jobs.factory.shapes import shape_of
from jobs.factory.wording import counted, listed
from minutely import HOUR, Site, readable


def check_coverage(site: Site, reports: list[Report], last_batch: int) -> Iterator[str]:
    """From the first report to the last, every record as it stands today must be in exactly one."""
    latest = {(report.kind, report.period_start, report.period_end): report for report in reports}
    covered: dict[str, float] = {}
    reached: dict[tuple[str, str], Report] = {}
    stale: list[Report] = []
    for report in sorted(latest.values(), key=lambda report: report.period_start):
        if report.about.settles:
            continue  # A month end pays whatever is owed, so its periods need not tile.
        now = report.snapshot._replace(batch=last_batch)
        if (start := covered.get(report.kind, inf)) < report.period_start:
            gap = now._replace(start=start, end=report.period_start)
            if number := sum(1 for _ in gap.records(site)):
                yield (
                    f"No {report.kind} report covers {readable(gap.start, site.zone)} to "
                    f"{readable(gap.end, site.zone)}, which has {counted(number, 'record')}. "
                    f"Use `tick retry` or `tick backfill {report.trigger_name}`."
                )
        covered[report.kind] = max(covered.get(report.kind, -inf), report.period_end)
        before = reached.get((report.kind, report.trigger_name))
        if before and before.period_end > report.period_start:
            both = now._replace(end=min(before.period_end, report.period_end))
            if number := sum(1 for _ in both.records(site)):
                yield f"{before.path} and {report.path} overlap, and both hold {counted(number, 'record')}."
        reached[report.kind, report.trigger_name] = report
        if report.is_outdated(site, last_batch, shape_of(site, report.kind, report.trigger_name)):
            stale.append(report)
    yield from _await_revision(site, stale)

    for row in site.query("SELECT report_id FROM workbooks WHERE report_id NOT IN (SELECT id FROM reports)"):
        yield f"Row {row[0]} of reports was deleted by hand."
    for row in site.query(
        """SELECT id, name, period_start, period_end FROM jobs
        WHERE state = 'failed' AND dismissed = 0 AND name IN (?, ?, ?) AND period_end IS NOT NULL""",
        list(JOBS),
    ):
        if (row["name"].removesuffix("_report"), row["period_start"], row["period_end"]) not in latest:
            end = readable(row["period_end"], site.zone)
            yield f"{row['name']} failed for the period that ended {end}. See `tick show {row['id']}`."


def _await_revision(site: Site, stale: list[Report]) -> Iterator[str]:
    """One line for all that the next tick will revise, and one for each that it will not."""
    jobs = site.query(
        "SELECT args FROM jobs WHERE name = 'revise_report' AND state IN ('waiting', 'running')"
    )
    ids = {json.loads(row[0]).get("report_id") for row in jobs}
    queued = []
    for report in stale:
        if any(each.id in ids for each in report.versions(site)):
            queued.append(report.path)
        else:
            yield f"{report.path} has changed records, and no revision is queued. {_cure(report)}"
    if queued:
        yield f"To be revised by the next tick: {listed(queued, 5)}. Audit again after `tick --wait`."


def check_report(site: Site, report: Report) -> Iterator[str]:
    if report.sha256 is None:
        yield f"{report.path} is closed but not built. {_cure(report)}"
        return
    yield from _check_file(site, report)
    content = stored_workbook(site, report)
    if content is None or sha256(content).hexdigest() != report.sha256:
        yield f"{report.path}: the database's copy is missing or altered."
    else:
        yield from _check_records(site, report, content)
    yield from _check_mail(site, report)


def _check_file(site: Site, report: Report) -> Iterator[str]:
    try:
        if sha256((site.reports / report.path).read_bytes()).hexdigest() != report.sha256:
            yield f"{report.path} has been altered. Move it away, and `tick factory fetch` restores it."
    except FileNotFoundError:
        if not site.shared or report.host == site.host:
            yield f"{report.path} is missing. `tick factory fetch` restores it."
    except OSError as error:
        yield f"{report.path} cannot be read: {error.strerror}."


def _check_records(site: Site, report: Report, content: bytes) -> Iterator[str]:
    # Opening a year's workbooks takes five times as long as all the rest. It is needless while both the
    # file and the rows that it was written from have their hashes.
    if Digest(records_of(site, report).rows).finish() == report.records_sha256:
        return
    pairs = zip_longest(workbook.read_records(content), workbook.as_stored(records_of(site, report)))
    for number, (written, stored) in enumerate(pairs, 2):
        if written != stored:
            yield f"{report.path} has {_row(written)} in row {number}, and the database {_row(stored)}."
            break  # After a row that came or went, every later one would differ too.


def _check_mail(site: Site, report: Report) -> Iterator[str]:
    resend = f"`tick factory report {report.kind} {report.label or report.period.start.isoformat()} --send`"
    if report.mail_id is None:
        if report.records or report.revision > 1:
            yield f"{report.path} was never mailed. Send it with {resend}."
    elif mail := site.mail(report.mail_id):  # Otherwise it was sent, and retention has removed it.
        if mail.attachments.get(report.filename) != report.sha256:
            yield f"{report.path}: mail {report.mail_id} does not carry this workbook."
        if mail.state == "waiting" and not _on_its_way(site, mail.job_id, mail.error):
            yield f"{report.path}: mail {report.mail_id} has not been sent yet. See `tick status`."
        elif mail.state == "failed" and report.versions(site)[-1].id == report.id:
            yield f"{report.path}: mail {report.mail_id} failed ({mail.error}). Send it again with {resend}."


def _on_its_way(site: Site, job_id: int, error: str | None) -> bool:
    """Whether a mail is new and has met no trouble, as it is for a moment after every report."""
    recent = site.query_one(
        "SELECT 1 FROM jobs WHERE id = ? AND state IN ('waiting', 'running') AND created_at > ?",
        (job_id, site.time() - HOUR),
    )
    return recent is not None and not error


def _cure(report: Report) -> str:
    args = f'{{"report_id": {report.id}}}'
    return f"Run `tick --wait`. If its job is gone, first run `tick enqueue revise_report '{args}'`."


def _row(values: tuple[workbook.Value, ...] | None) -> str:
    return "nothing" if values is None else f"({', '.join(str(v) for v in values if v is not None)})"
