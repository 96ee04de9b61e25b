"""Deciding, for each instant that is due, between a job and a skip."""

import heapq
from collections.abc import Callable
from itertools import islice, takewhile
from typing import TYPE_CHECKING

from minutely.firing import definitions
from minutely.firing.ledger import Ledger, Outdated, deciding
from minutely.schedule.timetable import Timetable
from minutely.store import holds
from minutely.store import triggers as store
from minutely.store.triggers import Mark, Skip
from minutely.times import MINUTE

if TYPE_CHECKING:
    from minutely.site import Site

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


def fire_due(
    site: "Site", log: Callable[[str], object], last_tick: float | None, patience: float, dry_run: bool
) -> None:
    try:
        deciding(site, lambda ledger: _Pass(ledger, last_tick, patience).run(log, dry_run))
    except Outdated as cause:
        log(str(cause))


class _Pass:
    def __init__(self, ledger: Ledger, last_tick: float | None, patience: float) -> None:
        self._ledger, self._now, self._last_tick, self._patience = ledger, ledger.now, last_tick, patience
        self._paused = holds.held(ledger.site.db, "trigger")
        self._countable = max(60, MOST_COUNTED // max(1, len(ledger.marks)))
        self._waiting = store.still_waiting(ledger.site.db)

    def run(self, log: Callable[[str], object], dry_run: bool) -> None:
        """Take the triggers in due order, one decision at a time."""
        ledger = self._ledger
        marks = [ledger.marks[name] for name in definitions.names(ledger.site) if name in ledger.marks]
        queue = [
            (mark.next_due_at, place) for place, mark in enumerate(marks) if mark.next_due_at is not None
        ]
        heapq.heapify(queue)
        if queue and self._last_tick is not None and self._last_tick < queue[0][0] < self._now - 1.5 * MINUTE:
            ledger.silence = (self._last_tick, self._now)
        for _ in range(PER_PASS):
            if not queue or queue[0][0] > self._now:
                break
            place = heapq.heappop(queue)[1]
            mark = marks[place]
            with ledger.changing(mark):
                if mark.error is None:
                    self._decide(mark)
                ledger.look_ahead(mark)
            if mark.next_due_at is not None:
                heapq.heappush(queue, (mark.next_due_at, place))
            if ledger.size >= PER_TRANSACTION:
                ledger.write(log, dry_run)
        ledger.write(log, dry_run)

    def _decide(self, mark: Mark) -> None:
        """Fire the trigger's next instant, or skip it and as many after it as share its reason."""
        ledger, table = self._ledger, self._ledger.timetable(mark.name)
        what = definitions.find(ledger.site, mark.name)
        instant = table.following(mark.cursor_at)
        if instant is None or (due := table.due(instant)) > self._now:
            return
        if not mark.covered:
            mark.covered = [(table.opening(instant),) * 2]  # so that the first job covers early skips too
        label = table.label(instant)
        skip = self._lapsed(table, instant, what.catch_up)
        if skip is None and label and label == mark.last_label:
            skip = Skip(mark.name, instant, instant, 1, "repeat")
        if skip:
            ledger.add_skip(mark, skip, REASONS[skip.reason])
            mark.cursor_at = skip.last_at
            return
        # Shortening a delay can bring a firing back onto the due time of one that has been made.
        if mark.last_due_at is not None and due <= mark.last_due_at:
            due = mark.last_due_at + 0.001
        ledger.add_job(mark, what, due, mark.covered[-1][1], instant, label)
        mark.cursor_at, mark.last_label = instant, label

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
        if catch_up == "none" and self._now - table.due(owed[-1]) > self._patience:
            return Skip(name, first, owed[-1], number, "late")
        return None if number == 1 else Skip(name, first, owed[-2], number and number - 1, "missed")
