"""What a report rests on: the files that are rejected, unread or still expected, and the last import."""

from jobs.factory.imports import find_imports
from jobs.factory.intake import folders
from jobs.factory.intake.cells import shown
from jobs.factory.intake.settings import FolderSettings
from jobs.factory.kinds import KINDS, Kind
from jobs.factory.plant import settings_of
from jobs.factory.reports import Report
from jobs.factory.wording import listed
from minutely import MINUTE, Period, Site, Snooze


def missing_files(site: Site, kind: Kind) -> str | None:
    """A sentence on the files of this kind of report that are in the inbox and not in the records."""
    root, names = folders.inbox_root(site), []
    for name in _folders(site, kind):
        for state, paths in (
            ("rejected", folders.rejected(root / name)),
            ("not read yet", folders.unread(root / name)),
        ):
            names += [f"{name}/{shown(path.name)} ({state})" for path in paths]
    return f"This report may be incomplete. Not imported: {listed(names, 3)}." if names else None


def wait_for_files(site: Site, kind: Kind, period: Period) -> None:
    """Snooze a report's job while a folder's `expect` has not run out, and its file has not come."""
    end = period.end.timestamp()
    for name, wait in _awaited(site, kind, end, float("inf")).items():
        if (left := end + wait - site.time()) > 0:
            raise Snooze(min(left, 5 * MINUTE), f"waiting for a file in the inbox's folder {name}")


def warning(site: Site, report: Report) -> str:
    """What stands at the top of a report whose records may be short."""
    late = _awaited(site, report.kind, report.period_end, report.closed_at) if report.id else {}
    told = f"No file has been imported from {listed(list(late), 3)} since the period ended." if late else None
    return " ".join(filter(None, [report.missing, told]))


def last_import(site: Site, report: Report) -> str:
    if settings_of(site).simulate:
        return ""
    condition = "kind = ? AND made_at <= ? AND undone_at IS NULL"
    for last in find_imports(site, condition, report.snapshot.table, report.closed_at, last=1):
        return f"The last import was on {report.local(last.made_at):%Y-%m-%d at %H:%M}."
    return "No file has been imported yet."


def _folders(site: Site, kind: Kind) -> dict[str, FolderSettings]:
    settings, table = settings_of(site), KINDS[kind].table
    every = {} if settings.simulate else settings.inbox.by_kind()
    return {name: folder for name, (holds, folder) in every.items() if holds == table}


def _awaited(site: Site, kind: Kind, start: float, end: float) -> dict[str, float]:
    """The folders that expect a file and have had none in this time, with how long each may take."""
    table = KINDS[kind].table
    condition = "kind = ? AND source = ? AND received_at >= ? AND made_at <= ? AND undone_at IS NULL"
    return {
        name: folder.expect
        for name, folder in _folders(site, kind).items()
        if folder.expect and not find_imports(site, condition, table, folder.source_key, start, end, last=1)
    }
