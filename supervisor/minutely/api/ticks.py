"""Ticking a site from a program, for `Site.tick`."""

import os
import sys

from minutely.errors import MinutelyError, Unavailable, UsageError
from minutely.site import services
from minutely.site.context import Context, calling_job
from minutely.state.idle import is_idle
from minutely.system.spawning import describe_exit, python_command, run_aside

TIMEOUT = 600


def tick(site: Context) -> None:
    """Tick as cron would: in a process of its own, since a tick that stalls is killed by the next."""
    site.require_writable()
    if site.in_transaction or calling_job():
        raise UsageError("A site cannot be ticked from inside a transaction or a job.")
    if site.frozen_at is not None or not is_idle(str(site.root)):
        _run(site)
    site.refresh()
    for each in services.declared():
        if each.module["__name__"] == "__main__" and each.name not in site.config.services:
            raise UsageError(
                f"The service {each.name} is declared by this program, which the supervisor does not import.",
                f"Declare it in {' or '.join(site.config.modules) or 'a job module'}.",
            )


def _run(site: Context) -> None:
    import subprocess

    now = [] if site.frozen_at is None else ["--now", site.now().isoformat()]
    try:
        done = run_aside(
            python_command("minutely.cli.main", "--site", str(site.root), *now), os.environ, TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else f"it took over {TIMEOUT} seconds"
        raise Unavailable(f"Cannot tick {site.root}: {cause}.") from None
    said = done.stderr.decode(errors="replace")
    if done.returncode:
        raise MinutelyError(f"The tick {describe_exit(done.returncode)}. {said.strip()}")
    sys.stderr.write(said)
