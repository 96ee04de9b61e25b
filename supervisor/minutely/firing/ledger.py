"""What has been decided about triggers and is yet to be written.

Deciding may run a user's code, so it is done outside any transaction. The write goes through only if nobody
else has written since we read, which is what keeps ticks that overlap, on any hosts, from firing twice.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

from minutely import hosts
from minutely.enqueueing import enqueue_firings
from minutely.errors import MinutelyError, Unavailable
from minutely.firing import definitions, timetables
from minutely.firing.definitions import Definition
from minutely.schedule import build
from minutely.schedule.timetable import Timetable, change_over
from minutely.store import triggers as store
from minutely.store.triggers import Mark, Skip
from minutely.system.alarm import time_limit
from minutely.times import MINUTE, readable

if TYPE_CHECKING:
    from minutely.site import Site

T = TypeVar("T")

_MOST_RACES = 100

PYTHON_PATIENCE = 5.0  # seconds that a trigger in Python may keep the pass waiting


class _Overtaken(Exception):
    """Another process has written first."""


class Outdated(MinutelyError):
    """Two hosts that each squared the marks with their own triggers would undo each other's work."""


def deciding(site: "Site", work: Callable[["Ledger"], T]) -> T:
    """Call `work` with a fresh ledger, and again whenever another process overtakes it."""
    for _ in range(_MOST_RACES):
        try:
            return work(Ledger(site))
        except _Overtaken:
            continue
    raise Unavailable("Other ticks are busy firing the triggers. Try again.")


class Ledger:
    """`marks` holds the triggers that are due, or all of them if any was added, edited or removed."""

    def __init__(self, site: "Site") -> None:
        self.site, self.now = site, site.time()
        self.silence: tuple[float, float] | None = None
        self._digest = definitions.digest(site)
        self._version, squared_with, *_ = store.state(site.db)
        self._stale = squared_with != self._digest
        if self._stale and site.shared and (host := hosts.newer_triggers(site)):
            raise Outdated(
                f"This host fires no trigger, because the host {host} has newer ones. "
                "Give both the same tick.toml and code."
            )
        self._rules = store.unfinished_rules(site.db)
        self._tables: dict[str, Timetable] = {}
        self._changed: dict[str, Mark] = {}
        self._retired: list[tuple[Mark, float, str]] = []
        self._jobs: list[Any] = []
        self._skips: list[tuple[Skip, float]] = []
        self._notes: list[str | tuple[int, str, str]] = []
        self.marks = store.marks(site.db, None if self._stale else self.now)
        if self._stale:
            self._square()

    @property
    def size(self) -> int:
        return len(self._jobs) + len(self._skips)

    def timetable(self, name: str) -> Timetable:
        if name not in self._tables:
            present = timetables.timetable(self.site, name)
            self._tables[name] = timetables.with_history(present, self._rules.get(name, []))
        return self._tables[name]

    @contextmanager
    def changing(self, mark: Mark) -> Iterator[None]:
        """Around a decision. A trigger that fails is set aside for a minute, and the others go on."""
        self._changed[mark.name] = mark
        limit = nullcontext() if mark.name in self.site.config.triggers else time_limit(PYTHON_PATIENCE)
        try:
            with timetables.blaming(mark.name), limit:
                yield
            mark.error = None
        except timetables.BrokenTrigger as error:
            if mark.error != error.cause:
                self._notes.append(str(error))
            mark.error, mark.next_due_at = error.cause, self.now + MINUTE

    def look_ahead(self, mark: Mark) -> None:
        table = self.timetable(mark.name)
        mark.next_at = table.following(mark.cursor_at)
        mark.next_due_at = None if mark.next_at is None else table.due(mark.next_at)
        # The survey has checked the triggers of tick.toml; a Python trigger is first seen here.
        if mark.next_at is None and mark.last_due_at is None and not mark.timing:
            build.require_firing(table.eras[-1], self.now)

    def add_job(self, mark: Mark, what: Definition, due: float, start: float, end: float, label: str) -> None:
        self._changed[mark.name] = mark
        period = f"{self._time(start)} to {self._time(end)}"
        self._notes.append((len(self._jobs), mark.name, f"due {self._time(due)}, for {period}"))
        self._jobs.append((what.job, what.args, what.name, due, due, start, end, label, what.concurrency_key))
        mark.last_due_at = max(due, mark.last_due_at or due)
        mark.covered = _joined(mark.covered, start, end)

    def add_skip(self, mark: Mark, skip: Skip, words: str) -> None:
        self._skips.append((skip, mark.cursor_at))
        instants = self._time(skip.first_at)
        if skip.number != 1:
            instants = f"{skip.number or 'the'} firings from {instants} to {self._time(skip.last_at)}"
        self._notes.append(f"trigger {mark.name}: skipped {instants} because {words}")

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
            for retired in self._retired:
                store.retire_rule(db, *retired)
            ids: list[int] = enqueue_firings(self.site, self._jobs) if self._jobs else []
            for skip, previous_instant in self._skips:
                store.add_skip(db, skip, previous_instant)
            if self.silence:
                store.add_silence(db, *self.silence)
            store.save(db, self._changed.values())
        self._version += 1
        return ids

    def _square(self) -> None:
        """Bring the marks into line with the triggers that are defined now."""
        names = definitions.names(self.site)
        for name in self.marks.keys() - names:
            mark = self.marks.pop(name)
            if mark.next_due_at is not None:
                mark.next_due_at = mark.error = None
                self._changed[name] = mark
                self._notes.append(f"trigger {name}: no longer defined; its cursor is kept")
        for name in names:
            if name in self.marks:
                self._follow_edit(self.marks[name])
            else:
                self._add(name)

    def _add(self, name: str) -> None:
        timing = timetables.stored_timing(self.site, name)
        mark = self.marks[name] = Mark(name, None, None, self.now, self.now, timing=timing)
        with self.changing(mark):
            table = self.timetable(name)
            mark.cursor_at = mark.known_since = table.cursor_at(self.now)
            self.look_ahead(mark)
            self._notes.append(f"trigger {name}: new, {table.describe()}; {self._next(mark)}")

    def _follow_edit(self, mark: Mark) -> None:
        """An edited rule holds up to now, so that it still fires or records what it owed."""
        timing = timetables.stored_timing(self.site, mark.name)
        with self.changing(mark):
            old = mark.timing if mark.timing != timing else ""
            if not mark.timing and (timing or self._code_differs(mark)):
                old = timetables.owing(self.site, mark.next_at)
                mark.known_since = max(mark.known_since, mark.cursor_at)
            if old:
                rules = self._rules.setdefault(mark.name, [])
                settled = max([mark.cursor_at, *(end for end, _ in rules)])
                was, becomes = timetables.with_history(self.timetable(mark.name), [(inf, old)]).eras
                until = max(settled, change_over(was, becomes, self.now))
                rules.append((until, old))
                self._retired.append((mark, until, old))
                self._tables.pop(mark.name, None)
                mark.timing = timing
            self.look_ahead(mark)
            if old:
                self._notes.append(f"trigger {mark.name}: edited; {self._next(mark)}")

    def _code_differs(self, mark: Mark) -> bool:
        """Code cannot be compared, but its answers can."""
        return mark.error is None and self.timetable(mark.name).following(mark.cursor_at) != mark.next_at

    def _next(self, mark: Mark) -> str:
        return "it fires no more" if mark.next_due_at is None else f"next due {self._time(mark.next_due_at)}"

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
