"""From a report's settings and a period to its file and its mail."""

from pathlib import Path
from typing import NamedTuple

from jobs import workbook
from jobs.reports import app
from jobs.reports.databases import rows_of
from jobs.reports.periods import period_at, period_named
from jobs.reports.settings import ReportSettings
from jobs.workbook.periods import in_file_name
from minutely import (
    Attachment,
    ConfigError,
    Fail,
    MinutelyError,
    Period,
    Site,
    Transaction,
    UsageError,
    current,
    suggestion,
)


class Built(NamedTuple):
    name: str
    path: Path
    records: int
    subject: str
    content: workbook.Report


@workbook.waiting_for_open_files()
def run(name: str) -> dict[str, object]:
    """The job. Its mail is queued as it completes, so that a retry cannot send a second."""
    job = current()
    try:
        if job.by_hand or job.period is None:
            built = on_demand(job.site, name, None)
            return {"preview": str(built.path), "records": built.records}
        built = _build(job.site, name, job.period)
    except UsageError as error:
        raise Fail(str(error)) from None
    if built.records or _settings(job.site, name).when_empty == "send":
        with job.transaction() as tx:
            mail(tx, built)
    return {"path": str(built.path), "records": built.records}


def on_demand(site: Site, name: str, when: str | None) -> Built:
    """A marked copy for a date, or for now. It never replaces a file that was sent."""
    _settings(site, name)
    period = period_named(site, name, when.strip()) if when else period_at(site, name, site.now())
    return _build(site, name, period, "on demand" if period.end.timestamp() <= site.time() else "preview")


def mail(tx: Transaction, built: Built) -> None:
    text, html = workbook.compose(built.content, built.path.name, built.records)
    # A file that is too large to be attached is not read whole: one byte too many has it left out.
    with open(built.path, "rb") as file:
        content = file.read(tx.site.config.mail.attachment_limit + 1)
    attachment = Attachment(built.path.name, content, location=str(built.path))
    tx.send_mail(
        built.subject, text, html=html, attachments=[attachment], mailing_list=built.name, or_default=True
    )


def _settings(site: Site, name: str) -> ReportSettings:
    if "jobs.reports" not in site.config.apps:
        raise ConfigError(
            f'{site.root} has no reports from queries. Add "jobs.reports" to `apps` in tick.toml.'
            + " The factory's are made by `tick factory report`." * ("jobs.factory" in site.config.apps)
        )
    if name not in (reports := site.settings(app)):
        raise UsageError(f"There is no [reports.{name}] in tick.toml.{suggestion(name, reports)}")
    return reports[name]


def _build(site: Site, name: str, period: Period, mark: str = "") -> Built:
    report = _settings(site, name)
    title = report.title or name.replace("_", " ").capitalize()
    local = Period(period.start.astimezone(site.zone), period.end.astimezone(site.zone), period.label)
    try:
        with rows_of(site, report, local) as (headers, rows):
            content = workbook.from_rows(title, headers, rows, group_by=report.group_by, sums=report.sums)
    except MinutelyError as error:
        kind = UsageError if isinstance(error, UsageError) else MinutelyError
        raise kind(f"reports.{name}: {error}") from None
    content = content._replace(
        period=workbook.period_in_words(period),
        zone=site.zone,
        marker=mark.upper(),
        empty="There are no records for this period.",
    )
    if mark == "preview":
        note = f"The period has not ended. These are the records as of {site.now():%Y-%m-%d %H:%M}."
        content = content._replace(notes=[note, *content.notes])
    label = period.label or _start_label(period)
    stem = in_file_name(label) + (f"_{mark.replace(' ', '-')}" if mark else "")
    path = site.reports / name / f"{stem}.xlsx"
    subject = f"{title} {label.replace('T', ' ')}" + (f" ({mark})" if mark else "")
    return Built(name, path, workbook.write(content, path), subject, content)


def _start_label(period: Period) -> str:
    """A period of `cron` or `every` is named for its start. The hour that the clocks repeat is told apart."""
    return f"{period.start:%Y-%m-%dT%H:%M:%S}".removesuffix(":00") + "b" * period.start.fold
