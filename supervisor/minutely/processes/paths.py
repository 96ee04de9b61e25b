"""The files of a slot."""

from pathlib import Path


class SlotPaths:
    def __init__(self, state: Path, name: str) -> None:
        self.name = name
        self.lock = state / "slots" / f"{name}.lock"
        self.record = state / "slots" / f"{name}.json"
        self.journal = state / "slots" / f"{name}.journal"
        self.retirement = state / "slots" / f"{name}.retire"
        self.log = state / "logs" / f"{name}.log"
        self.scratch = state / "tmp" / name
