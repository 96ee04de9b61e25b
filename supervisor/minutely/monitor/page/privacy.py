"""What the page may say. It can end up in a web root, so it shows only words that are known to be ours."""

import re
from collections.abc import Iterable
from contextlib import suppress

from minutely.api.site import Site
from minutely.errors import Unavailable
from minutely.problems import DATABASE, Problem
from minutely.store import problems as reported

LONGEST = 400

# By a key's first word. These causes and cures hold only names, numbers and times.
_PLAIN = {"clock", "detached", "failed", "overdue", "postponed", "ticks", "trigger"}
# These hold paths, settings or other programs' words.
_IN_SHORT = {
    DATABASE: "The database cannot be used.",
    "config": "The settings have a mistake, so the last good ones are in use.",
    "disk": "The disk cannot be written to.",
    "mail": "Mail is held up.",
    "module": "A job module cannot be imported.",
    "service": "A service keeps crashing.",
    "workers": "Workers keep failing as they start.",
}


def public_problems(site: Site, problems: Iterable[Problem]) -> list[str]:
    of_jobs: dict[str, Problem] = {}
    with suppress(Unavailable):
        of_jobs = reported.standing(site.db)  # A job may have given one any key.
    lines = []
    for problem in problems:
        kind = re.split("[ :]", problem.key)[0]
        if kind in _PLAIN and problem.key not in of_jobs:
            lines.append(f"{problem.cause} {problem.cure}".rstrip())
        else:
            other = (
                "A job has reported a problem." if problem.key in of_jobs else "Something needs attention."
            )
            lines.append(f"{_IN_SHORT.get(kind, other)} See `tick status`.")
    return lines


def exception_type(error: str) -> str:
    """Of a stored error that has a traceback. Any other is all in the job's own words."""
    found = re.match(r"([\w.<>]+)(?::.*)?\n\n(?:  \+ Exception Group )?Traceback ", error)
    return found[1] if found else ""


def clipped(text: str, limit: int = LONGEST) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"
