"""Jobs that wait for others, and schedules made at run time."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from harness import (
    PEERS,
    TICK,
    Bench,
    Failed,
    Row,
    as_from_cron,
    background,
    floor,
    in_turns,
    produce,
    tick,
    typical,
    versus,
    wait_until,
)

from minutely import Site


def _rate(folder: Path, count: int, *consumer: object) -> float:
    """From the consumer's launch until the last job begins."""
    began = time.monotonic()
    with background(folder, *consumer):
        return count / (wait_until((folder / "last").exists) - began)


def fan_in(bench: Bench) -> Iterator[Row]:
    count = bench.size(10_000)

    def drain(joined: bool) -> float:
        with Site(bench.site()) as site:
            parts = site.enqueue_many("small", ({"n": n + 1} for n in range(count)))
            site.enqueue("small", {"n": 0}, after=parts if joined else None)
        return _rate(site.root, count, TICK, "--wait")

    rates = in_turns(bench.runs, {"joined": partial(drain, True), "plain": partial(drain, False)})
    work = f"Drain {count:,} parts and the job that waits for all"
    yield versus(work, "/s", rates["joined"], "as many plain jobs", rates["plain"], "≥ 0.7")


def chain(bench: Bench) -> Iterator[Row]:
    count = bench.size(1000)

    def ours() -> float:
        with Site(bench.site()) as site, site.transaction():
            last = None
            for n in reversed(range(count)):
                last = site.enqueue("small", {"n": n}, after=last)
        return _rate(site.root, count, TICK, "--wait")

    def huey() -> float:
        folder = bench.folder("work.py", "huey_app.py")
        produce(folder, "pipeline", count)
        options = ["--workers=2", "--worker-type=process", "--quiet"]
        return _rate(folder, count, PEERS / "huey_consumer", "huey_app.huey", *options)

    rates = in_turns(bench.runs, {"ours": ours, "huey": huey})
    yield versus(
        f"Run a chain of {count:,} jobs", "/s", rates["ours"], "huey's pipeline", rates["huey"], "≥ 2"
    )


def schedules(bench: Bench) -> Iterator[Row]:
    count, hour = bench.size(100_000), (time.gmtime().tm_hour + 12) % 24
    many, began = bench.site(), time.monotonic()
    with Site(many) as site, site.transaction() as tx:
        for n in range(count):
            tx.schedule(f"digest:{n}", "small", {"n": 1}, cron=f"{n % 60} {hour} * * *")
    yield Row(f"Make {count:,} schedules in one transaction", f"{time.monotonic() - began:.1f} s")
    for _ in range(3):
        tick(many)
    starts = {"by the crontab line": partial(as_from_cron, many), "by pip's script": partial(tick, many)}
    idle = in_turns(bench.runs * 15, starts | {"floor": partial(floor, bench.site())}, typical)
    for name in starts:
        ours, least = idle[name].seconds * 1000, idle["floor"].seconds * 1000
        yield versus(f"Idle tick, {count:,} schedules, {name}", "ms", ours, "floor", least, "≤ 1.1")

    def one_due(root: Path, moments: Iterator[datetime]) -> float:
        """The queue is paused, so that the tick starts nothing that would weigh on the next."""
        with Site(root) as site:
            before = site.query_one("SELECT count(*) FROM jobs")
            took = tick(root, "--now", next(moments).isoformat()).seconds * 1000
            if not before or tuple(site.query_one("SELECT count(*) FROM jobs") or ()) != (before[0] + 1,):
                raise Failed("The tick did not fire exactly one schedule.")
        return took

    ways, now = {}, datetime.now(UTC)
    for name, like in (("many", many), ("one", None)):
        root = bench.site("sandbox = true", like=like)
        with Site(root, now) as site:
            site.schedule("often", "small", {"n": 1}, every="1m", catch_up="all")
        tick(root, "--now", now.isoformat(), "pause", "default")
        ways[name] = partial(one_due, root, (now + timedelta(minutes=n) for n in range(1, 600)))
    took = in_turns(bench.runs * 3, ways)
    yield versus(
        f"Tick with 1 of {count:,} schedules due",
        "ms",
        took["many"],
        "with only that one",
        took["one"],
        "≤ 1.5",
    )
