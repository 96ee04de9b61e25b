"""Cancelling, retrying, dismissing and expiring jobs. With settling.py, these are all the ways to end or
revive one."""

from minutely.queue import watching
from minutely.queue.enqueueing import Notify
from minutely.site.context import Context
from minutely.store import jobs
from minutely.store.jobs import Filter


def cancel(site: Context, which: Filter, wake: Notify) -> int:
    """How many were waiting or running. `wake` gets a supervisor, which ends those that run."""
    with site.db.transaction() as db:
        waiting, running = jobs.cancel(db, which, site.time())
        watching.tell_watchers(site)
        db.after_commit(wake if running else site.ring)
    return waiting + running


def retry(site: Context, which: Filter) -> int:
    with site.db.transaction() as db:
        db.after_commit(site.ring)
        return jobs.retry(db, which, site.time())


def dismiss(site: Context, which: Filter) -> int:
    with site.db.transaction() as db:
        watching.tell_watchers(site)
        db.after_commit(site.ring)
        return jobs.dismiss(db, which, site.time())


def expire(site: Context) -> int:
    """Cancel the jobs that are too late to start. No worker claims them meanwhile."""
    if (first := jobs.next_expiry(site.db)) is None or first > site.time():
        return 0
    with site.db.transaction() as db:
        watching.tell_watchers(site)
        return jobs.expire(db, site.time(), Filter())
