"""Holding all triggers back when the clock has jumped far ahead, until the user confirms the date."""

from minutely.problems import Problem
from minutely.site.context import Context
from minutely.store import holds, triggers
from minutely.times import DAY, readable

LONGEST_GAP = 35 * DAY


def doubt(site: Context, last_tick: float | None, dry_run: bool) -> Problem | None:
    """Why nothing may fire, if so. It begins the hold, and ends it if the clock has come back."""
    now, since = site.time(), holds.held(site.db, "clock").get("")
    if since is not None and now - since <= LONGEST_GAP:
        since = None
        if not dry_run:
            holds.lift(site.db, "clock", "")
    elif since is None and not site.config.sandbox and now - (last_tick or 0) > LONGEST_GAP:
        activity = triggers.state(site.db).written_at
        if activity is not None and now - activity > LONGEST_GAP:
            since = max(activity, last_tick or 0)
            if not dry_run:
                holds.hold(site.db, "clock", "", since)
    return None if since is None else problem(site, since)


def problem(site: Context, since: float) -> Problem:
    return Problem(
        "clock",
        "No trigger fires, because the clock may be wrong: the last tick before it jumped was at "
        f"{readable(since, site.zone)}, over 35 days ago.",
        "If the date is right, confirm it with `tick start`.",
    )
