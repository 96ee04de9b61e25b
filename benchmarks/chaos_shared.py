"""The chaos run again, with jobs that share workers and a queue that has a rate."""

import argparse
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from chaos import Chaos, Run, conclude

JOBS = Path(__file__).with_name("chaos_shared_jobs.py")
PER_WORKER = 6
RATE = 20
CONFIG = f"""per_worker = 3
[queues.default]
per_worker = {PER_WORKER}
[queues.paced]
per_worker = 2
rate = "{RATE}/s"
"""
"""It goes on from the table of the queue `narrow`."""
MOST_IN_FLIGHT = 3 + PER_WORKER + 2


class SharedChaos(Chaos):
    def __init__(self, folder: Path, seed: int) -> None:
        super().__init__(folder, seed)
        shutil.copy(JOBS, self.root / "jobs")
        with open(self.root / "tick.toml", "a", encoding="utf-8") as config:
            config.write(CONFIG)
        self.site.refresh()

    def enqueue(self, run: Run) -> None:
        name = {"uneven": "awaits", "long": "paced"}.get(run.name, run.name)
        super().enqueue(Run(name, run.each))

    def breaches(self) -> dict[str, list[Any]]:
        found, kills = super().breaches(), self.kills["worker"]
        del found["reruns beyond one for each killed worker"]
        with closing(sqlite3.connect(self.root / "state" / "tick.db")) as db:
            ((used,),) = db.execute("SELECT sum(attempts - 1) FROM jobs")
        evidence = self.root / "evidence" / "paced"
        starts = sorted(map(float, evidence.read_bytes().split())) if evidence.exists() else []
        return found | {
            "reruns beyond those in flight": [*range(kills * MOST_IN_FLIGHT, self.reruns)],
            "attempts lost beyond one for each killed worker": [*range(kills, used)],
            "per_worker passed": [name for name in self.ledger["crowded"] if name.startswith("per-worker")],
            "rates passed": [at for at, later in zip(starts, starts[RATE:], strict=False) if later - at < 1],
        }


def main() -> int:
    """It takes the options of chaos.py, and runs a fifth of the jobs and kills."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--jobs", 20_000), ("--kills", 1000), ("--seed", 1)):
        parser.add_argument(name, type=int, default=default)
    options, _ = parser.parse_known_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the site is stopped.
    os.environ.pop("TICK_DATABASE", None)
    chaos = SharedChaos(Path(tempfile.mkdtemp(prefix="chaos-shared-")), options.seed)
    chaos.run(max(1, options.jobs // 5), options.kills // 5)
    breaches = chaos.breaches()
    print(f"\nwith shared workers and a rate: {chaos.enqueued:,} jobs, {chaos.kills.total():,} SIGKILLs")
    print(f"jobs run again: {chaos.reruns:,}")
    return 0 if conclude(chaos, breaches) else 1


if __name__ == "__main__":
    sys.exit(main())
