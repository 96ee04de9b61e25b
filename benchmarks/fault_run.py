"""Let many small sites suffer faults side by side, and check that none is silent and no job endless.

The seed fixes the sites, their faults and their work. The instant that a fault lands on is up to the machine.
"""

import argparse
import compileall
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from math import inf
from pathlib import Path
from random import Random
from threading import Event

import throwaway
from fault_checks import LIMIT
from fault_ordeal import Blow, Ordeal
from fault_site import Kind, Site
from faults import FAULTS

import minutely

FAULTS_A_SITE = 4
MOST_SITES = 18
FULL_RUN = FAULTS_A_SITE * MOST_SITES
KINDS = [
    Kind(waits, postgres, warm)
    for postgres, warm in [(False, False), (True, True), (False, True), (True, False), (False, False)]
    for waits in (False, True)
]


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
    # Once we have our own mounts, the folder's path may lead to one of them, which cannot be removed.
    remove = partial(shutil.rmtree, folder.name, dir_fd=os.open(folder.parent, os.O_RDONLY))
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
            remove()
            raise SystemExit("Interrupted. The sites have been stopped and removed.") from None
    for ordeal, error in zip(ordeals, errors, strict=True):
        ordeal.found["sites that could not be taken through their faults"] += [repr(error)] * bool(error)
    print(f"seed {seed}, {len(ordeals)} sites, {time.monotonic() - began:.0f} s")
    if not report(list(ordeals)):
        print(f"FAILED. The sites are kept in {folder}")
        return False
    remove()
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
    parser.add_argument("--faults", type=int, default=FULL_RUN)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="only short faults, and a tick every 3 seconds")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the sites are stopped.
    return 0 if run(options.faults, options.seed, options.quick) else 1


if __name__ == "__main__":
    sys.exit(main())
