"""Let many small sites suffer faults side by side, and check that none is silent and no job endless.

The seed fixes the sites, their faults and their work. The instant that a fault lands on is up to the machine.
"""

import argparse
import compileall
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import count, cycle
from math import inf
from pathlib import Path
from random import Random
from threading import Event
from typing import NamedTuple

import fault_checks
import throwaway
from fault_checks import LIMIT, Episode
from fault_jobs import NAMES
from fault_site import Kind, Site
from faults import FAULTS, Missed

import minutely

FAULTS_A_SITE = 4
MOST_SITES = 18
LOOK_EVERY = 25
CRASH = re.compile(r'Traceback \(most recent call last\):\n  (?!File ".*/jobs/work.py")(.*)')
"""A traceback that does not begin in a job."""
KINDS = [
    Kind(waits, postgres, warm)
    for postgres, warm in [(False, False), (True, True), (False, True), (True, False), (False, False)]
    for waits in (False, True)
]


class Blow(NamedTuple):
    fault: str
    long: bool


def plan(faults: int, names: list[str], random: Random, long: bool) -> list[tuple[Kind, list[Blow]]]:
    """Deal the faults to sites, so that each comes about as often as any other, under each kind of tick."""
    kinds = [kind for kind in KINDS if not kind.postgres or "PostgreSQL restart" in names]
    size = min(MOST_SITES, max(-(-faults // FAULTS_A_SITE), min(faults, 4)))
    sites: list[tuple[Kind, list[Blow]]] = [(kinds[number % len(kinds)], []) for number in range(size)]
    dealt: Counter[object] = Counter()
    for _, (kind, blows) in zip(range(faults), cycle(sites[::-1])):
        is_long = long and len(blows) % FAULTS_A_SITE == 0
        possible = [name for name in names if kind.postgres or not FAULTS[name].needs_postgres]
        random.shuffle(possible)
        name = min(possible, key=lambda name: (dealt[name, is_long], dealt[name, is_long, kind.waits]))
        dealt.update([(name, is_long), (name, is_long, kind.waits)])
        blows.append(Blow(name, is_long))
    for _, blows in sites:
        random.shuffle(blows)
    return sites


class Ordeal:
    """One site's faults, in turn. Each meets a healthy site, so that an alert can only be its own."""

    def __init__(self, site: Site, seed: str) -> None:
        self.site, self.seed = site, seed
        self.episodes: list[Episode] = []
        self.found: dict[str, list[str]] = defaultdict(list)
        self._numbers = count()
        self._jobs: dict[int, str] = {}

    def run(self, blows: list[Blow]) -> None:
        site = self.site
        with site.running(first_tick=Random(self.seed).uniform(0, site.minute)):
            for number, blow in enumerate(blows):
                if self._suffer(blow, Random(f"{self.seed} {number}")).well == inf:
                    break
            else:
                self._check_work()
        logs = [path.read_text(errors="replace") for path in site.root.glob("kept/logs/supervisor.log*")]
        logs += [look.text for episode in self.episodes for look in episode.looks]
        logs += ["\n".join(line.text for line in site.said)]
        self.found["crashes of a command or supervisor"] += CRASH.findall("\n".join(logs))
        self.found["ticks that did not end"] += map(str, site.overlong_ticks)
        self.found["processes left after `tick stop`"] += map(str, site.left_behind)

    def _suffer(self, blow: Blow, random: Random) -> Episode:
        site, fault = self.site, FAULTS[blow.fault]
        episode = Episode(blow.fault, fault.of_the_host)
        while episode.began == inf:
            self._enqueue(episode, random, wake=blow.fault == "frozen workers" or random.random() < 0.7)
            try:
                began = time.monotonic()
                with fault.inject(site, random) as episode.how:
                    episode.began = began
                    self._hold(episode) if blow.long else site.pause(random.uniform(0.03, 0.25) * site.minute)
                    episode.lifting = time.monotonic()
            except Missed:
                continue
        episode.lifted = time.monotonic()
        self._recover(episode)
        episode.notes, episode.said = site.notes(), list(site.said)
        self.episodes.append(episode)
        with open(site.root / "faults.log", "a") as log:
            log.write(episode.account())
        for check, cases in fault_checks.breaches(episode).items():
            self.found[check] += [
                f"{blow.fault} ({episode.how}) at {episode.began:.0f}: {case}" for case in cases
            ]
        return episode

    def _enqueue(self, episode: Episode, random: Random, wake: bool) -> None:
        """Some jobs are ready at once, and more come due during the fault. With `wake`, one has started."""
        site, second, now = self.site, self.site.minute / 60, time.monotonic()
        jobs = []
        for place, name in enumerate(random.sample(NAMES, len(NAMES)) + random.sample(NAMES, 3)):
            n, delay = next(self._numbers), 0 if place < 3 else random.uniform(0, 12) * second
            jobs.append((name, {"n": n, "seconds": random.uniform(0, 2) * second, "account": "a"}, delay))
            episode.due[n], self._jobs[n] = now + delay, name
        site.insert(jobs)
        if wake:
            self._hurry()
            self._wait(lambda: any(note.at > now for note in site.notes()), now + LIMIT, every=0.1)
            site.pause(random.uniform(0, 2) * second)

    def _hurry(self) -> None:
        """Before a fault, and once its work is done, a tick by hand saves waiting for cron."""
        if not self.site.is_ticking:
            self.site.tick()

    def _hold(self, episode: Episode) -> None:
        """Until it is past the limit, or the jobs have all ended in spite of the fault."""
        site = self.site

        def all_ended() -> bool:
            return episode.due.keys() <= {note.n for note in site.notes() if note.word == "end"}

        until = max(episode.due.values()) + LIMIT + 3
        while time.monotonic() < until and not self._wait(
            all_ended, min(until, time.monotonic() + LOOK_EVERY)
        ):
            episode.looks.append(site.look())

    def _recover(self, episode: Episode) -> None:
        site = self.site
        unfinished = "SELECT 1 FROM jobs WHERE state = 'waiting' OR state = 'running'"
        if not self._wait(lambda: not site.sql(unfinished), episode.lifted + LIMIT):
            episode.looks.append(site.look())
            return
        episode.finished = time.monotonic()

        def gather() -> Episode:
            episode.said = list(site.said)
            return episode

        if failed := site.sql("SELECT id FROM jobs WHERE state = 'failed' AND dismissed = 0"):
            episode.failed = time.monotonic()
            episode.looks.append(site.look())
            self._wait(lambda: gather().told < inf, episode.began + LIMIT)
            episode.dismissed = time.monotonic()
            site.command("dismiss", *(str(id) for (id,) in failed))
        deadline = time.monotonic() + LIMIT

        def is_cleared() -> bool:
            told = gather().times_of("Problem:")
            return not told or max(episode.times_of("Cleared:"), default=0) > max(told)

        while time.monotonic() < deadline:
            episode.looks.append(site.look())
            if episode.looks[-1].healthy:
                if not is_cleared():
                    self._hurry()
                if self._wait(is_cleared, deadline):
                    episode.well = time.monotonic()
                return
            site.pause(site.minute / 6)

    def _wait(self, condition: Callable[[], bool], until: float, every: float = 0) -> bool:
        while not condition():
            if time.monotonic() > until:
                return False
            self.site.pause(every or max(0.2, self.site.minute / 60))
        return True

    def _check_work(self) -> None:
        site = self.site
        writes = Counter(n for (n,) in site.sql("SELECT n FROM writes"))
        ended = {note.n for note in site.notes() if note.word == "end"}
        done = {n for n, name in self._jobs.items() if n in (writes if name == "commits" else ended)}
        self.found["jobs lost or failed"] += [f"job {n}" for n in self._jobs if n not in done]
        self.found["final writes made twice"] += [f"job {n}" for n, times in writes.items() if times > 1]
        if not site.kind.postgres:
            self.found["faults found by integrity_check"] += [
                line for (line,) in site.sql("PRAGMA integrity_check") if line != "ok"
            ]


def possible_faults(is_root: bool) -> list[str]:
    has_postgres = find_spec("psycopg") is not None
    if has_postgres:
        import postgres_server

        has_postgres = postgres_server.programs() is not None
    names = []
    for name, fault in FAULTS.items():
        if fault.needs_root and not is_root:
            print(f"skipped: {name}, which needs root and the right to mount")
        elif fault.needs_postgres and not has_postgres:
            print(f"skipped: {name} and all sites on PostgreSQL, which need its server and psycopg")
        else:
            names.append(name)
    return names


def run(faults: int, seed: int, quick: bool = False) -> bool:
    """Print what happened. False if a promise was broken."""
    folder, began, ending = Path(tempfile.mkdtemp(prefix="faults-")).resolve(), time.monotonic(), Event()
    folder.chmod(0o755)
    compileall.compile_dir(Path(minutely.__file__).parent, quiet=2)  # The sites' users cannot write there.
    is_root = throwaway.enter(folder)
    ordeals = {}
    for number, (kind, blows) in enumerate(plan(faults, possible_faults(is_root), Random(seed), not quick)):
        user = throwaway.user(number) if is_root else None
        site = Site(folder / f"{number}-{kind}", kind, user, 3 if quick else 60, ending)
        ordeals[Ordeal(site, f"{seed} {number}")] = blows
    with ThreadPoolExecutor(len(ordeals)) as pool:
        try:
            results = []
            for ordeal, blows in ordeals.items():
                results.append(pool.submit(ordeal.run, blows))
                time.sleep(0 if quick else 1)  # Making a site is the costly part.
            errors = [result.exception() for result in results]
        except KeyboardInterrupt:
            ending.set()
            pool.shutdown()
            shutil.rmtree(folder)
            raise
    for ordeal, error in zip(ordeals, errors, strict=True):
        ordeal.found["sites that could not be taken through their faults"] += [repr(error)] * bool(error)
    print(f"seed {seed}, {len(ordeals)} sites, {time.monotonic() - began:.0f} s")
    if not report(list(ordeals)):
        print(f"FAILED. The sites are kept in {folder}")
        return False
    shutil.rmtree(folder)
    return True


def report(ordeals: list[Ordeal]) -> bool:
    episodes = [episode for ordeal in ordeals for episode in ordeal.episodes]
    waits = sum(len(ordeal.episodes) for ordeal in ordeals if ordeal.site.kind.waits)
    print(f"faults: {len(episodes)}, of which {waits} under `--wait --for`")
    for name in FAULTS:
        if each := [episode for episode in episodes if episode.fault == name]:
            ridden_out = sum(episode.ridden_out for episode in each)
            told = [one.told - one.began for one in each if not one.ridden_out and one.told < inf]
            slowest = f", the slowest after {max(told):.0f} s" if told else ""
            print(f"  {name}: {len(each)}; {ridden_out} ridden out, {len(told)} told{slowest}")
    starts = [note.n for one in episodes for note in one.notes if note.word == "start" and note.n in one.due]
    print(f"jobs: {sum(len(episode.due) for episode in episodes):,}, in {len(starts):,} runs")
    stuck = [
        look for one in episodes for look in one.looks if look.began - one.stuck_since(look.ended) > LIMIT
    ]
    looks = sum(len(episode.looks) for episode in episodes)
    print(f"looks at the status: {looks}, of which {len(stuck)} after two minutes of standing still")
    found = defaultdict(list)
    for ordeal in ordeals:
        for check, cases in ordeal.found.items():
            found[check] += [f"\n  {ordeal.site.root.name}: {case}" for case in cases]
    for check, cases in found.items():
        print(f"{check}: {len(cases)}", *cases[:10], sep="")
    return not any(found.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=FAULTS_A_SITE * MOST_SITES)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="only short faults, and a tick every 3 seconds")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the sites are stopped.
    return 0 if run(options.faults, options.seed, options.quick) else 1


if __name__ == "__main__":
    sys.exit(main())
