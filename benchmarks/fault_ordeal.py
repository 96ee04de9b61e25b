"""Taking one site through its faults, and gathering the evidence."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import count
from math import inf
from random import Random
from typing import NamedTuple

import fault_checks
from fault_checks import LIMIT, Episode
from fault_jobs import NAMES
from fault_site import Site
from faults import FAULTS, Missed

LOOK_EVERY = 25
CRASH = re.compile(r'Traceback \(most recent call last\):\n  (?!File ".*/jobs/work.py")(.*)')
"""A traceback that does not begin in a job."""


class Blow(NamedTuple):
    fault: str
    long: bool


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
        for tries_left in reversed(range(5)):
            self._enqueue(episode, random, wake=blow.fault == "frozen workers" or random.random() < 0.7)
            try:
                began = time.monotonic()
                with fault.inject(site, random) as episode.how:
                    episode.began = began
                    self._hold(episode) if blow.long else site.pause(random.uniform(0.03, 0.25) * site.minute)
                    episode.lifting = time.monotonic()
                break
            except Missed:
                if not tries_left:
                    raise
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
        if not self.site.kind.waits:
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
