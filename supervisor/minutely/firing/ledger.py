"""What has been decided about triggers and is yet to be written.

Deciding may wait for users' code, so it is done outside any transaction. The write goes through only if
nobody else has written since we read, which is what keeps ticks that overlap, on any host, from firing twice.
A schedule that is made at run time holds up no tick: it changes only its own row's revision.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import TypeVar

from minutely.errors import MinutelyError, Unavailable
from minutely.firing import definitions, timetables
from minutely.firing.definitions import Definition
from minutely.queue.enqueueing import Fired, enqueue_fired
from minutely.schedule import build
from minutely.schedule.timetable import Timetable, change_over
from minutely.site.cluster import cluster
from minutely.site.context import Context
from minutely.store import schedules
from minutely.store import triggers as store
from minutely.store.triggers import Skip, TriggerRow
from minutely.times import MINUTE, readable

T = TypeVar("T")

MOST_DUE = 2_500
"""Rows that one ledger takes on, which bounds its memory."""
_MOST_RACES = 100


class _Overtaken(Exception):
    """Another process has written first."""


class Outdated(MinutelyError):
    """Two hosts that each synced the rows with their own triggers would undo each other's work."""


def deciding(site: Context, work: Callable[["Ledger"], T]) -> T:
    """Call `work` with a fresh ledger, and again whenever another process overtakes it."""
    for _ in range(_MOST_RACES):
        try:
            return work(Ledger(site))
        except _Overtaken:
            continue
    raise Unavailable("Other ticks are busy firing the triggers. Try again.")


class Ledger:
    """`rows` holds the triggers that are due, and all that an edit of tick.toml or the code may have changed.

    Made inside a transaction for one trigger `alone`, it holds only that one.
    """

    def __init__(self, site: Context, alone: str | None = None) -> None:
        self.site, self.now = site, site.time()
        self.silence: tuple[float, float] | None = None
        self.rows: dict[str, TriggerRow] = {}
        self.is_full = self._stale = False
        self._declared = definitions.declared(site)
        self._definitions: dict[str, Definition] = {}
        self._revisions: dict[str, int] = {}
        self._rules: dict[str, list[tuple[float, str]]] = {}
        self._tables: dict[str, Timetable] = {}
        self._changed: dict[str, TriggerRow] = {}
        self._retired: list[tuple[TriggerRow, float, str]] = []
        self._jobs: list[Fired] = []
        self._skips: list[tuple[Skip, float]] = []
        self._notes: list[str | tuple[int, str, str]] = []
        if alone:
            self.load(alone, locking=True)
        else:
            self._load_due()

    def _load_due(self) -> None:
        site, state = self.site, store.state(self.site.db)
        self._digest, self._version = definitions.digest(site), state.version
        self._stale = state.digest != self._digest
        if self._stale and (host := cluster(site).newer_triggers(self._digest)):
            raise Outdated(
                f"This host fires no trigger, because the host {host} has newer ones. "
                "Give both the same tick.toml and code."
            )
        found = store.due(site.db, self.now, MOST_DUE)
        self.is_full = len(found) == MOST_DUE
        if self._stale:
            found |= store.rows(site.db, state.digest.partition("-")[2] != self._digest.partition("-")[2])
        self._take(found)
        if self._stale:
            self._sync_definitions()
        for name, row in self.rows.items():
            if row.schedule and name not in self._declared and not self._is_as_stored(row):
                self._follow_edit(row)

    def load(self, name: str, locking: bool = False) -> TriggerRow | None:
        if name not in self.rows and (row := store.row(self.site.db, name, locking)):
            self._take({name: row})
        return self.rows.get(name)

    def _take(self, rows: dict[str, TriggerRow]) -> None:
        self.rows |= rows
        self._revisions |= {name: row.revision for name, row in rows.items()}
        self._rules |= store.unfinished_rules(self.site.db, [*rows])

    def define(self, name: str, schedule: str) -> None:
        """Store a schedule, in the transaction in which this ledger was made for it alone."""
        row = self.rows.get(name)
        if row and row.schedule:
            row.schedule = schedule
            self._follow_edit(row)
        else:
            if row:  # A trigger of that name was once declared, and what it owed is not this one's.
                schedules.forget(self.site.db, name)
                self._rules.clear()
            row = self._add(name, schedule)
        row.revision = time.time_ns()
        self._save()

    @property
    def size(self) -> int:
        return len(self._jobs) + len(self._skips)

    def definition(self, name: str) -> Definition:
        if name not in self._definitions:
            stored = self.rows[name].schedule or ""
            self._definitions[name] = self._declared.get(name) or definitions.of_schedule(name, stored)
        return self._definitions[name]

    def timetable(self, name: str) -> Timetable:
        if name not in self._tables:
            present = timetables.timetable(self.site, self.definition(name))
            self._tables[name] = timetables.with_history(present, self._rules.get(name, []))
        return self._tables[name]

    @contextmanager
    def changing(self, row: TriggerRow) -> Iterator[None]:
        """Around a decision. A trigger that fails is set aside for a minute, and the others go on."""
        self._changed[row.name] = row
        try:
            with timetables.blaming(row.name):
                yield
            row.error = None
        except timetables.BrokenTrigger as error:
            if row.error != error.fault:
                self._notes.append(str(error))
            row.error, row.next_due_at = error.fault, self.now + MINUTE

    def look_ahead(self, row: TriggerRow) -> None:
        table = self.timetable(row.name)
        row.next_at = table.following(row.cursor_at)
        row.next_due_at = None if row.next_at is None else table.due(row.next_at)
        # The survey has checked the triggers of tick.toml; a Python trigger is first seen here.
        if row.next_at is None and row.last_due_at is None and not row.timing:
            build.require_firing(table.eras[-1], self.now)

    def add_job(
        self, row: TriggerRow, what: Definition, due: float, start: float, end: float, label: str
    ) -> None:
        self._changed[row.name] = row
        period = f"{self._time(start)} to {self._time(end)}"
        self._notes.append((len(self._jobs), row.name, f"due {self._time(due)}, for {period}"))
        self._jobs.append(what.fired(due, start, end, label))
        row.last_due_at = max(due, row.last_due_at or due)
        row.covered = _joined(row.covered, start, end)

    def add_skip(self, row: TriggerRow, skip: Skip, words: str) -> None:
        self._skips.append((skip, row.cursor_at))
        instants = self._time(skip.first_at)
        if skip.number != 1:
            instants = f"{skip.number or 'the'} firings from {instants} to {self._time(skip.last_at)}"
        self._notes.append(f"trigger {row.name}: skipped {instants} because {words}")

    def write(self, log: Callable[[str], object], dry_run: bool = False) -> list[int]:
        """Commit all that was decided since the last call, tell it, and return the ids of the new jobs."""
        ids = [] if dry_run or not (self._changed or self._stale) else self._commit()
        for note in self._notes:
            if isinstance(note, tuple):
                index, name, what = note
                note = f"trigger {name}: {'would fire' if dry_run else f'fired job {ids[index]}'}, {what}"
            log(note)
        self._changed, self._retired, self._jobs, self._skips, self._notes = {}, [], [], [], []
        self._stale, self.silence = False, None
        return ids

    def _commit(self) -> list[int]:
        with self.site.db.transaction() as db:
            if not store.advance(db, self._version, self._digest, self.now):
                raise _Overtaken
            names = sorted(self._changed)
            if store.revisions(db, names) != {
                name: self._revisions[name] for name in names if name in self._revisions
            }:
                raise _Overtaken
            ids = enqueue_fired(self.site, self._jobs) if self._jobs else []
            for skip, previous_instant in self._skips:
                store.add_skip(db, skip, previous_instant)
            if self.silence:
                store.add_silence(db, *self.silence)
            self._save()
        self._version += 1
        self._revisions |= {name: row.revision for name, row in self._changed.items()}
        return ids

    def _save(self) -> None:
        for retired in self._retired:
            store.retire_rule(self.site.db, *retired)
        store.save(self.site.db, self._changed.values())

    def _sync_definitions(self) -> None:
        """Bring the rows into line with the triggers that are defined now."""
        for name in [name for name, row in self.rows.items() if not (row.schedule or name in self._declared)]:
            row = self.rows.pop(name)
            if row.next_due_at is not None:
                row.next_due_at = row.error = None
                self._changed[name] = row
                self._notes.append(f"trigger {name}: no longer defined; its cursor is kept")
        for name in self._declared:
            if found := self.load(name):
                found.revision = 0
                self._follow_edit(found)
            else:
                self._add(name)

    def _is_as_stored(self, row: TriggerRow) -> bool:
        try:
            return row.timing == timetables.stored_timing(self.site, self.definition(row.name))
        except ValueError:
            return False

    def _add(self, name: str, schedule: str | None = None) -> TriggerRow:
        row = self.rows[name] = TriggerRow(name, None, None, self.now, self.now, schedule=schedule)
        row.timing = timetables.stored_timing(self.site, self.definition(name))
        with self.changing(row):
            table = self.timetable(name)
            row.cursor_at = row.known_since = table.cursor_at(self.now)
            self.look_ahead(row)
            self._notes.append(f"trigger {name}: new, {table.describe()}; {self._next(row)}")
        return row

    def _follow_edit(self, row: TriggerRow) -> None:
        """An edited rule holds up to now, so that it still fires or records what it owed.

        Code cannot be kept, so a Python trigger that owes anything is asked for that in its new form.
        """
        with self.changing(row):
            timing = timetables.stored_timing(self.site, self.definition(row.name))
            old = row.timing if row.timing != timing else ""
            if not row.timing and (timing or self._code_differs(row)):
                owes = row.next_due_at is not None and (row.next_due_at <= self.now or row.error is not None)
                old = "" if owes else timetables.owing(self.site, row.next_at)
                row.known_since = max(row.known_since, row.cursor_at)
            if old:
                rules = self._rules.setdefault(row.name, [])
                settled = max([row.cursor_at, *(end for end, _ in rules)])
                was, becomes = timetables.with_history(self.timetable(row.name), [(inf, old)]).eras
                until = max(settled, change_over(was, becomes, self.now))
                rules.append((until, old))
                self._retired.append((row, until, old))
                self._tables.pop(row.name, None)
            row.timing = timing
            self.look_ahead(row)
            if old:
                self._notes.append(f"trigger {row.name}: edited; {self._next(row)}")

    def _code_differs(self, row: TriggerRow) -> bool:
        """Code cannot be compared, but its answers can."""
        return row.error is None and self.timetable(row.name).following(row.cursor_at) != row.next_at

    def _next(self, row: TriggerRow) -> str:
        return "no time is due" if row.next_due_at is None else f"next due {self._time(row.next_due_at)}"

    def _time(self, moment: float) -> str:
        return readable(moment, self.site.zone)


def _joined(spans: list[tuple[float, float]], start: float, end: float) -> list[tuple[float, float]]:
    """`spans` with one more, made one with those that it touches."""
    apart = []
    for span in spans:
        if span[0] <= end and start <= span[1]:
            start, end = min(start, span[0]), max(end, span[1])
        else:
            apart.append(span)
    return sorted([*apart, (start, end)])
