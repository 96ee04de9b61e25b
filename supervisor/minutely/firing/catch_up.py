"""Deciding, for each instant that is due, between a job and a skip."""

import heapq
from collections.abc import Callable
from itertools import islice, takewhile

from minutely.firing import definitions
from minutely.firing.cursors import Cursor
from minutely.firing.ledger import MOST_DUE, Ledger, Outdated, deciding
from minutely.schedule.timetable import Timetable
from minutely.site.context import Context
from minutely.state.ticks import TickHistory
from minutely.store import holds
from minutely.store import triggers as store
from minutely.store.triggers import Skip
from minutely.times import MINUTE

REASONS = {
    "paused": "the trigger was paused",
    "waiting": "the job of an earlier firing was still waiting",
    "missed": "a later firing was due as well and catch_up is not all",
    "late": "it was too late and catch_up is none",
    "repeat": "an edit moved a firing that had been made already",
}

PER_TRANSACTION = 2_000
PER_PASS = 50_000  # the rest waits for the next pass, so that workers start meanwhile
MOST_COUNTED = 20_000  # skipped instants that a pass counts one by one, shared among its triggers


def catch_up(site: Context, log: Callable[[str], object], history: TickHistory, dry_run: bool) -> None:
    """Fire or skip all that is due, a ledger at a time, up to about PER_PASS."""
    try:
        for _ in range(1 if dry_run else 1 + PER_PASS // MOST_DUE):
            if not deciding(site, lambda ledger: _CatchUp(ledger, history).run(log, dry_run)):
                break
    except Outdated as cause:
        log(str(cause))


class _CatchUp:
    def __init__(self, ledger: Ledger, history: TickHistory) -> None:
        self._ledger, self._now, self._last_tick = ledger, ledger.now, history.last
        self._max_lateness = history.max_lateness
        self._paused = holds.held(ledger.site.db, "trigger")
        self._countable = max(60, MOST_COUNTED // max(1, len(ledger.cursors)))
        self._waiting = store.still_waiting(ledger.site.db, [*ledger.cursors])

    def run(self, log: Callable[[str], object], dry_run: bool) -> bool:
        """Take the triggers in due order, one decision at a time. True if the ledger had no room for all."""
        ledger, declared = self._ledger, definitions.declared(self._ledger.site)
        schedules = [name for name, cursor in ledger.cursors.items() if cursor.row.schedule]
        names = dict.fromkeys([*declared, *sorted(schedules)])  # The order of those that are due together.
        queue = [
            (cursor.row.next_due_at, place, cursor)
            for place, name in enumerate(names)
            if (cursor := ledger.cursors.get(name)) and cursor.row.next_due_at is not None
        ]
        heapq.heapify(queue)
        if queue and self._last_tick is not None and self._last_tick < queue[0][0] < self._now - 1.5 * MINUTE:
            ledger.silence = (self._last_tick, self._now)
        for _ in range(PER_PASS):
            if not queue or queue[0][0] > self._now:
                break
            _, place, cursor = heapq.heappop(queue)
            with ledger.changing(cursor):
                if cursor.row.error is None:
                    self._decide(cursor)
                cursor.look_ahead(self._now)
            if cursor.row.next_due_at is not None:
                heapq.heappush(queue, (cursor.row.next_due_at, place, cursor))
            if ledger.size >= PER_TRANSACTION:
                ledger.write(log, dry_run)
        ledger.write(log, dry_run)
        return ledger.is_full and not (queue and queue[0][0] <= self._now)

    def _decide(self, cursor: Cursor) -> None:
        """Fire the trigger's next instant, or skip it and as many after it as share its reason."""
        ledger, row, table = self._ledger, cursor.row, cursor.table
        instant = table.following(row.cursor_at)
        if instant is None or (due := table.due(instant)) > self._now:
            return
        if not row.covered:
            row.covered = [(table.opening(instant),) * 2]  # so that the first job covers early skips too
        label = table.label(instant)
        skip = self._lapsed(table, instant, cursor.definition.catch_up)
        if skip is None and label and label == row.last_label:
            skip = Skip(row.name, instant, instant, 1, "repeat")
        if skip:
            ledger.add_skip(cursor, skip, REASONS[skip.reason])
            row.cursor_at = skip.last_at
            return
        # Shortening a delay can bring a firing back onto the due time of one that has been made.
        if row.last_due_at is not None and due <= row.last_due_at:
            due = row.last_due_at + 0.001
        ledger.add_job(cursor, due, row.covered[-1][1], instant, label)
        row.cursor_at, row.last_label = instant, label

    def _lapsed(self, table: Timetable, first: float, catch_up: str) -> Skip | None:
        """The run of instants from `first` on that make no job, if there is one."""
        name = table.name
        if catch_up == "all" and name not in self._paused:
            return None
        more = takewhile(lambda instant: table.due(instant) <= self._now, table.instants(first))
        owed = [first, *islice(more, self._countable)]
        number: int | None = len(owed)
        if len(owed) > self._countable:
            newest = max(owed[-1], table.latest(table.cursor_at(self._now)) or first)
            owed, number = [max(owed[-2], table.preceding(newest) or first), newest], None
        if name in self._paused:
            return Skip(name, first, owed[-1], number, "paused")
        if name in self._waiting:
            return Skip(name, first, owed[-1], number, "waiting")
        if catch_up == "none" and self._now - table.due(owed[-1]) > self._max_lateness:
            return Skip(name, first, owed[-1], number, "late")
        return None if number == 1 else Skip(name, first, owed[-2], number and number - 1, "missed")
