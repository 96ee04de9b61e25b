"""Reading logs and events."""

import os
import time
from pathlib import Path

import click
from msgspec.structs import asdict

from minutely.api.site import Site
from minutely.cli import emit_json, json_option, pass_site, printable, table
from minutely.errors import UsageError, suggestion
from minutely.slots.in_flight import so_far
from minutely.state.files import LOGS
from minutely.store import events as stored
from minutely.store import jobs
from minutely.times import iso, readable

_count = click.option("-n", "count", type=click.IntRange(1, 10**9), default=20, help="How many. [20]")


@click.command()
@click.argument("name", required=False)
@_count
@click.option("-f", "--follow", is_flag=True, help="Go on printing what is added.")
@pass_site
def logs(site: Site, name: str | None, count: int, follow: bool) -> None:
    """Print the last lines of the logs.

    NAME is a service, `worker`, `worker-1` or `supervisor`; or a job's id, for that job's output.

    \b
    Examples:
      tick logs socket -f
      tick logs 42
    """
    if name and name.isascii() and name.isdigit() and len(name) < 19:
        click.echo(printable(_job_output(site, int(name))), nl=False)
        return
    offsets: dict[Path, int] = {}
    while True:
        paths = _logs_of(site, name)
        for path in paths:
            start, size = offsets.get(path), site.config.retention.log_size
            text, offsets[path] = _read_on(path, start or 0, size, whole_lines=follow)
            for line in printable(site.redact(text)).splitlines()[-count if start is None else 0 :]:
                click.echo(f"{path.stem} | {line}" if len(paths) > 1 else line)
        if not follow:
            return
        time.sleep(0.25)


def _read_on(log: Path, start: int, limit: int, whole_lines: bool) -> tuple[str, int]:
    """At most `limit` bytes of what stands after `start`, and where they end.

    A line that is still being written can be left for later, since half a secret would not be blotted out.
    """
    try:
        with open(log, "rb") as file:
            end = file.seek(0, os.SEEK_END)
            start = file.seek(max(start if start <= end else 0, end - limit))  # It may have been rotated.
            data = file.read(limit)
    except OSError:
        return "", start
    if whole_lines:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    return data.decode(errors="replace"), start + len(data)


def _logs_of(site: Site, name: str | None) -> list[Path]:
    def names(path: Path) -> set[str]:
        return {path.stem, path.stem.rpartition("-")[0].removeprefix("service-")} - {""}

    paths = sorted((site.state / LOGS).glob("*.log"))
    known = {"supervisor", "worker", *site.config.services}.union(*map(names, paths))
    if name and name not in known:
        raise UsageError(f"There is no log named {name!r}.{suggestion(name, known)}")
    return [path for path in paths if not name or name in names(path)]


def _job_output(site: Site, id: int) -> str:
    found = jobs.get(site.db, id)
    if not found:
        raise UsageError(f"There is no job {id}.")
    output = "".join(attempt.output or "" for attempt in jobs.history(site.db, id))
    return output + (so_far(site, found).output if found.state == "running" else "")


@click.command()
@_count
@json_option
@pass_site
def events(site: Site, count: int, as_json: bool) -> None:
    """List the latest events of services and jobs.

    \b
    Example:
      tick events -n 100 --json
    """
    rows = stored.latest(site.db, count)
    if as_json:
        emit_json([asdict(row) | {"at": iso(row.at, site.zone)} for row in rows])
    else:
        lines = ((readable(e.at, site.zone), e.kind, e.name, e.pid, e.job_id, e.detail) for e in rows)
        table(("When", "Event", "Name", "Pid", "Job", "Detail"), lines)
