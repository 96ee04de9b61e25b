"""Jobs whose module cannot be imported wait, out of everybody's way, until it is mended."""

from minutely.site.context import Context
from minutely.site.plan import Plan
from minutely.store import postponements
from minutely.times import DAY, MINUTE

PARKED_SECONDS = DAY


def awaits_mending(plan: Plan, name: str) -> bool:
    """A name that is not known may be one that a broken module declares."""
    spec = plan.jobs.get(name)
    return spec.module in plan.broken if spec else bool(plan.broken)


def release_mended(site: Context) -> int:
    """Make the jobs ready that need wait no longer, and count them."""
    plan, now = site.plan, site.time()
    looked: list[bool] = plan.derive("parked jobs", list)
    if plan.broken and looked:  # There may be very many, and only another plan can free them.
        return 0
    names = postponements.parked_names(site.db, now + MINUTE)
    waiting = [name for name in names if awaits_mending(plan, name)]
    count = postponements.release(site.db, now + MINUTE, now, waiting) if len(waiting) < len(names) else 0
    looked[:] = [True]
    return count
