"""What the page may say. It can end up in a web root, so it shows only words that are known to be ours."""

import re
from collections.abc import Container

from minutely.problems import DATABASE, Problem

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


def public_text(problem: Problem, reported: Container[str]) -> str:
    """What may be shown of a problem. `reported` has the keys that jobs have used, which may be any."""
    kind, is_a_jobs = re.split("[ :]", problem.key)[0], problem.key in reported
    if kind in _PLAIN and not is_a_jobs:
        return f"{problem.cause} {problem.cure}".rstrip()
    other = "A job has reported a problem." if is_a_jobs else "Something needs attention."
    return f"{_IN_SHORT.get(kind, other)} See `tick status`."


def exception_type(error: str) -> str:
    """Of a stored error that has a traceback. Any other is all in the job's own words."""
    found = re.match(r"([\w.<>]+)(?::.*)?\n\n(?:  \+ Exception Group )?Traceback ", error)
    return found[1] if found else ""


def clipped(text: str, limit: int = LONGEST) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"
