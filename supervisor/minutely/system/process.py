"""What identifies a process, on any system."""

from typing import NamedTuple

TOKEN = "MINUTELY_PROCESS"
"""The environment variable that marks a slot's process and all that it starts."""


class Unreadable(Exception):
    """The process table cannot be read."""


class Place(NamedTuple):
    """Where a pid means something. A part that the host hides is empty."""

    host: str
    boot: str
    namespace: str


class Process(NamedTuple):
    """A pid and a start time that no clock step moves. No two processes of one boot share both."""

    pid: int
    birth: float
