"""What has been decided about triggers and is yet to be written.

Deciding may wait for users' code, so it is done outside any transaction. The write goes through only if
nobody else has written since we read, which is what keeps ticks that overlap, on any host, from firing twice.
A schedule that is made at run time holds up no tick: it changes only its own row's revision.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from minutely.errors import MinutelyError, Unavailable
from minutely.firing import definitions, timetables
from minutely.firing.cursors import Cursor
from minutely.queue.enqueueing import Fired, enqueue_fired
from minutely.site.cluster import cluster
from minutely.site.context import Context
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
    """`cursors` has the triggers that are due, and all that an edit of tick.toml or the code may bear on."""

    def __init__(self, site: Context) -> None:
        self.site, self.now = site, site.time()
        self.cursors: dict[str, Cursor] = {}
        self.silence: tuple[float, float] | None = None
        """The span in which no tick ran, if that has made a firing late."""
        self._revisions: dict[str, int] = {}
        """Of the rows as they are stored."""
        self._changed: dict[str, Cursor] = {}
        self._jobs: list[Fired] = []
        self._skips: list[tuple[Skip, float]] = []
        self._notes: list[str | tuple[int, str, str]] = []
        """Lines for the log. One on a job is its place in `_jobs`, its trigger, and the rest of the line."""

        state, declared = store.state(site.db), definitions.declared(site)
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
            found |= store.rows(site.db, definitions.schedules_differ(state.digest, self._digest))
        self._take(found)
        if self._stale:
            self._sync_declared()
        for name, cursor in self.cursors.items():
            if cursor.row.schedule and name not in declared and not cursor.is_as_stored:
                self._follow_edit(cursor)

    def load(self, name: str) -> Cursor | None:
        """A trigger's cursor, whether or not it is due. None if it has no row."""
        if name not in self.cursors and (row := store.row(self.site.db, name)):
            self._take({name: row})
        return self.cursors.get(name)

    def _take(self, rows: dict[str, TriggerRow]) -> None:
        earlier = store.unfinished_rules(self.site.db, [*rows])
        for name, row in rows.items():
            self.cursors[name] = Cursor(self.site, row, earlier.get(name, ()))
            self._revisions[name] = row.revision

    def _sync_declared(self) -> None:
        """Bring the rows into line with the triggers that tick.toml and the code have now."""
        declared = definitions.declared(self.site)
        for name, cursor in list(self.cursors.items()):
            if not (cursor.row.schedule or name in declared):
                del self.cursors[name]
                if cursor.row.next_due_at is not None:
                    cursor.row.next_due_at = cursor.row.error = None
                    self._changed[name] = cursor
                    self._notes.append(f"trigger {name}: no longer defined; its cursor is kept")
        for name in declared:
            if known := self.load(name):
                known.row.revision = 0
                self._follow_edit(known)
            else:
                new = self.cursors[name] = Cursor(self.site, TriggerRow(name, self.now, self.now))
                with self.changing(new):
                    new.begin(self.now)
                    self._notes.append(f"trigger {name}: new, {new.table.describe()}; {self._next(new)}")

    def _follow_edit(self, cursor: Cursor) -> None:
        with self.changing(cursor):
            if cursor.follow_edit(self.now):
                self._notes.append(f"trigger {cursor.row.name}: edited; {self._next(cursor)}")

    @property
    def size(self) -> int:
        return len(self._jobs) + len(self._skips)

    @contextmanager
    def changing(self, cursor: Cursor) -> Iterator[None]:
        """Around a decision. A trigger that fails is set aside for a minute, and the others go on."""
        row = cursor.row
        self._changed[row.name] = cursor
        try:
            with timetables.blaming(row.name):
                yield
            row.error = None
        except timetables.BrokenTrigger as error:
            if row.error != error.fault:
                self._notes.append(str(error))
            row.error, row.next_due_at = error.fault, self.now + MINUTE

    def add_job(self, cursor: Cursor, due: float, start: float, end: float, label: str) -> None:
        row = cursor.row
        self._changed[row.name] = cursor
        period = f"{self._time(start)} to {self._time(end)}"
        self._notes.append((len(self._jobs), row.name, f"due {self._time(due)}, for {period}"))
        self._jobs.append(cursor.definition.fired(due, start, end, label))
        row.last_due_at = max(due, row.last_due_at or due)
        row.covered = _joined(row.covered, start, end)

    def add_skip(self, cursor: Cursor, skip: Skip, words: str) -> None:
        self._skips.append((skip, cursor.row.cursor_at))
        instants = self._time(skip.first_at)
        if skip.number != 1:
            instants = f"{skip.number or 'the'} firings from {instants} to {self._time(skip.last_at)}"
        self._notes.append(f"trigger {skip.name}: skipped {instants} because {words}")

    def write(self, log: Callable[[str], object], dry_run: bool) -> None:
        """Commit all that was decided since the last call, and tell it."""
        ids = [] if dry_run or not (self._changed or self._stale) else self._commit()
        for note in self._notes:
            if isinstance(note, tuple):
                index, name, what = note
                note = f"trigger {name}: {'would fire' if dry_run else f'fired job {ids[index]}'}, {what}"
            log(note)
        self._changed, self._jobs, self._skips, self._notes = {}, [], [], []
        self._stale, self.silence = False, None

    def _commit(self) -> list[int]:
        """Returns the ids of the new jobs."""
        as_read = {name: self._revisions[name] for name in self._changed if name in self._revisions}
        with self.site.db.transaction() as db:
            if not store.advance(db, self._version, self._digest, self.now):
                raise _Overtaken
            if store.revisions(db, sorted(self._changed)) != as_read:
                raise _Overtaken
            ids = enqueue_fired(self.site, self._jobs) if self._jobs else []
            for skip, previous_instant in self._skips:
                store.add_skip(db, skip, previous_instant)
            if self.silence:
                store.add_silence(db, *self.silence)
            for cursor in self._changed.values():
                cursor.store_retired_rules()
            store.save(db, [cursor.row for cursor in self._changed.values()])
        self._version += 1
        self._revisions |= {name: cursor.row.revision for name, cursor in self._changed.items()}
        return ids

    def _next(self, cursor: Cursor) -> str:
        due = cursor.row.next_due_at
        return "no time is due" if due is None else f"next due {self._time(due)}"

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
