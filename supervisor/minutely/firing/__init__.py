"""Turning due instants into jobs. Cheap to import: rules are built only when something is due or changed."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice

from minutely import times
from minutely.errors import UsageError
from minutely.firing import clock_check, definitions
from minutely.problems import Problem
from minutely.schedule.periods import Firing
from minutely.site.context import Context
from minutely.state import ticks
from minutely.state.ticks import TickHistory
from minutely.store import holds
from minutely.store import triggers as store

MOST_LISTED = 100_000


def fire(
    site: Context, log: Callable[[str], object], history: TickHistory | None = None, dry_run: bool = False
) -> None:
    """Make a job or a recorded skip of each instant that is due, unless the clock looks wrong."""
    history = history or ticks.history(site.state)
    if doubt := clock_check.doubt(site, history.last, dry_run):
        log(str(doubt))
        return
    if is_due(site):
        from minutely.firing.catch_up import catch_up

        catch_up(site, log, history, dry_run)


def is_due(site: Context) -> bool:
    """Whether any trigger is due, or may have been edited."""
    state = store.state(site.db)
    due = state.next_due_at is not None and state.next_due_at <= site.time()
    return due or state.digest != definitions.digest(site)


def preview(site: Context, name: str, after: datetime | str | None = None, count: int = 5) -> list[Firing]:
    """The next firings by the trigger's present rule, whatever has been fired, skipped or paused."""
    from minutely.firing.timetables import blaming, timetable

    if not 0 <= count <= MOST_LISTED:
        raise UsageError(f"The count must be from 0 to {MOST_LISTED:,}, not {count}.")
    what = definitions.find(site, name)
    start = definitions.moment(site, after)
    with blaming(name):
        return list(islice(timetable(site, what).firings(start), count))


def problems(site: Context, history: TickHistory) -> Iterator[Problem]:
    """What is wrong with the triggers, or with the clock that they go by."""
    db, now = site.db, site.time()
    if held := holds.find(db, "clock", ""):
        yield clock_check.problem(site, held.since)
        return
    yield from _broken(site)
    for name in store.schedules_among(db, [*definitions.declared(site)]):
        cause = (
            f"The schedule {name} does not fire, because tick.toml or the code has a trigger of that name."
        )
        yield Problem(f"trigger:taken:{name}", cause, "Rename the trigger, or unschedule the schedule.")
    if overdue := dict(store.upcoming(db, 6, before=now - history.max_lateness)):
        names = ", ".join(list(overdue)[:5]) + (" and more" if len(overdue) > 5 else "")
        cause = f"Triggers are overdue since {times.readable(min(overdue.values()), site.zone)}: {names}."
        yield Problem("trigger:overdue", cause, "They fire at the next tick; check that cron runs it.")
    cursor = store.furthest_cursor(db)
    if cursor is not None and cursor > now + 5 * times.MINUTE:
        cause = (
            f"The clock is behind the triggers, which have fired up to {times.readable(cursor, site.zone)}."
        )
        yield Problem(
            "trigger:clock", cause, "Nothing fires twice, so they wait until then. Check the host's clock."
        )


def _broken(site: Context) -> Iterator[Problem]:
    """Those that cannot tell when they are due. One edit may break all schedules, so they are one problem."""
    errors = store.errors(site.db)
    for name, error, is_schedule in errors:
        if not is_schedule:
            cause = f"Trigger {name} cannot tell when it is due."
            yield Problem(f"trigger:broken:{name}", cause, "Mend its code.", error)
    if broken := [(name, error) for name, error, is_schedule in errors if is_schedule]:
        (name, error), others = broken[0], f", nor can {len(broken) - 1:,} more" if broken[1:] else ""
        cure = "Put back what it needs in tick.toml, or schedule it anew, or unschedule it."
        yield Problem(
            "trigger:schedules", f"The schedule {name} cannot tell when it is due{others}.", cure, error
        )
