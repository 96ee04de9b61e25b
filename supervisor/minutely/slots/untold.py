"""Output that is to be told, on its way from a worker to a tick, which alone has cron's mail."""

import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from minutely.site.context import Context
from minutely.slots import logs
from minutely.state.files import UNTOLD
from minutely.system.files import private_folder, read_file, remove_file, replace_file

LIMIT = 1024**2


class Output(msgspec.Struct):
    job_id: int
    name: str
    text: str
    mail_to: str


def leave(site: Context, job_id: int, name: str, data: bytes, mail_to: str) -> None:
    """Call it before the attempt is recorded, since it is that write which ends the idle ticks."""
    output = Output(job_id, name, site.redact(logs.as_text(data, LIMIT)), mail_to)
    with suppress(OSError):  # A full disk is an alert of its own, and must not make the command run again.
        file = private_folder(site.state / UNTOLD) / f"{time.time_ns()}-{job_id}.json"
        replace_file(file, msgspec.json.encode(output))


def take(site: Context) -> Iterator[Output]:
    """Oldest first. Each is forgotten only when the next is asked for, so a kill loses none."""
    for file in sorted((site.state / UNTOLD).glob("*.json")):
        with suppress(OSError, msgspec.MsgspecError):
            yield msgspec.json.decode(read_file(file), type=Output)
        remove_file(file)
