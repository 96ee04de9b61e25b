"""Processes that stay up: how soon they answer, what they cost while idle, and how soon they are replaced."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random
from statistics import median

import postgres_server
import psutil
from harness import (
    PEERS,
    TICK,
    Bench,
    Failed,
    Row,
    at_most,
    background,
    in_turns,
    lines,
    produce,
    tick,
    versus,
    wait_until,
)

WARM = "[workers]\nmin = 1\n"
HUEY = [PEERS / "huey_consumer", "huey_app.huey", "--quiet"]
SERVICE = "echo $$ >> starts; exec sleep 600"
SUPERVISORD = f"[supervisord]\nnodaemon=true\nchildlogdir=.\n[program:one]\ncommand=sh -c '{SERVICE}'\n"


def _pids(site: Path) -> dict[str, int]:
    processes = json.loads(tick(site, "status", "--json", accept=(0, 1)).output)["processes"]
    return {process["kind"]: process["pid"] for process in processes}


def _pings(folder: Path, count: int, env: dict[str, str]) -> list[float]:
    """Milliseconds from enqueue to start. A first ping, which warms both ends, is left out."""
    (folder / "pings").unlink(missing_ok=True)
    produce(folder, "ping", count + 1, env)
    wait_until(lambda: len(lines(folder / "pings")) > count)
    return [float(line) * 1000 for line in lines(folder / "pings")[1:]]


def _warm_pair(bench: Bench, stack: ExitStack) -> tuple[Path, Path, int]:
    """A site and a huey folder, each with one worker waiting, and the pid of huey's."""
    site, huey = bench.site(WARM), bench.folder("work.py", "huey_app.py")
    stack.enter_context(background(site, TICK))
    wait_until(lambda: "worker" in _pids(site))
    return site, huey, stack.enter_context(background(huey, *HUEY))


def latency(bench: Bench) -> Iterator[Row]:
    work, env = "Enqueue to start, warm idle worker", {}
    with ExitStack() as stack:
        site, huey, _ = _warm_pair(bench, stack)
        folders = {"ours": site, "huey": huey}
        if postgres_server.programs():
            env["PGDSN"] = stack.enter_context(postgres_server.server())()
            folders["pgqueuer"] = postgres_server.pgqueuer_folder(bench, env["PGDSN"])
            stack.enter_context(background(folders["pgqueuer"], *postgres_server.PGQUEUER, env=env))
        ways = {name: partial(_pings, folder, 10, env) for name, folder in folders.items()}
        took = in_turns(bench.runs, ways, lambda rounds: median(ms for each in rounds for ms in each))
    if "pgqueuer" in took:
        yield versus(work, "ms", took["ours"], "pgqueuer", took["pgqueuer"], "≤ 0.5")
    else:
        yield Row(work, postgres_server.MISSING, "pgqueuer")
    yield versus(work, "ms", took["ours"], "huey", took["huey"])


def _cpu_ms(*pids: int) -> float:
    """To the nanosecond, where the usual counters go in steps of 10 ms."""
    files = [file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(file.read_bytes().split()[0]) for file in files) / 1e6


def _supervisord(bench: Bench, stack: ExitStack) -> tuple[Path, int]:
    folder = bench.folder()
    (folder / "supervisord.conf").write_text(SUPERVISORD, encoding="utf-8")
    return folder, stack.enter_context(background(folder, PEERS / "supervisord", "-c", "supervisord.conf"))


def resting(bench: Bench) -> Iterator[Row]:
    window = max(5, bench.size(60))
    with ExitStack() as stack:
        site, huey, huey_pid = _warm_pair(bench, stack)
        _, supervisord_pid = _supervisord(bench, stack)
        for folder in (site, huey):
            _pings(folder, 1, {})
        pids = _pids(site)
        time.sleep(window / 6)  # Both look ever less often while nothing happens.
        ours, theirs = _cpu_ms(*pids.values()), _cpu_ms(huey_pid)
        time.sleep(window)
        ours, theirs = _cpu_ms(*pids.values()) - ours, _cpu_ms(huey_pid) - theirs
        if _pids(site) != pids:
            raise Failed(f"The site's processes changed from {pids}: {tick(site, 'logs').output}")
        pids |= {"huey": huey_pid, "supervisord": supervisord_pid}
        mib = {name: psutil.Process(pid).memory_info().rss / 2**20 for name, pid in pids.items()}
    work = "Idle CPU a minute, supervisor and warm worker"
    yield versus(work, "ms", ours * 60 / window, "huey", theirs * 60 / window, "≤ 1")
    yield versus(
        "Resident memory, supervisor", "MiB", mib["supervisor"], "supervisord", mib["supervisord"], "< 1"
    )
    yield versus("Resident memory, idle worker", "MiB", mib["worker"], "huey", mib["huey"], "< 1")


def _replace(folder: Path, pause: float) -> float:
    """Milliseconds from killing the process that started last to the next start."""
    starts = folder / "starts"
    wait_until(lambda: lines(starts))
    victim = psutil.Process(int(lines(starts)[-1]))  # It remembers the start time, against a reused pid.
    starts.unlink()
    time.sleep(pause)
    killed = time.monotonic()
    victim.kill()
    return (wait_until(lambda: lines(starts), pause=0.001) - killed) * 1000


def recovery(bench: Bench) -> Iterator[Row]:
    # To both supervisors a death within a second is a failed start. The spread keeps clear of any rhythm.
    pause = partial(Random(1).uniform, 1.2, 2.2)
    site, queue = bench.site(f'[services.one]\ncommand = ["sh", "-c", "{SERVICE}"]\n'), bench.site()

    def rerun() -> float:
        (queue / "starts").unlink(missing_ok=True)
        tick(queue, "enqueue", "hang", "--wake")
        return _replace(queue, pause())

    with ExitStack() as stack:
        stack.enter_context(background(site, TICK))
        stack.callback(tick, queue, "stop")
        folder, _ = _supervisord(bench, stack)
        ways = {
            "ours": lambda: _replace(site, pause()),
            "theirs": lambda: _replace(folder, pause()),
            "job": rerun,
        }
        took = in_turns(bench.runs + 2, ways)
    yield versus("Replace a killed service", "ms", took["ours"], "supervisord", took["theirs"], "≤ 0.25")
    yield at_most("Rerun a killed worker's job", "ms", took["job"], 1000)
