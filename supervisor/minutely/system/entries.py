"""What the schedulers of all systems have in common."""

from collections.abc import Callable
from typing import NamedTuple

Matcher = Callable[[list[str]], bool]
"""Tells from a command's words whether it is the one we look for."""


class Entry(NamedTuple):
    line: str
    words: list[str]


class Daemon(NamedTuple):
    """How this host's cron treats a crontab."""

    is_debians: bool
    variables: dict[str, str]
    """What every command gets, besides HOME and LOGNAME."""


class Terms(NamedTuple):
    """For messages about the scheduler."""

    name: str
    entry: str
    lacks_entry: str
    if_silent: str
    """What to check when the entry is there and no ticks come."""
    mails_output: bool
    after_install: str = ""
