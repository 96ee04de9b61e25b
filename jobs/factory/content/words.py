"""Marks and changes in words."""

from collections import Counter
from types import ModuleType

from jobs.factory.reports import Report
from jobs.factory.snapshots import Change, Record
from jobs.factory.wording import counted
from minutely import Site

MOST_CHANGES_LISTED = 20


def marks(report: Report, simulated: bool) -> list[str]:
    found = [f"revision {report.revision}"] if report.revision > 1 else []
    if report.id is None:
        found.append("preview" if report.is_preview else "on demand")
    return [*found, "simulated"] if simulated else found


def history_note(report: Report, since: float, incidents: int) -> str:
    day = f"{report.local(since):%Y-%m-%d}"
    return f"History, from before {day}, and never paid: {counted(incidents, 'incident')}."


def standing(site: Site, report: Report, writer: ModuleType) -> list[str]:
    """Notes on what this version is: a draft, or a revision with what it changed."""
    if report.id is None:
        state = "The period has not ended" if report.is_preview else "This period has no closed report"
        return [f"{state}. These are the records as of {report.local(report.closed_at):%Y-%m-%d %H:%M}."]
    if report.revision == 1:
        return []
    earlier = report.versions(site)[report.revision - 2]
    counts: Counter[str] = Counter()
    lines: list[str] = []
    for change in report.snapshot.changes(site, earlier.batch):
        counts[_verb(change)] += 1
        if len(lines) < MOST_CHANGES_LISTED:
            shown = [
                _record(site, report, record, writer) for record in (change.after, change.before) if record
            ]
            record_id = (change.after or change.before or ())[0]
            lines.append(f"Record {record_id} {_verb(change)}: {'; was '.join(shown)}.")
    total = ", ".join(f"{counted(number, 'record')} {verb}" for verb, number in counts.items())
    rest = [f"And {counts.total() - len(lines):,} more."] if counts.total() > len(lines) else []
    return [f"This replaces {earlier.filename}: {total}.", *lines, *rest]


def _verb(change: Change) -> str:
    if change.after:
        return "corrected" if change.before else "added"
    return "voided" if change.voided else "moved to another period"


def _record(site: Site, report: Report, record: Record, writer: ModuleType) -> str:
    parts = [f"{report.local(record[1]):%Y-%m-%d %H:%M}", record[2], *writer.describe(site, report, record)]
    named = zip(report.shaping.names, record[-1], strict=True)
    parts += [f"{name} {text[:60]}" for name, text in named if text]
    return ", ".join(parts)
