"""The tick that finds nothing to do."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Bench, Row, at_most, daily_triggers, floor, in_turns, tick, typical, versus


def _database_files(site: Path) -> set[tuple[str, int, int]]:
    return {(file.name, file.stat().st_mtime_ns, file.stat().st_size) for file in site.glob("state/tick.db*")}


def idle(bench: Bench) -> Iterator[Row]:
    triggers, plain = bench.size(1000), bench.site()
    large = bench.site(daily_triggers(triggers, time.gmtime().tm_hour + 12), like=bench.old_site)
    sites = {"a new site": plain, f"{triggers:,} triggers and {bench.size(1_000_000):,} finished jobs": large}
    for site in [*sites.values()] * 3:
        tick(site)
    before = list(map(_database_files, sites.values()))
    # The floor reads a database of its own, because even a reader touches the files.
    ways = {"floor": partial(floor, bench.site())} | {
        name: partial(tick, site) for name, site in sites.items()
    }
    took = in_turns(bench.runs * 15, ways, typical)
    for name in sites:
        ours, least = took[name].seconds * 1000, took["floor"].seconds * 1000
        yield versus(f"Idle tick, {name}", "ms", ours, "floor", least, "≤ 1.5")
    yield at_most("Idle tick, peak memory", "MiB", max(took[name].mib for name in sites), 14)
    changed = sum(len(_database_files(site) ^ was) for site, was in zip(sites.values(), before, strict=True))
    yield at_most("Idle tick, changes to the database's files", "files", changed, 0)
