"""What is wrong with a site, worked out afresh."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from minutely import firing
from minutely.errors import MinutelyError, Unavailable
from minutely.outcomes import first_line, quote_failure
from minutely.problems import DATABASE, Problem, failure_key
from minutely.queue import admission, parking
from minutely.runner.host_faults import ROOM
from minutely.site.cluster import cluster
from minutely.site.context import Context
from minutely.site.plan import Plan
from minutely.slots.slot import Slots
from minutely.state import idle, ticks
from minutely.state.ticks import TickHistory
from minutely.store import jobs
from minutely.store import problems as reported
from minutely.store.db.connection import Busy
from minutely.supervision.memory import stored_problems
from minutely.system import identity
from minutely.times import MINUTE, format_duration, readable

EARLY_DEATHS = 3


def problems(site: Context) -> dict[str, Problem]:
    """By key. Raises Busy if the database cannot be read just now, and has not been locked for long."""
    history = ticks.history(site.state)
    found = [*_of_plan(site), *_of_ticks(site, history), *of_disk(site), *of_processes(site)]
    try:
        site.db.use(lambda connection: connection.check(thorough=False))
        found += [*firing.problems(site, history), *_overdue(site, history), *_of_jobs(site)]
        found = [*cluster(site).problems(), *found, *reported.standing(site.db).values()]
    except Busy:
        if all(problem.key != DATABASE for problem in found):
            raise
    except Unavailable as error:
        found.append(Problem(DATABASE, error.cause, error.cure))
    except MinutelyError:
        raise
    except Exception as error:
        found.append(Problem.unforeseen(DATABASE, "The database cannot be read.", error))
    return {problem.key: problem for problem in found}


def _of_plan(site: Context) -> Iterator[Problem]:
    if error := site.plan.config_error:
        yield Problem(f"config {error}", error, "The site goes on with the last good config.")
    yield from of_modules(site.plan)


def of_modules(plan: Plan) -> Iterator[Problem]:
    """One for each fault, however many modules it breaks, unless the config's error quotes it."""
    sharing = defaultdict(list)
    for cause in dict.fromkeys(plan.broken.values()):
        module, _, fault = cause.partition(" ")  # Each begins with the module's name.
        if fault not in (plan.config_error or ""):
            sharing[fault].append(module)
    for fault, modules in sharing.items():
        more = f" and {len(modules) - 5:,} more" if modules[5:] else ""
        yield Problem(f"module {modules[0]} {fault}", f"{', '.join(modules[:5])}{more} {fault}")


def _of_ticks(site: Context, history: TickHistory) -> Iterator[Problem]:
    if history.last and history.has_stopped(site.time()):
        last = f"{readable(history.last, site.zone)}, {format_duration(site.time() - history.last)} ago"
        cure = "Check the crontab line with `tick doctor`."
        yield Problem("ticks", f"Ticks have stopped: the last was at {last}.", cure)


def of_disk(site: Context) -> list[Problem]:
    """Try a write. Only that shows a quota, and those who met the full disk first had no room to say so.

    It asks for as much room as a worker does, since any process that ends frees a block or two.
    """
    probe = site.state / f".probe.{os.getpid()}.tmp"
    try:
        probe.write_bytes(os.urandom(ROOM))
    except OSError as error:
        cause = f"Cannot write in {site.state}: {error.strerror}."
        return [Problem("disk", cause, "Jobs wait until the disk has room.")]
    finally:
        with suppress(OSError):
            probe.unlink()
    return []


def of_processes(site: Context) -> Iterator[Problem]:
    """What the last pass found, and what the slots' records show."""
    yield from stored_problems(site).values()
    for slot in Slots(site).recorded():
        record = slot.read()
        if record and not identity.is_this_host(record.place) and slot.look() != "dead":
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
    if not (site.stopped or site.shared or site.frozen_at) and idle.beat_age(site.state) > MINUTE:
        max_wait = min(max_wait, (history.gap or MINUTE) + MINUTE)
        cure = "No tick has come to start it. Check the crontab line with `tick doctor`."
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
        cure = "It goes on by itself once that is mended, and uses no attempt meanwhile."
        cause, quote = f"Job {job.id} ({job.name}) is held up", first_line(job.error)
        if parking.awaits_mending(site.plan, job.name):  # That is a problem of its own, which says why.
            cause, quote = f"{cause} by a module that cannot be imported", ""
        yield Problem("postponed", f"{cause}.", cure, quote)
    for job in jobs.failures(site.db):
        which, target = f"Job {job.id} ({job.name}) has", str(job.id)
        if job.count > 1:
            which = f"{job.count} {job.name} jobs, the last being {job.id}, have"
            target = f"--name {job.name}"
        cure = f"See `tick show {job.id}`, then `tick retry {target}` or `tick dismiss {target}`."
        is_command = (spec := site.plan.jobs.get(job.name)) and spec.command
        quote = quote_failure(job.error, jobs.last_output(site.db, job.id) if is_command else None)
        yield Problem(failure_key(job.name), f"{which} failed for good.", cure, quote)
