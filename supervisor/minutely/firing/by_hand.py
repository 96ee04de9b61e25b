"""`tick run` and `tick backfill`: firings that a person asks for."""

from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from math import inf

from minutely.errors import UsageError
from minutely.firing import definitions, timetables
from minutely.firing.ledger import Ledger, deciding
from minutely.queue.enqueueing import enqueue_fired
from minutely.schedule.timetable import Timetable
from minutely.site.context import Context
from minutely.store import triggers as store

MOST_BACKFILLED = 20_000  # they are one transaction


def run(site: Context, name: str) -> int:
    """Queue the trigger's job now, for its unfinished period. No cursor moves. Returns the job's id."""
    what, now = definitions.find(site, name), site.time()
    row = store.row(site.db, name)
    with timetables.blaming(name):
        table = timetables.timetable(site, what)
        # A firing that is owed but not yet made will cover its own period, which is not unfinished.
        coming = table.following(now)
        start = table.opening(coming) if coming else table.latest(now) or now
        label = table.label(coming) if coming else ""
    if row and row.covered and (row.next_at is None or row.next_at > now):
        start = row.covered[-1][1]
    return enqueue_fired(site, [what.fired(None, min(start, now), now, label)])[0]


def backfill(
    site: Context, name: str, after: float, until: float, log: Callable[[str], object], dry_run: bool = False
) -> int:
    """Fire what was due in (after, until] and lies in no job's period. Returns how many jobs that makes."""
    definitions.find(site, name)  # It refuses a name that no trigger has.
    if after >= until:
        raise UsageError("--from must be before --until.")

    def work(ledger: Ledger) -> int:
        if (cursor := ledger.load(name)) is None:
            raise UsageError(f"The schedule {name} has just been removed.")
        row = cursor.row
        with timetables.blaming(name):
            table = timetables.timetable(site, cursor.definition)
            if not row.covered:
                # Fix where the first regular period starts, lest it stretch back to meet an old backfill.
                coming = cursor.table.following(row.cursor_at)
                origin = cursor.table.opening(coming) if coming else row.cursor_at
                row.covered = [(min(origin, row.cursor_at),) * 2]
            # What lies beyond the cursor is the tick's to fire.
            last = min(table.cursor_at(until), row.cursor_at)
            wanted = _uncovered(table, table.cursor_at(after), last, row.covered)
            periods = list(islice(wanted, MOST_BACKFILLED + 1))
        if len(periods) > MOST_BACKFILLED:
            raise UsageError(f"That is over {MOST_BACKFILLED:,} firings. Backfill a shorter span at a time.")
        with timetables.blaming(name):
            for start, end, instant in periods:
                due = table.due(instant)
                while store.job_due(site.db, name, due):  # only if the delay has been edited
                    due += 0.001
                ledger.add_job(cursor, due, start, end, table.label(instant))
        ledger.write(log, dry_run)
        return len(periods)

    return deciding(site, work)


def _uncovered(
    table: Timetable, after: float, last: float, covered: list[tuple[float, float]]
) -> Iterator[tuple[float, float, float]]:
    """The start, end and instant of a period for each instant in (after, last] that falls in a gap."""
    edges = [-inf, *(edge for span in covered for edge in span), inf]
    for opens, closes in zip(edges[::2], edges[1::2], strict=True):
        bound, start = min(last, closes), None
        for instant in takewhile(lambda found: found <= bound, table.instants(max(after, opens))):  # noqa: B023
            if start is None:
                # The last gap is what skips have left: no later backfill could fill a part of it.
                start = opens if closes == inf else max(opens, table.opening(instant))
            # If the rule has been edited, its instants may not meet the covered span; the last period does.
            end = closes if (table.following(instant) or instant) > closes else instant
            yield start, end, instant
            start = end
