"""Adding to the queue, looking at it and mending it."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import click
import msgspec

from minutely.api.site import Site
from minutely.cli import emit_json, json_option, pass_site, printable, table
from minutely.errors import MinutelyError, UsageError
from minutely.outcomes import first_line
from minutely.queue import arguments, blocked, mending, progress
from minutely.slots.in_flight import so_far
from minutely.store import jobs as stored
from minutely.store import waits
from minutely.times import format_duration, iso, readable

ID = click.IntRange(1, 2**63 - 1)
_TIMES = ("_at", "period_start", "period_end")
"""How the names of the columns that hold times end."""
_PRIVATE = ("claim", "committed", "forgiven")


def _matching(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that filter jobs."""
    for option in (
        click.option("--trigger", "trigger_name", help="Only jobs made by this trigger."),
        click.option("--queue", help="Only jobs in this queue."),
        click.option("--name", help="Only jobs of this name."),
    ):
        command = option(command)
    return command


def _choosing(command: Callable[..., None]) -> Callable[..., None]:
    """Adds ids and --all as well."""
    command = click.option("--all", "every", is_flag=True, help="All that this can be done to.")(command)
    return click.argument("ids", nargs=-1, type=ID)(_matching(command))


def _chosen(ids: tuple[int, ...], every: bool, match: dict[str, Any], *states: str) -> stored.Filter:
    if not (ids or every or any(match.values())):
        raise UsageError("Say which jobs: by id, with --name, --queue or --trigger, or --all.")
    return stored.Filter(ids, () if ids else states, **match)


def _mend(
    site: Site, which: stored.Filter, act: Callable[[Site, stored.Filter], int], done: str, rule: str
) -> None:
    """Act, and say how many jobs it was `done` to. Fail, with the `rule`, if more were named."""
    ids = which.ids
    with site.db.transaction() as db:
        before = {job.id: job for job in stored.find(db, stored.Filter(ids))} if ids else {}
        count = act(site, which)
        after = {job.id: job for job in stored.find(db, stored.Filter(ids))} if ids else {}
    if count or not ids:
        click.echo(f"{done} {count} job{'' if count == 1 else 's'}.")
    if count < len(set(ids)):
        states = {id: "waiting for other jobs" if job.is_blocked else job.state for id, job in after.items()}
        left = [id for id in ids if before.get(id) == after.get(id)] or ids
        facts = ", ".join(
            f"job {id} {f'is {states[id]}' if id in states else 'does not exist'}" for id in left
        )
        raise MinutelyError(f"{rule}; {facts}.")


def _as_json(site: Site, row: msgspec.Struct) -> dict[str, Any]:
    values = {key: value for key, value in msgspec.structs.asdict(row).items() if key not in _PRIVATE}
    for key in values.keys() & {"args", "result", "checkpoint"}:
        if isinstance(values[key], bytes):
            values[key] = values[key].decode(errors="replace")
        with suppress(ValueError, TypeError, RecursionError):  # What cannot be read is shown as it is.
            values[key] = msgspec.json.decode(values[key])
    if isinstance(row, stored.Job):
        values["progress"] = msgspec.to_builtins(progress.of_job(site, row.id, row.claim))
        values |= {"run_at": None} if row.is_blocked else {}
    return values | {key: iso(values[key], site.zone) for key in values if key.endswith(_TIMES)}


@click.command()
@click.argument("name")
@click.argument("args", default="{}", metavar="[JSON]")
@click.option("--in", "delay", metavar="DURATION", help="Run it after this long.")
@click.option("--at", metavar="TIME", help="Run it at this time.")
@click.option("--key", help="If a job with this key is waiting, give it these args, and add none.")
@click.option("--once", is_flag=True, help="Do nothing if a job with the key waits, runs or is done.")
@click.option("--after", multiple=True, metavar="IDS", help="Run it once these jobs are done, as in 7,8,9.")
@click.option("--even-if-failed", is_flag=True, help="With --after: run it however those jobs end.")
@click.option(
    "--expires", metavar="DURATION", help="Cancel it if it has not started this long after it was due."
)
@click.option("--queue", help="Instead of the job's own queue.")
@click.option("--priority", type=int, help="Higher runs first.")
@click.option("--concurrency-key", help="Jobs that share it run one at a time.")
@click.option("--wake", is_flag=True, help="Start it now rather than at the next tick.")
@pass_site
def enqueue(site: Site, name: str, args: str, after: tuple[str, ...], **options: Any) -> None:
    """Add a job, and print its id. With - for JSON, the args are read from standard input.

    \b
    Examples:
      tick enqueue welcome '{"user_id": 7}'
      tick enqueue cleanup --in 2h --key cleanup
      tick enqueue merge --after 7,8,9
    """
    data = sys.stdin.buffer.read(arguments.LIMIT + 1) if args == "-" else args
    site.spec(name)
    if after or options["even_if_failed"]:
        ids = " ".join(after).replace(",", " ").split()
        # A shell variable that is empty by mistake must not start the job early.
        if not (ids and all(id.isdecimal() for id in ids)):
            raise UsageError("Give the ids of the jobs to wait for, as in --after 7,8,9.")
        options["after"] = [ID(id) for id in ids]
    click.echo(site.enqueue(name, arguments.decode_args(name, data), **options))


@click.command()
@click.option(
    "--state", "states", multiple=True, type=click.Choice(stored.STATES), help="Only jobs in this state."
)
@_matching
@click.option("-n", "--limit", type=click.IntRange(0), default=50, help="The newest so many; 0 for all. [50]")
@json_option
@pass_site
def jobs(site: Site, states: tuple[str, ...], limit: int, as_json: bool, **match: Any) -> None:
    """List the newest jobs.

    \b
    Examples:
      tick jobs --state failed
      tick jobs --name welcome --limit 0 --json
    """
    which = stored.Filter((), states, **match)
    newest = stored.find(site.db, which, limit) if limit else []
    rows = iter(newest) if limit else stored.stream(site.db, which)
    if as_json:
        emit_json(_as_json(site, row) for row in rows)
    elif first := next(rows, None):
        lines = (_summary(site, row) for row in chain([first], rows))
        table(("Id", "Name", "State", "Tries", "When", "Result or error"), lines)
    else:
        click.echo("No jobs.")
    if limit and len(newest) == limit:
        click.echo(f"These are the newest {limit}. For all, use --limit 0.", err=True)


def _summary(site: Site, job: stored.Job) -> tuple[object, ...]:
    when = job.run_at if job.state == "waiting" else job.finished_at or job.started_at
    text = first_line(job.error) or job.result or ""
    if job.is_blocked:
        when, text = None, f"waits for {blocked.in_words(blocked.awaited(site, job.id, 1))}"
    elif job.state == "running" or not (text or job.state == "done"):
        text = str(progress.of_job(site, job.id, job.claim) or text)
    text = text if len(text) <= 60 else f"{text[:57]}..."
    return job.id, job.name, job.state, job.attempts, readable(when, site.zone), text


@click.command()
@click.argument("id", type=ID)
@json_option
@pass_site
def show(site: Site, id: int, as_json: bool) -> None:
    """Show a job, with each attempt's outcome, error and output.

    \b
    Example:
      tick show 42
    """
    found = stored.get(site.db, id)
    if not found:
        raise MinutelyError(
            f"There is no job {id}. Finished jobs are kept for {format_duration(site.config.retention.jobs)}."
        )
    job, history = msgspec.structs.asdict(found), stored.history(site.db, id)
    running = so_far(site, found) if found.state == "running" else None
    awaited = blocked.awaited(site, id, 100 if as_json else 5) if found.is_blocked else None
    if as_json:
        attempts = [_as_json(site, attempt) for attempt in history]
        ties = {"parents": waits.parents(site.db, id), "waits_for": awaited}
        emit_json(
            _as_json(site, found) | ties | {"history": attempts, "running": running and running._asdict()}
        )
        return
    job |= {key: readable(job[key], site.zone) for key in job if key.endswith(_TIMES)}
    job["error"] = first_line(found.error)
    job["progress"] = str(progress.of_job(site, id, found.claim) or "")
    if awaited:
        job |= {"run_at": None, "expires_at": None, "waits for": blocked.in_words(awaited)}
    table((), ((key, value) for key, value in job.items() if value and key not in _PRIVATE))
    for attempt in history:
        took = "" if attempt.seconds is None else f" after {format_duration(attempt.seconds)}"
        began = readable(attempt.started_at, site.zone)
        click.echo(f"\nAttempt {attempt.number}, {began}: {attempt.outcome}{took}")
        _indented("", attempt.error)
        _indented("Output:\n", attempt.output)
    if running:
        began = readable(found.started_at, site.zone)
        click.echo(f"\nAttempt {found.attempts}, {began}: running for {format_duration(running.seconds)}")
        _indented("Output so far:\n", running.output)


def _indented(title: str, text: str | None) -> None:
    if text:
        click.echo("".join(f"  {line}\n" for line in printable(title + text).splitlines()), nl=False)


@click.command()
@_choosing
@pass_site
def retry(site: Site, ids: tuple[int, ...], every: bool, **match: Any) -> None:
    """Run failed jobs again, with a full set of attempts.

    By id, it also brings back a cancelled job, or makes a waiting one ready now.

    \b
    Examples:
      tick retry 42
      tick retry --name welcome
    """
    rule = "Only a failed or cancelled job whose key is free can be retried"
    _mend(site, _chosen(ids, every, match, "failed"), mending.retry, "Retrying", rule)


@click.command()
@_choosing
@pass_site
def cancel(site: Site, ids: tuple[int, ...], every: bool, **match: Any) -> None:
    """Cancel waiting jobs, and end running ones as a timeout does.

    \b
    Examples:
      tick cancel 42
      tick cancel --queue imports
    """
    rule = "Only a waiting or running job can be cancelled"
    _mend(site, _chosen(ids, every, match), partial(mending.cancel, wake=site.wake), "Cancelled", rule)


@click.command()
@_choosing
@pass_site
def dismiss(site: Site, ids: tuple[int, ...], every: bool, **match: Any) -> None:
    """Accept that jobs have failed, so that the site counts as healthy again.

    \b
    Example:
      tick dismiss 42
    """
    rule = "Only a failed job can be dismissed, and only once"
    _mend(site, _chosen(ids, every, match), mending.dismiss, "Dismissed", rule)
