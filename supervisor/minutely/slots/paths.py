"""The files of a slot."""

from pathlib import Path

from minutely.state.files import LOGS, SCRATCH, SLOTS


class SlotPaths:
    def __init__(self, state: Path, name: str) -> None:
        self.name = name
        self.lock = state / SLOTS / f"{name}.lock"
        self.record_file = state / SLOTS / f"{name}.json"
        self.journal = state / SLOTS / f"{name}.journal"
        self.retirement = state / SLOTS / f"{name}.retire"
        self.log = state / LOGS / f"{name}.log"
        self.scratch = state / SCRATCH / name
