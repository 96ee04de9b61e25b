"""A script: once its input is closed, kill the processes of the sites under one test run's folder."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil


def kill_sites_under(folder):
    """True if there was a process."""
    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if Path(process.environ().get("TICK_SITE", "")).is_relative_to(folder):
                process.kill()
                found = True
    return found


if __name__ == "__main__":
    sys.stdin.read()
    while kill_sites_under(sys.argv[1]):  # A supervisor may just have started another.
        pass
