"""Jobs whose module cannot be imported wait, out of everybody's way, until it is mended."""

import time

from minutely.site.context import Context
from minutely.site.plan import Plan
from minutely.store import postponements
from minutely.times import DAY, MINUTE

PARKED_SECONDS = DAY
REST = 50
"""Very many jobs may be parked, so after a look we rest this many times as long."""


def awaits_mending(plan: Plan, name: str) -> bool:
    """A name that is not known may be one that a broken module declares."""
    spec = plan.jobs.get(name)
    return spec.module in plan.broken if spec else bool(plan.broken)


def release_mended(site: Context) -> int:
    """Make the jobs ready that need wait no longer, and count them.

    One look for each plan is not enough, since a worker that goes by another may park a job at any time.
    """
    plan, now, began = site.plan, site.time(), time.monotonic()
    next_look = plan.derive("parked jobs", lambda: [began])
    if plan.broken and began < next_look[0]:
        return 0
    names = postponements.parked_names(site.db, now + MINUTE)
    next_look[0] = began + min(MINUTE, REST * (time.monotonic() - began))
    waiting = [name for name in names if awaits_mending(plan, name)]
    return postponements.release(site.db, now + MINUTE, now, waiting) if len(waiting) < len(names) else 0
