"""`tick status`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from minutely.api.site import Site
from minutely.cli import emit_json, json_option, pass_site, printable
from minutely.monitor.status import describe
from minutely.queue import blocked
from minutely.queue.progress import Progress
from minutely.site.cluster import in_words
from minutely.times import format_duration

MOST_LINES = 5


@click.command()
@json_option
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write it as a page.")
@click.option("--args", is_flag=True, help="With --html: show failed jobs' args and whole errors.")
@pass_site
def status(site: Site, as_json: bool, html: Path | None, args: bool) -> None:
    """Say how the site stands. Exits 1 if anything needs you.

    \b
    Examples:
      tick status
      tick status --json
      tick status --html status.html
    """
    if html:
        from minutely.monitor import page

        page.write(site, html, args=args)
    elif args:
        raise click.UsageError("--args goes with --html.")
    facts = describe(site)
    if as_json:
        emit_json(facts)
    else:
        count = len(facts["problems"])
        verdict = f"{count} problem{'s' if count > 1 else ''}" if count else "healthy"
        click.echo(f"{facts['site']}: {verdict}{', stopped (see `tick start`)' if facts['stopped'] else ''}")
        for title, lines in _sections(site, facts):
            if len(lines) > MOST_LINES and title != "Hosts":
                lines[MOST_LINES - 1 :] = [
                    f"and {len(lines) - MOST_LINES + 1} more; see `tick status --json`"
                ]
            for number, line in enumerate(lines):
                click.echo(printable(f"{'' if number else title:<11}{line}"))
    click.get_current_context().exit(0 if facts["healthy"] else 1)


def _sections(site: Site, facts: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    yield "Problems", list(facts["problems"])
    usual = f", usually every {format_duration(round(facts['tick_gap']))}" if facts["tick_gap"] else ""
    yield (
        "Last tick",
        [_when(facts["last_tick"]) + usual if facts["last_tick"] else "never; see `tick crontab`"],
    )
    pids = defaultdict(list)
    for process in facts["processes"]:
        pids[f"service {process['name']}" if process["kind"] == "service" else process["kind"]].append(
            process["pid"]
        )
    alive = [f"{name}: pid {', '.join(map(str, each))}" for name, each in pids.items()]
    yield "Processes", alive or ["none"]
    paused = {hold["name"] for hold in facts["paused"] if hold["kind"] == "service"}
    yield (
        "Down",
        [
            f"service {name}: {missing} of {service.count}"
            for name, service in site.config.services.items()
            if not (facts["stopped"] or name in paused)
            and (missing := service.count - len(pids[f"service {name}"])) > 0
        ],
    )
    if not facts["readable"]:
        yield "Jobs", ["not known"]
        return
    yield "Hosts", [in_words(host) for host in facts["hosts"]]
    yield "Running", [_running(site, job, facts) for job in facts["running"]]
    yield "Waiting", [_queue(queue) for queue in facts["queues"]] or ["no jobs"]
    yield "Blocked", _blocked(facts)
    yield "Failed", [f"{facts['failed']}; see `tick jobs --state failed`" if facts["failed"] else "none"]
    yield "Paused", [f"the {hold['kind']} {hold['name']}" for hold in facts["paused"]]
    yield "Next", [f"{_when(firing['due'])}  {firing['trigger']}" for firing in facts["next_firings"]]
    if mail := facts["mail"]:
        counts = ", ".join(f"{mail['counts'][state]} {state}" for state in ("sent", "waiting", "failed"))
        yield (
            "Mail",
            [f"{counts}, by {mail['transport']}", *filter(None, [mail["waiting_for"], mail["note"]])],
        )


def _running(site: Site, job: dict[str, Any], facts: dict[str, Any]) -> str:
    text = f"job {job['id']} ({job['name']}) in {job['slot']}" + (
        f" on {job['host']}" if facts["hosts"] else ""
    )
    age = f" for {format_duration(round(job['seconds']))}"
    age += f": {Progress(**job['progress'])}" if job["progress"] else ""
    gone = job["host"] == site.host and all(each["slot"] != job["slot"] for each in facts["processes"])
    return text + (", which is gone; the next tick sees to it" if gone else age)


def _queue(queue: dict[str, Any]) -> str:
    oldest = f", the oldest for {format_duration(queue['oldest_wait'])}" if queue["ready"] else ""
    why = f"; {queue['why']}" if queue["why"] else ""
    why += f" until {_when(queue['until'])}" if queue["until"] else ""
    held = f"; {queue['blocked']:,} blocked" if queue["blocked"] else ""
    return f"{queue['name']}: {queue['ready']:,} ready{oldest}; {queue['later']:,} for later{held}{why}"


def _blocked(facts: dict[str, Any]) -> list[str]:
    lines = [
        f"job {job['id']} ({job['name']}) waits for {blocked.in_words(job['waits_for'])}"
        for job in facts["blocked"][: MOST_LINES - 1]
    ]
    more = sum(queue["blocked"] for queue in facts["queues"]) - len(lines)
    return [*lines, f"and {more:,} more; see `tick jobs --state waiting`"] if lines and more > 0 else lines


def _when(iso: str) -> str:
    return iso[:19].replace("T", " ")
