"""A whole file into the site, or nothing of it."""

from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path

from jobs.factory.intake.cells import Progress, shown
from jobs.factory.intake.entries import Entry, read_entries
from jobs.factory.intake.grid import Grid, read_grid
from jobs.factory.intake.matching import Matcher, content_mark
from jobs.factory.intake.outcome import Imported
from jobs.factory.intake.settings import FIELDS, Kind, Reading, check_columns
from jobs.factory.intake.staff import check_none_passed_over, read_employees, store_employees
from jobs.factory.plant import settings_of
from jobs.factory.records import changing
from minutely import Site, UsageError, convert, suggestion


class _DryRun(Exception):
    """Rolls the transaction back."""


def source_key(source: str | None) -> str:
    return shown(source or "").casefold()


def import_file(
    site: Site,
    kind: Kind,
    path: str | PathLike[str],
    *,
    dry_run: bool = False,
    progress: Progress = lambda share: None,
    **options: str | Mapping[str, str] | None,
) -> Imported:
    """Import a CSV or xlsx file, or raise Refused, which names every bad row, and store nothing.

    The options are `columns`, `date_order`, `decimal`, `encoding`, `sheet` and `source`. `progress` is
    called with the share of the work that is done.
    """
    if kind not in FIELDS:
        raise UsageError(f"{kind!r} is not a kind of record.{suggestion(kind, FIELDS)}")
    reading = convert(options, Reading)
    check_columns(kind, reading.columns)
    grid = read_grid(Path(path), kind, reading, settings_of(site).money, lambda share: progress(share * 0.4))
    if kind == "incidents":
        check_none_passed_over(grid, reading, site)
    mark = ""
    if kind == "employees":
        employees = read_employees(grid, reading, site.now().date())
    else:
        entries = read_entries(site, grid, kind, reading)
        mark = content_mark(kind, source_key(reading.source), entries)
        by_source = _by_source(entries, grid, reading.source)
    outcome = Imported(kind, grid.name, len(grid), dry_run, notes=grid.notes)
    progress(0.6)
    # Only now is the write lock taken.
    with suppress(_DryRun), site.transaction() as tx:
        with changing(site, tx, f"import of {grid.name} {mark}".strip()) as batch:
            batch.check_nature()
            if kind == "employees":
                store_employees(batch, grid, employees, outcome)
            else:
                for source, some in by_source.items():
                    Matcher(batch, kind, source, grid).store(some, outcome, mark)
                outcome.new_names = batch.new_names[kind]
            grid.refuse_faults()
        outcome.history, outcome.revised = batch.history, batch.revised
        if dry_run:
            raise _DryRun
    progress(1)
    return outcome


def _by_source(entries: list[Entry], grid: Grid, source: str | None) -> dict[str, list[Entry]]:
    if source is not None or "source" not in grid.columns:
        return {source_key(source): entries}
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(source_key(shown(grid.columns["source"][entry.row])), []).append(entry)
    return groups
