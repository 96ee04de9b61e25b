"""Firing, unless the clock looks wrong; and when a supervisor must be there for what is due."""

from collections.abc import Callable

from minutely import dispatching, firing, ticks
from minutely.site import Site
from minutely.store import holds
from minutely.times import DAY, MINUTE, readable

LONGEST_GAP = 35 * DAY


def fire_due(
    site: Site,
    log: Callable[[str], object],
    last_tick: float | None,
    tick_gap: float | None,
    dry_run: bool = False,
) -> None:
    if doubt := _doubt(site, last_tick, dry_run):
        log(doubt)
    else:
        firing.fire(site, log, last_tick=last_tick, tick_gap=tick_gap, dry_run=dry_run)


def fire_owed(site: Site, log: Callable[[str], object] = lambda _: None, dry_run: bool = False) -> None:
    """Outside a pass: fire what has fallen due since the last tick."""
    history = ticks.recent(str(site.state))
    fire_due(site, log, history[-1] if history else None, ticks.usual_gap(history), dry_run)


def _doubt(site: Site, last_tick: float | None, dry_run: bool) -> str | None:
    now, since = site.time(), holds.held(site.db, "clock").get("")
    if since is not None and now - since <= LONGEST_GAP:
        since = None  # The clock has come back.
        if not dry_run:
            holds.lift(site.db, "clock", "")
    elif since is None and not site.config.sandbox and (last_tick is None or now - last_tick > LONGEST_GAP):
        activity = firing.last_activity(site)
        if activity is not None and now - max(activity, last_tick or 0) > LONGEST_GAP:
            since = max(activity, last_tick or 0)
            if not dry_run:
                holds.hold(site.db, "clock", "", since)
    return None if since is None else held_message(site, since)


def held_message(site: Site, since: float) -> str:
    return (
        f"No trigger fires, because the clock may be wrong: the last tick before it jumped was at "
        f"{readable(since, site.zone)}, over 35 days ago. If the date is right, confirm it with `tick start`."
    )


def next_due(site: Site, after: float = -1) -> float | None:
    """The earliest firing or waiting job, of those later than `after`."""
    times = [lane.run_at for lane in dispatching.open_lanes(site)]
    if (due := firing.next_due(site)) is not None:
        times.append(due)
    return min((time for time in times if time > after), default=None)


def watch_from(site: Site, due: float) -> float:
    """When a supervisor must start waiting for `due`. Cron itself comes on the minute."""
    off_minute = due % MINUTE or any((each.every or 0) % MINUTE for each in site.config.triggers.values())
    return due - MINUTE if off_minute else due
