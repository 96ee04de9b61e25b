"""What is wrong with a site, worked out afresh."""

import os
from collections.abc import Iterator
from contextlib import suppress

from minutely import firing
from minutely.errors import Unavailable
from minutely.outcomes import first_line
from minutely.problems import DATABASE, Problem
from minutely.queue import admission
from minutely.site.cluster import cluster
from minutely.site.context import Context
from minutely.slots.slot import Slots
from minutely.state import ticks
from minutely.state.ticks import TickHistory
from minutely.store import jobs
from minutely.store import problems as reported
from minutely.store.db.connection import Busy
from minutely.supervision.reconciler import stored_problems
from minutely.system import identity
from minutely.times import MINUTE, format_duration, readable

EARLY_DEATHS = 3
MOST_FAILURES = 20


def problems(site: Context) -> dict[str, Problem]:
    """By key. Raises Busy if the database cannot be read just now."""
    history = ticks.history(site.state)
    found = [*_of_plan(site), *_of_ticks(site, history), *_of_disk(site), *_of_processes(site)]
    try:
        found += [*firing.problems(site, history), *_overdue(site, history), *_of_jobs(site)]
        found = [*cluster(site).problems(), *found, *reported.standing(site.db).values()]
    except Busy:
        raise
    except Unavailable as error:
        found.append(Problem(DATABASE, error.cause, error.cure))
    return {problem.key: problem for problem in found}


def _of_plan(site: Context) -> Iterator[Problem]:
    if error := site.plan.config_error:
        yield Problem(f"config {error}", error, "The site goes on with the last good config.")
    for cause in site.plan.broken.values():
        yield Problem(f"module {cause}", cause)


def _of_ticks(site: Context, history: TickHistory) -> Iterator[Problem]:
    if history.last and history.has_stopped(site.time()):
        last = f"{readable(history.last, site.zone)}, {format_duration(site.time() - history.last)} ago"
        yield Problem(
            "ticks",
            f"Ticks have stopped: the last was at {last}.",
            "Check the crontab line with `tick doctor`.",
        )


def _of_disk(site: Context) -> Iterator[Problem]:
    """Only a write shows a quota, and those who met the full disk first had no room to say so."""
    probe = site.state / f".probe.{os.getpid()}.tmp"
    try:
        probe.write_bytes(bytes(4096))
    except OSError as error:
        yield Problem(
            "disk", f"Cannot write in {site.state}: {error.strerror}.", "Jobs wait until the disk has room."
        )
    finally:
        with suppress(OSError):
            probe.unlink()


def _of_processes(site: Context) -> Iterator[Problem]:
    yield from stored_problems(site).values()
    for slot in Slots(site).recorded():
        record = slot.read()
        if record and record.place.host != identity.here().host and slot.look() != "dead":
            cause = f"The host {record.place.host} runs processes from this same state folder."
            cure = "Tick a site from one host only, or give each its own folder and use PostgreSQL."
            yield Problem("second host", cause, cure)
        if record and record.early_deaths >= EARLY_DEATHS:
            cause = "The supervisor and its workers keep dying as soon as the tick ends."
            cure = "This host seems to kill what a tick leaves: have it run `tick --wait --for 50s` instead."
            yield Problem("detached", cause, cure)


def _overdue(site: Context, history: TickHistory) -> Iterator[Problem]:
    now, max_wait = site.time(), site.config.alerts.overdue + (history.gap or 0)
    cure = "The site is stopped; see `tick start`." if site.stopped else "See `tick status` and `tick -v`."
    for lane in reversed(list(admission.open_lanes(site))):  # Of a queue's lanes, the most urgent is named.
        ready_at, queue = max(lane.run_at, lane.created_at), lane.queue or "default"
        # Work that a tick has only just come across is being started, however long it had to wait for one.
        just_seen = now - next((tick for tick in history.times if tick >= ready_at), 0) < MINUTE / 2
        if now - ready_at > max_wait and (site.stopped or not just_seen):
            waited = format_duration(now - ready_at)
            cause = f"Work is overdue: job {lane.id} in the queue {queue} has been ready for {waited}."
            yield Problem(f"overdue {queue}", cause, cure)


def _of_jobs(site: Context) -> Iterator[Problem]:
    if job := jobs.postponed(site.db):
        cure = "It goes on by itself once there is disk space, and room in the account's limit of processes."
        yield Problem(
            "postponed", f"Job {job.id} ({job.name}) is held up by the host.", cure, first_line(job.error)
        )
    for job in jobs.failures(site.db)[:MOST_FAILURES]:
        which, target = f"Job {job.id} ({job.name}) has", str(job.id)
        if job.count > 1:
            which, target = (
                f"{job.count} {job.name} jobs, the last being {job.id}, have",
                f"--name {job.name}",
            )
        cure = f"See `tick show {job.id}`, then `tick retry {target}` or `tick dismiss {target}`."
        yield Problem(f"failed {job.name}", f"{which} failed for good.", cure, first_line(job.error))
