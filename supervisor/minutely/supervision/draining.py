"""A drain: for a time, running jobs may finish and nothing new starts.

It is a file with its end in it, so that it binds whoever makes the passes, and lapses if its maker is killed.
"""

import time

from minutely.site.context import Context
from minutely.state.files import DRAIN
from minutely.system.files import read_file, remove_file, replace_file


def begin(site: Context, seconds: float) -> None:
    replace_file(site.state / DRAIN, repr(time.time() + seconds).encode())


def lasts(site: Context) -> bool:
    try:
        return time.time() < float(read_file(site.state / DRAIN))
    except (OSError, ValueError):
        return False


def end(site: Context) -> None:
    remove_file(site.state / DRAIN)
