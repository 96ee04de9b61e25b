"""Turning due instants into jobs. Cheap to import: rules are built only when something is due or changed."""

from collections.abc import Callable
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING

from minutely import times
from minutely.errors import UsageError
from minutely.firing import definitions
from minutely.schedule.periods import Firing
from minutely.store import triggers as store

if TYPE_CHECKING:
    from minutely.site import Site

MOST_LISTED = 100_000


def check(site: "Site") -> None:
    """Refuse, by name, a calendar or a trigger of tick.toml that cannot work."""
    if site.config.calendars or site.config.triggers:
        from minutely.firing.timetables import check_config

        check_config(site)


def fire(
    site: "Site",
    log: Callable[[str], object],
    *,
    last_tick: float | None,
    tick_gap: float | None,
    dry_run: bool = False,
) -> None:
    """Make a job or a recorded skip of each instant that is due. `tick_gap` is the host's usual one."""
    state = store.state(site.db)
    due = state.next_due_at is not None and state.next_due_at <= site.time()
    if due or state.digest != definitions.digest(site):
        from minutely.firing.catch_up import fire_due

        fire_due(site, log, last_tick, definitions.patience(tick_gap), dry_run)


def preview(site: "Site", name: str, after: datetime | str | None = None, count: int = 5) -> list[Firing]:
    """The next firings by the trigger's present rule, whatever has been fired, skipped or paused."""
    from minutely.firing.timetables import blaming, timetable

    if not 0 <= count <= MOST_LISTED:
        raise UsageError(f"The count must be from 0 to {MOST_LISTED:,}, not {count}.")
    definitions.find(site, name)
    start = definitions.moment(site, after)
    with blaming(name):
        return list(islice(timetable(site, name).firings(start), count))


def upcoming(site: "Site", count: int) -> list[tuple[str, float]]:
    """The triggers that are due soonest, leaving out the paused."""
    return store.upcoming(site.db, count)


def next_due(site: "Site") -> float | None:
    return next((due for _, due in upcoming(site, 1)), None)


def last_activity(site: "Site") -> float | None:
    """When a trigger was last added, edited, fired or skipped."""
    return store.state(site.db).written_at


def problems(site: "Site", tick_gap: float | None = None) -> dict[str, str]:
    now = site.time()
    found = {
        f"trigger:broken:{name}": f"Trigger {name} cannot tell when it is due: {error}. Mend its code."
        for name, error in store.errors(site.db).items()
    }
    if overdue := store.upcoming(site.db, 6, before=now - definitions.patience(tick_gap)):
        names = ", ".join(name for name, _ in overdue[:5]) + (" and more" if overdue[5:] else "")
        found["trigger:overdue"] = (
            f"Triggers are overdue since {times.readable(overdue[0][1], site.zone)}: {names}. "
            "They fire at the next tick; check that cron runs it."
        )
    cursor = store.furthest_cursor(site.db)
    if cursor is not None and cursor > now + 5 * times.MINUTE:
        found["trigger:clock"] = (
            f"The clock is behind the triggers, which have fired up to {times.readable(cursor, site.zone)}. "
            "Nothing fires twice, so they wait until then. Check the host's clock."
        )
    return found
