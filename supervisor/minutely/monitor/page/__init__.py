"""The status page: one file that needs no server, no script and no other request."""

import os
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from minutely.api.site import Site
from minutely.errors import MinutelyError, Unavailable, UsageError
from minutely.monitor import chores, status
from minutely.monitor.page.privacy import clipped, exception_type, public_text
from minutely.monitor.page.timeline import Week
from minutely.problems import DATABASE
from minutely.store import jobs, overview, problems
from minutely.system.files import replace_file
from minutely.times import format_duration

MOST_FINISHED = 20_000
MOST_LISTED = 12
LONGEST_DETAIL = 4000


class RunTimes(NamedTuple):
    name: str
    runs: int
    median: float
    slow: float
    """The 95th percentile."""
    longest: float


def write(site: Site, file: Path, *, args: bool = False, every: float | None = None) -> None:
    """Write the page. A web server can read a new one unless it shows args. An old one keeps its mode."""
    path, mode = Path(os.path.realpath(file)), 0o600 if args else 0o644
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}.")
    if path.exists():
        if not path.is_file() or (path.suffix not in (".html", ".htm") and not _is_page(path)):
            raise UsageError(f"{file} exists and is not a page, so it was left as it is.")
        mode = path.stat().st_mode & 0o777
    replace_file(path, render(site, args=args, every=every).encode(errors="replace"), mode)


def chore(site: Site) -> None:
    """Refresh the page that tick.toml names, and report it as a problem if that fails."""
    settings, cause = site.config.status, None
    try:
        if settings.html:
            file = site.root / os.path.expanduser(settings.html)
            write(site, file, args=settings.args, every=settings.every)
    except OSError as error:
        cause = f"{settings.html}: {error.strerror}."
    except Unavailable:
        raise  # It is told in its own right, if it lasts.
    except Exception as error:
        cause = str(error) if isinstance(error, UsageError) else site.redact(f"{error!r:.300}.")
    chores.note_page_problem(site, cause)
    if cause:
        raise MinutelyError(cause)


def render(site: Site, *, args: bool = False, every: float | None = None) -> str:
    facts, week = status.describe(site), Week(site)
    found, reported = facts["problems"], {}
    try:
        reported = problems.standing(site.db)
        stored = _stored(site, week, args)
    except Exception:
        if all(problem.key != DATABASE for problem in found):
            raise
        stored = {"sections": [], "timings": [], "failures": [], "sampled": 0}
    texts = [site.redact(str(each)) if args else public_text(each, reported) for each in found]
    engine = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    engine.filters |= {
        "duration": lambda seconds: (
            f"{seconds * 1000:.3g}ms" if 0 < seconds < 0.9995 else format_duration(seconds)
        ),
        "when": lambda iso: f"{datetime.fromisoformat(iso):%a %d %b, %H:%M}",
        "number": "{:,}".format,
        "name": lambda name: clipped(str(name), 100),
    }
    return engine.get_template("status.html").render(
        stored,
        title=site.root.name,
        zone=site.config.timezone,
        facts=facts,
        problems=list(map(clipped, texts)),
        week=week,
        args=args,
        every=every and max(every, facts["tick_gap"] or 0),
        most=MOST_LISTED,
    )


def _stored(site: Site, week: Week, args: bool) -> dict[str, Any]:
    finished = overview.finished(site.db, week.start, MOST_FINISHED)
    cut = len(finished) == MOST_FINISHED
    return {
        "sections": [
            ("Shifts", week.shifts(), 0),
            ("Triggers", *week.firings(finished)),
            ("Other jobs", *week.other_jobs(finished, cut)),
        ],
        "timings": _timings(finished),
        "failures": [_failure(site, row, args) for row in jobs.failures(site.db)[:MOST_LISTED]],
        "sampled": MOST_FINISHED if cut else 0,
    }


def _timings(finished: Sequence[overview.Run]) -> list[RunTimes]:
    """Those that took most time in all come first."""
    lengths = defaultdict(list)
    for job in finished:
        if job.seconds is not None:
            lengths[job.name].append(job.seconds)
    timings = []
    for name in sorted(lengths, key=lambda name: -sum(lengths[name])):
        each = sorted(lengths[name])
        timings.append(RunTimes(name, len(each), each[len(each) // 2], each[len(each) * 95 // 100], each[-1]))
    return timings


def _failure(site: Site, latest: jobs.Failure, args: bool) -> dict[str, Any]:
    given = "".join(str(job.args) for job in jobs.find(site.db, jobs.Filter(ids=[latest.id])))
    error, at = latest.error or "", latest.finished_at
    return {
        "name": latest.name,
        "id": latest.id,
        "count": latest.count,
        "at": at and datetime.fromtimestamp(at, site.zone).isoformat(),
        "error": clipped(site.redact(error), LONGEST_DETAIL) if args else clipped(exception_type(error)),
        "args": clipped(site.redact(given), LONGEST_DETAIL) if args else None,
    }


def _is_page(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(15).lower() in (b"", b"<!doctype html>")
