"""The work that people really queue: jobs that wait, keys, final transactions and rates."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import postgres_server
import psutil
import psycopg
from harness import PEERS, TICK, Bench, Row, at_most, background, in_turns, lines, produce, verdict, versus
from harness import wait_until as wait
from rows_queue import drain_huey, drain_site

from minutely import Site


def _naps(folder: Path, at_once: int, count: int) -> float:
    """Jobs a second once all workers are at work: from the end of the first quarter to that of the last job.

    The queue holds `at_once` more than are counted, so that its workers stay full.
    """
    ends = folder / "naps"
    wait(lambda: ends.exists() and len(lines(ends)) >= count + at_once, pause=0.25)
    times = sorted(map(float, lines(ends)))
    first = count // 4 // at_once * at_once
    return (count - first) / (times[count] - times[first])


def _mib(pid: int) -> float:
    """The PSS of a process and of all that it has started."""
    parent = psutil.Process(pid)
    return float(
        sum(each.memory_full_info().pss for each in (parent, *parent.children(recursive=True))) / 2**20
    )


def _ours(
    bench: Bench, job: str, ms: int, workers: int, each: int, count: int, url: str = ""
) -> tuple[float, float]:
    config = f"[workers]\nmax = {workers}\n[queues.default]\nper_worker = {each}\n"
    root = bench.site(config, database=url)
    with Site(root) as site:
        site.enqueue_many(job, [{"ms": ms}] * (count + workers * each))
    with background(root, TICK, "--wait", "--for", "5m") as pid:
        return _naps(root, workers * each, count), _mib(pid)


def _huey(bench: Bench, ms: int, threads: int, count: int, kind: str = "thread") -> tuple[float, float]:
    folder = bench.folder("work.py", "huey_app.py")
    produce(folder, f"nap{ms}", count + threads, {"SYNCHRONOUS": "NORMAL"})
    consumer = [
        PEERS / "huey_consumer",
        "huey_app.huey",
        f"--workers={threads}",
        f"--worker-type={kind}",
        "--quiet",
    ]
    with background(folder, *consumer) as pid:
        return _naps(folder, threads, count), _mib(pid)


def _pgqueuer(bench: Bench, url: str, count: int) -> tuple[float, float]:
    folder, env = postgres_server.pgqueuer_folder(bench, url), {"PGDSN": url, "AT_ONCE": "250"}
    produce(folder, "nap50", count + 500, env)
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("ANALYZE")
    worker = partial(background, folder, *postgres_server.PGQUEUER, env=env)
    with worker() as one, worker() as two:
        return _naps(folder, 500, count), _mib(one) + _mib(two)


def _middle(samples: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return sorted(samples)[len(samples) // 2]


def naps(bench: Bench) -> Iterator[Row]:
    count = max(100, bench.size(400))
    ways = {job: partial(_ours, bench, job, 200, 1, 50, count) for job in ("nap", "async_nap")}
    got = in_turns(bench.runs, ways | {"huey": partial(_huey, bench, 200, 50, count)}, _middle)
    for job, kind in (("nap", "Plain"), ("async_nap", "Async")):
        work, (rate, mib) = f"{kind} jobs of 200 ms, 50 at once in one worker", got[job]
        row = versus(work, "/s", rate, "huey, 50 threads", got["huey"][0])
        yield row._replace(target="≥ 95% of 250/s", result=verdict(rate >= 0.95 * 250))
        yield at_most("The same: memory, with the supervisor", "MiB", mib, 45)._replace(
            peer=f"huey: {got['huey'][1]:.0f} MiB"
        )


def crowd(bench: Bench) -> Iterator[Row]:
    count = max(1000, bench.size(12_000))
    ways = {job: partial(_ours, bench, job, 50, 2, 250, count) for job in ("nap", "async_nap")}
    got = in_turns(
        bench.runs, ways | {"huey": partial(_huey, bench, 50, 500, max(1000, count // 3))}, _middle
    )
    work, huey = "jobs of 50 ms, 500 at once in two workers", got["huey"][0]
    yield versus(f"Plain {work}", "/s", got["nap"][0], "huey, 500 threads", huey, "≥ 2")
    row = versus(f"Async {work}", "/s", got["async_nap"][0], "huey, 500 threads", huey)
    yield row._replace(target="≥ 80% of 10,000/s", result=verdict(got["async_nap"][0] >= 8000))


def crowd_on_postgres(bench: Bench) -> Iterator[Row]:
    count, work = (
        max(1000, bench.size(10_000)),
        "Async jobs of 50 ms on PostgreSQL, 500 at once in two workers",
    )
    if not postgres_server.programs():
        yield Row(work, postgres_server.MISSING)
        return
    with postgres_server.server() as new_database:
        ways = {
            "ours": lambda: _ours(bench, "async_nap", 50, 2, 250, count, new_database()),
            "theirs": lambda: _pgqueuer(bench, new_database(), count),
        }
        ours, theirs = (rate for rate, _ in in_turns(bench.runs, ways, _middle).values())
    met = ours >= min(2 * theirs, 9000)
    yield versus(work, "/s", ours, "pgqueuer", theirs)._replace(target="≥ 2, or 9,000/s", result=verdict(met))


def kinds(bench: Bench) -> Iterator[Row]:
    count, few = bench.size(10_000), max(8, bench.size(400))
    ways = {
        "keyed": lambda: drain_site(bench.site(), count, "keyed"),
        "final": lambda: drain_site(bench.site(), count, "final"),
        "huey": lambda: drain_huey(bench, count),
        "5 ms": lambda: _ours(bench, "nap", 5, 2, 1, few)[0],
        "huey, 5 ms": lambda: _huey(bench, 5, 2, few, "process")[0],
    }
    rates, peer = in_turns(bench.runs, ways), "huey, plain"
    work = f"Drain {count:,} small jobs, each with"
    yield versus(f"{work} its own concurrency key", "/s", rates["keyed"], peer, rates["huey"], "≥ 3")
    yield versus(f"{work} a final transaction", "/s", rates["final"], peer, rates["huey"], "≥ 1.5")
    yield versus("Jobs of 5 ms, 2 workers", "/s", rates["5 ms"], "huey", rates["huey, 5 ms"], "≥ 1")


def taken_key(bench: Bench) -> Iterator[Row]:
    count, rows = bench.size(30_000), bench.size(100_000)

    def beside(backlog: int) -> float:
        """One job keeps a third worker asleep, and its key taken."""
        root = bench.site("[workers]\nmax = 3\n")
        with Site(root) as site:
            site.enqueue_many("hang", [None] * (1 + backlog), concurrency_key="taken")
            with background(root, TICK, "--wait"):
                wait((root / "starts").exists)
                wait(lambda: site.query("SELECT count(*) FROM jobs WHERE lane = ''")[0][0] < 1000, pause=0.2)
                ids = site.enqueue_many("small", ({"n": n} for n in reversed(range(count))))
                began = time.monotonic()
                wait((root / "last").exists, pause=0.005)
                unfinished = "SELECT 1 FROM jobs WHERE id BETWEEN ? AND ? AND state <> 'done' LIMIT 1"
                took = wait(lambda: not site.query(unfinished, (ids[0], ids[-1])), pause=0.005) - began
        shutil.rmtree(root)
        return count / took

    rates = in_turns(bench.runs + 2, {"ours": partial(beside, rows), "none": partial(beside, 0)})
    work = f"Drain beside {rows:,} jobs under one taken key"
    yield versus(work, "/s", rates["ours"], "with none", rates["none"], "≥ 0.9")


def rates(bench: Bench) -> Iterator[Row]:
    if not postgres_server.programs():
        yield Row("A rate on two hosts", postgres_server.MISSING)
        return
    with postgres_server.server() as new_database:
        for rate, each in ((5, 1), (100, 10)):
            times = _starts(bench, new_database(), rate, each, rate * max(3, bench.size(6)))
            spans = [later - earlier for earlier, later in zip(times, times[rate:], strict=False)]
            most = max(sum(at <= other < at + 1 for other in times) for at in times)
            used = len(spans) / sum(spans)
            figure, met = f"at most {most} in a second; {used:.0%} used", most <= rate and used >= 0.95
            yield Row(f"A rate of {rate}/s on two hosts", figure, "", "", f"≤ {rate}; ≥ 95%", verdict(met))


def _starts(bench: Bench, url: str, rate: int, each: int, count: int) -> list[float]:
    config = f'[queues.default]\nrate = "{rate}/s"\nper_worker = {each}\n'
    hosts = [bench.site(config, database=url) for _ in range(2)]
    with Site(hosts[0]) as site, ExitStack() as running:
        site.enqueue_many("nap", [{"ms": 0}] * count)
        for root in hosts:
            running.enter_context(background(root, TICK, "--wait"))
        wait(lambda: sum(len(lines(root / "naps")) for root in hosts) >= count, pause=0.25)
    return sorted(float(line) for root in hosts for line in lines(root / "naps"))
