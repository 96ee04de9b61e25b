"""`@reboot`: firing at the first tick after each boot of this host."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from minutely.firing import definitions
from minutely.queue.enqueueing import enqueue_fired
from minutely.site.context import Context
from minutely.state.files import BOOT
from minutely.store import holds, triggers
from minutely.system import identity
from minutely.system.files import read_file, replace_file


class Boot(msgspec.Struct):
    """The boot in which the site last ticked."""

    id: str
    seen_at: float
    """The due time of its jobs. It is stored before they are, so that a kill in between doubles none."""
    owed: list[str]


def fire(site: Context, log: Callable[[str], object], dry_run: bool) -> None:
    """Fire the @reboot triggers, unless they have for this boot. One that is added later waits for the next.

    Only the holder of the supervisor's slot may call this.
    """
    path, boot, every = site.state / BOOT, None, definitions.declared(site)
    with suppress(FileNotFoundError, msgspec.MsgspecError):
        boot = msgspec.json.decode(read_file(path), type=Boot)
    if boot is None or not _is_this_boot(boot.id):
        names = [name for name, each in every.items() if each.settings and each.settings.at_boot]
        boot = Boot(_boot_id(), site.time(), names)
        if not dry_run:
            replace_file(path, msgspec.json.encode(boot))
    for name in boot.owed:
        if name in holds.held(site.db, "trigger"):
            log(f"trigger {name}: skipped this boot because the trigger is paused")
        elif dry_run:
            log(f"trigger {name}: would fire for this boot")
        elif name in every and not triggers.job_due(site.db, name, boot.seen_at):
            now = boot.seen_at
            (job_id,) = enqueue_fired(site, [every[name].fired(now, now, now, "")])
            log(f"trigger {name}: fired job {job_id}, for this boot")
    if boot.owed and not dry_run:
        replace_file(path, msgspec.json.encode(Boot(boot.id, boot.seen_at, [])))


def _boot_id() -> str:
    """Where the system gives its boots no id, the time of the boot."""
    if boot := identity.here().boot:
        return boot
    import psutil

    return f"@{psutil.boot_time()}"


def _is_this_boot(seen: str) -> bool:
    present = _boot_id()
    if seen.startswith("@") and present.startswith("@"):
        return abs(float(seen[1:]) - float(present[1:])) < 30  # It moves when the clock is set.
    return seen == present
