"""`tick status`."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from minutely.api.site import Site
from minutely.cli import emit_json, json_option, pass_site, say, section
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
        emit_json(facts | {"problems": list(map(str, facts["problems"]))})
    else:
        _print(site, facts)
    click.get_current_context().exit(0 if facts["healthy"] else 1)


def _print(site: Site, facts: dict[str, Any]) -> None:
    count = len(facts["problems"])
    verdict = f"{count} problem{'s' if count > 1 else ''}" if count else "healthy"
    say(f"{facts['site']}: {verdict}{', stopped (see `tick start`)' if facts['stopped'] else ''}")
    stored = _of_database(site, facts) if facts["readable"] else {"Jobs": ["not known"]}
    for title, lines in (_of_host(site, facts) | stored).items():
        if len(lines) > MOST_LINES and title != "Hosts":
            lines[MOST_LINES - 1 :] = [f"and {len(lines) - MOST_LINES + 1} more; see `tick status --json`"]
        section(title, lines, 11)


def _of_host(site: Site, facts: dict[str, Any]) -> dict[str, list[str]]:
    usual = f", usually every {format_duration(round(facts['tick_gap']))}" if facts["tick_gap"] else ""
    last_tick = _when(facts["last_tick"]) + usual if facts["last_tick"] else "never; see `tick crontab`"
    pids = defaultdict(list)
    for process in facts["processes"]:
        name = f"service {process['name']}" if process["kind"] == "service" else process["kind"]
        pids[name].append(str(process["pid"]))
    paused = {hold["name"] for hold in facts["paused"] if hold["kind"] == "service"}
    return {
        "Problems": list(map(str, facts["problems"])),
        "Last tick": [last_tick],
        "Processes": [f"{name}: pid {', '.join(each)}" for name, each in pids.items()] or ["none"],
        "Down": [
            f"service {name}: {missing} of {service.count}"
            for name, service in site.config.services.items()
            if not (facts["stopped"] or name in paused)
            and (missing := service.count - len(pids[f"service {name}"])) > 0
        ],
    }


def _of_database(site: Site, facts: dict[str, Any]) -> dict[str, list[str]]:
    mail = facts["mail"]
    counts = ", ".join(f"{mail['counts'][state]} {state}" for state in ("sent", "waiting", "failed"))
    return {
        "Hosts": [in_words(host) for host in facts["hosts"]],
        "Running": [_running(site, job, facts) for job in facts["running"]],
        "Waiting": [_queue(queue) for queue in facts["queues"]] or ["no jobs"],
        "Blocked": _blocked(facts),
        "Failed": [f"{facts['failed']}; see `tick jobs --state failed`" if facts["failed"] else "none"],
        "Paused": [f"the {hold['kind']} {hold['name']}" for hold in facts["paused"]],
        "Next": [f"{_when(firing['due'])}  {firing['trigger']}" for firing in facts["next_firings"]],
        "Mail": [f"{counts}, by {mail['transport']}", *filter(None, [mail["waiting_for"], mail["note"]])],
    }


def _running(site: Site, job: dict[str, Any], facts: dict[str, Any]) -> str:
    host = f" on {job['host']}" if facts["hosts"] else ""
    text = f"job {job['id']} ({job['name']}) in {job['slot']}{host}"
    if job["host"] == site.host and all(each["slot"] != job["slot"] for each in facts["processes"]):
        return f"{text}, which is gone; the next tick sees to it"
    progress = f": {Progress(**job['progress'])}" if job["progress"] else ""
    return f"{text} for {format_duration(round(job['seconds']))}{progress}"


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
