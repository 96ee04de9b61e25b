"""The files of a slot."""

from contextlib import suppress
from pathlib import Path

from minutely.state.files import LOGS, SCRATCH, SLOTS


class SlotPaths:
    """Where the files of the slot `name` are."""

    def __init__(self, state: Path, name: str) -> None:
        self.name = name
        self.lock = state / SLOTS / f"{name}.lock"
        self.record_file = state / SLOTS / f"{name}.json"
        self.journal = state / SLOTS / f"{name}.journal"
        self.retirement = state / SLOTS / f"{name}.retire"
        self.pipe = state / SLOTS / f"{name}.pipe"
        self.log = state / LOGS / f"{name}.log"
        self.scratch = state / SCRATCH / name

    def output_of(self, job_id: int) -> Path:
        """Of a job that shares the worker."""
        return self.scratch / f".output-{job_id}"

    def note_outgrown(self, used: int) -> None:
        """A worker retires itself, because with its first job it has passed its limit of memory."""
        with suppress(OSError):
            self.retirement.write_bytes(b"%d" % used)

    def outgrown(self) -> int:
        """What `note_outgrown` was given, or 0."""
        try:
            return int(self.retirement.read_bytes())
        except (OSError, ValueError):
            return 0
