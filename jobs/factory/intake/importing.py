"""A whole file into the site, or nothing of it: read the sheet, settle its layout or ask, match and store."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from os import PathLike
from pathlib import Path

from jobs.factory import imports, unpaid
from jobs.factory.batch import Batch, changing
from jobs.factory.intake.cells import Progress, shown
from jobs.factory.intake.entries import Days, Entries, Entry, read_entries
from jobs.factory.intake.files import is_workbook, read_file, sheets_of
from jobs.factory.intake.grid import Grid
from jobs.factory.intake.headers import Request
from jobs.factory.intake.layout import fill_grid
from jobs.factory.intake.matching import Changes
from jobs.factory.intake.outcome import Imported
from jobs.factory.intake.settings import FIELDS, Kind, Reading, source_key
from jobs.factory.intake.shifts import Shifts
from jobs.factory.intake.staff import read_employees, store_employees
from jobs.factory.intake.valuing import Valuer
from jobs.factory.kinds import Table
from jobs.factory.plant import settings_of
from jobs.factory.records import load_employees
from jobs.factory.roster import Roster
from jobs.factory.wording import listed
from minutely import Site, UsageError, convert, suggestion


class _DryRun(Exception):
    """Rolls the transaction back."""


def import_file(
    site: Site,
    kind: Kind,
    path: str | PathLike[str],
    *,
    dry_run: bool = False,
    progress: Progress = lambda share: None,
    **options: object,
) -> Imported:
    """Import a CSV file or a workbook, or raise Refused, with every question and bad row, and store nothing.

    The options are the fields of `settings.Reading`: `mode`, `source`, `columns`, `set`, `where`, `shifts`,
    `stamped`, `dated`, `wide`, `totals`, `fill_down`, `sheet`, `all_sheets`, `date_order`, `decimal` and
    `encoding`.
    `progress` is called with the share of the work that is done.
    """
    if kind not in FIELDS:
        raise UsageError(f"{kind!r} is not a kind of record.{suggestion(kind, FIELDS)}")
    reading = convert(options, Reading)
    reading.check(kind)
    file = File(site, kind, Path(path), reading, lambda share: progress(share * 0.6))
    outcome = file.store(dry_run=dry_run)
    progress(1)
    return outcome


def request_for(site: Site, kind: Kind, reading: Reading) -> Request:
    staff = load_employees(site).values() if kind == "incidents" else ()
    roster = Roster({employee.id: employee.name for employee in staff})
    return Request(kind, reading, settings_of(site).money, Shifts(site, reading.shifts), roster)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector. A long file makes millions of objects, and no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class File:
    """A file that has been read, without the write lock. `store` takes that."""

    @_without_collection()
    def __init__(
        self, site: Site, kind: Kind, path: Path, reading: Reading, progress: Progress = lambda share: None
    ) -> None:
        self.site, self.kind, self.reading, self.source = site, kind, reading, reading.source_key
        data, request = read_file(path), request_for(site, kind, reading)
        self._open_end, self._continued = None, None
        if not is_workbook(path.name, data):
            self._open_end = None if data.endswith((b"\n", b"\r")) else _digest(data)
            self._continued = self._find_continued(data)
        self.grid = Grid(shown(path.name))
        sheets = sheets_of(path.name, data, reading.encoding, self.grid.questions)
        del data  # A long file needs the memory.
        fill_grid(self.grid, sheets, request, progress)
        del sheets
        self.entries = Entries([], None, set(), set())
        if kind == "employees":
            self._employees = read_employees(self.grid, reading, site.now().date())
        else:
            self.entries = read_entries(site, self.grid, request)

    @property
    def span(self) -> tuple[float, float] | None:
        """The first and last instants of its rows, bad ones included, where they can be told."""
        if self.kind == "employees":
            return 0, 1
        instants = [entry.occurred_at for entry in self.entries.good]
        instants += filter(None, self.entries.unreadable)
        return (min(instants), max(instants)) if instants and self.entries.days else None

    @_without_collection()
    def store(self, *, dry_run: bool = False, received_at: float | None = None) -> Imported:
        """Store its rows, or raise Refused and store nothing if a question is open or a row is bad."""
        site, grid = self.site, self.grid
        if grid.is_guess:
            grid.refuse_if_open()
        rows = len(self._employees if self.kind == "employees" else self.entries.good)
        outcome = Imported(self.kind, grid.name, rows, dry_run, notes=grid.notes)
        span, mark = self.span, self._own_mark()
        with suppress(_DryRun), site.transaction() as tx:
            with changing(site, tx, f"import of {grid.name}") as batch:
                batch.check_nature()
                if self.kind == "employees":
                    store_employees(batch, grid, self._employees, outcome)
                elif self.entries.days:
                    days = self._days_spoken_for(self.entries.days)
                    self._store_records(batch, self.kind, days, mark, outcome)
                    span = (days[0], days[1] - imports.A_MOMENT) if self.reading.mode == "replace" else span
                grid.refuse_if_open()
            written = None if batch.is_empty else batch.id
            outcome.history, outcome.revised = batch.history, batch.revised
            if self.kind == "incidents" and written:
                found = unpaid.find_unpaid(site, tx)
                outcome.unpaid = [each.told() for each in found if each.batch == written]
            if dry_run:
                raise _DryRun
            arrived = received_at or imports.arrival(site, tx) + imports.A_MOMENT
            first, last = span or (None, None)
            counts = outcome.added, outcome.corrected, outcome.removed
            made = imports.Import(
                0, site.time(), arrived, self.kind, self.source, grid.name, first, last, *counts,
                written, mark, self._open_end,
            )  # fmt: skip
            outcome.number = imports.add_import(tx, made)
        return outcome

    def _store_records(
        self, batch: Batch, table: Table, days: tuple[float, float], mark: str | None, outcome: Imported
    ) -> None:
        grid, mode = self.grid, self.reading.mode
        cut_short = None  # the record that an earlier upload made of half a line
        if self._continued:
            last = f"SELECT max(id) FROM {table} WHERE batch = ?"
            cut_short = batch.tx.query(last, (self._continued,))[0][0]
        found = [
            Changes(Valuer(batch, table, source, grid), entries, days, mode)
            for source, entries in self._by_source().items()
        ]
        for changes in found:
            if mode != "replace" and (changes.corrections or changes.lacking):
                self._settle_repeat(changes, mark, cut_short)
            else:
                changes.ask(self.entries.unreadable, self.entries.filtered)
            if "id" not in self.reading.columns:
                changes.ask_about_ids()
        grid.refuse_if_open()
        for changes in found:
            changes.store(outcome, cut_short)
        outcome.new_names = batch.new_names(table)

    def _settle_repeat(self, changes: Changes, mark: str | None, cut_short: int | None) -> None:
        """Keep rows that were imported before from undoing later corrections, and ask about the rest."""
        # The first release marked every file, by the fingerprints of its day.
        old_mark = self._mark(entry.old_fingerprint for entry in self.entries.good)
        is_old = bool(self._earlier("mark = ?", old_mark))
        later = [e for e, each in changes.corrections if each.record.fingerprint != e.old_fingerprint]
        if later and (is_old or self._earlier("mark = ?", mark or "")):
            ids = listed([entry.id for entry in later], 10)
            self.grid.notes.append(
                f"These rows were imported before, so later corrections stand: id {ids}. "
                "--replace would undo them."
            )
            rows = {entry.row for entry in later}
            changes.corrections = [pair for pair in changes.corrections if pair[0].row not in rows]
        if changes.new or not is_old:
            halves = {each.record.occurred_at for each in changes.lacking if each.id == cut_short}
            changes.ask(self.entries.unreadable | halves, self.entries.filtered)

    def _by_source(self) -> dict[str, list[Entry]]:
        if self.reading.source is not None or "source" not in self.grid.columns:
            return {self.source: self.entries.good}
        groups: dict[str, list[Entry]] = {}
        for entry in self.entries.good:
            groups.setdefault(source_key(shown(self.grid.columns["source"][entry.row])), []).append(entry)
        return groups

    def _earlier(self, condition: str, *params: object, last: int = 2**31) -> list[imports.Import]:
        condition = f"kind = ? AND source = ? AND undone_at IS NULL AND {condition}"
        return imports.find_imports(self.site, condition, self.kind, self.source, *params, last=last)

    def _days_spoken_for(self, days: Days) -> tuple[float, float]:
        """The file's days. To replace, those in doubt count if an earlier export of its days had them."""
        if self.reading.mode != "replace":
            return days.earliest, days.latest
        earlier = self._earlier("first_at < ? AND last_at >= ?", days.end, days.start)
        start = min([days.start, *(each.first_at or days.start for each in earlier)])
        end = max([days.end, *((each.last_at or 0) + imports.A_MOMENT for each in earlier)])
        return max(start, days.earliest), min(end, days.latest)

    def _own_mark(self) -> str | None:
        """The hash by which rows with ids are recognised under any file name."""
        if "id" not in self.grid.columns or self.kind == "employees":
            return None
        return self._mark(f"{e.fingerprint}{self.grid.details[e.row]}" for e in self.entries.good)

    def _mark(self, fingerprints: Iterator[str]) -> str:
        digest = sha256(f"{self.kind} {self.source}".encode())
        for entry, fingerprint in zip(self.entries.good, fingerprints, strict=True):
            digest.update(f"\n{entry.id}|{fingerprint}".encode())
        return digest.hexdigest()[:16]

    def _find_continued(self, data: bytes) -> int | None:
        """The batch of a recent import that was the beginning of this file, and ended within a line."""
        for earlier in self._earlier("open_end IS NOT NULL AND batch IS NOT NULL", last=5):
            size = int((earlier.open_end or "").split()[0])
            if data[size : size + 1] not in (b"", b"\r", b"\n") and _digest(data[:size]) == earlier.open_end:
                return earlier.batch
        return None


def _digest(data: bytes) -> str:
    return f"{len(data)} {sha256(data).hexdigest()}"
