"""Periods, marks and changes in words."""

from collections import Counter
from datetime import date, datetime, time, timedelta

from jobs.factory.money import Currency, exact
from jobs.factory.plant import settings_of
from jobs.factory.reports import Report, versions
from jobs.factory.snapshots import Change, Record
from jobs.factory.wording import counted
from minutely import Site

MOST_CHANGES_LISTED = 20


def period(report: Report) -> str:
    """What the report is for, then its span if that is more, as when it takes in a break or a closed day."""
    start, end, label = report.period
    if start.date() == end.date():
        span = f"{start:%H:%M} to {end:%H:%M}"
    else:
        year = "" if end - start < timedelta(days=300) else f" {start.year}"
        span = f"{start.day} {start:%b}{year} {start:%H:%M} to {end.day} {end:%b %H:%M}"
    midnights, last = start.time() == end.time() == time(), end.date() - timedelta(days=1)
    if "T" in label:
        shift = datetime.fromisoformat(label)
        name, plain = f"{_day(shift)}, {shift:%H:%M} shift", False
    elif len(label) == len("2027-01-09"):
        day = date.fromisoformat(label)
        name, plain = _day(day), midnights and start.date() == last == day
    elif len(label) == len("2027-01"):
        day = date.fromisoformat(f"{label}-01")
        name, plain = f"{day:%B %Y}", midnights and start.date() == day and end.day == 1 and last >= day
    else:
        name, plain = label or _day(start), False
    return name if plain else f"{name} ({span})"


def marks(report: Report, simulated: bool) -> list[str]:
    found = [f"revision {report.revision}"] if report.revision > 1 else []
    if report.id is None:
        found.append("preview" if report.is_preview else "on demand")
    return [*found, "simulated"] if simulated else found


def history_note(report: Report, since: float, incidents: int) -> str:
    day = f"{report.local(since):%Y-%m-%d}"
    return f"History, from before {day}, and never paid: {counted(incidents, 'incident')}."


def standing(site: Site, report: Report) -> list[str]:
    """Notes on what this version is: a draft, or a revision with what it changed."""
    if report.id is None:
        state = "The period has not ended" if report.is_preview else "This period has no closed report"
        return [f"{state}. These are the records as of {report.local(report.closed_at):%Y-%m-%d %H:%M}."]
    if report.revision == 1:
        return []
    earlier = versions(site, report.kind, report.period_start, report.period_end)[report.revision - 2]
    money = settings_of(site).money
    counts: Counter[str] = Counter()
    lines: list[str] = []
    for change in report.snapshot.changes(site, earlier.batch):
        counts[_verb(change)] += 1
        if len(lines) < MOST_CHANGES_LISTED:
            shown = [
                _record(site, report, record, money) for record in (change.after, change.before) if record
            ]
            record_id = (change.after or change.before or ())[0]
            lines.append(f"Record {record_id} {_verb(change)}: {'; was '.join(shown)}.")
    total = ", ".join(f"{counted(number, 'record')} {verb}" for verb, number in counts.items())
    rest = [f"And {counts.total() - len(lines):,} more."] if counts.total() > len(lines) else []
    return [f"This replaces {earlier.filename}: {total}.", *lines, *rest]


def _day(day: date) -> str:
    return f"{day:%A} {day.day} {day:%B %Y}"


def _verb(change: Change) -> str:
    if change.after:
        return "corrected" if change.before else "added"
    return "voided" if change.voided else "moved to another period"


def _record(site: Site, report: Report, record: Record, money: Currency) -> str:
    parts = [f"{report.local(record[1]):%Y-%m-%d %H:%M}", record[2]]
    if report.kind == "production":
        parts.append(f"{exact(record[3]):,} {report.snapshot.unit(site, record[2]) or ''}".strip())
    else:
        _, _, _, employee_id, cost, name, age, _ = record
        parts.append((name or "no employee") if employee_id is None else f"{name} ({employee_id})")
        parts += [] if age is None else [f"age {age}"]
        parts += [] if cost is None else [money.spell(cost)]
    return ", ".join(parts)
