"""Judging one fault by what was seen from outside the engine. All times are on the monotonic clock."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import NamedTuple

from fault_jobs import ATTEMPTS

LIMIT = 120
"""Within so many seconds a fault must be ridden out or told."""
FREE_RERUNS = 3
"""Of one attempt, by docs/retries.md."""


class Line(NamedTuple):
    """Of cron's output."""

    at: float
    text: str


class Look(NamedTuple):
    """One `tick status`."""

    began: float
    ended: float
    healthy: bool
    text: str = ""


class Note(NamedTuple):
    """A line of the jobs' ledger."""

    word: str
    n: int
    attempt: int
    at: float


@dataclass
class Episode:
    """One fault, from the work that was enqueued for it until the site was well again."""

    fault: str
    of_the_host: bool
    how: str = ""
    due: dict[int, float] = field(default_factory=dict)
    """When each job was to start, by its number."""
    began: float = inf
    lifting: float = inf
    lifted: float = inf
    finished: float = inf
    """When SQL first showed no job of the episode as waiting or running."""
    failed: float = inf
    """When SQL first showed a job as failed for good."""
    dismissed: float = inf
    well: float = inf
    """When the site was healthy again, and had said so if it had told a problem."""
    notes: list[Note] = field(default_factory=list)
    said: list[Line] = field(default_factory=list)
    looks: list[Look] = field(default_factory=list)

    def times_of(self, *words: str) -> list[float]:
        return [line.at for line in self.said if line.at >= self.began and line.text.startswith(words)]

    @property
    def told(self) -> float:
        return min(self.times_of("Problem:", "Error:"), default=inf)

    def standing(self, at: float) -> list[str]:
        """The problems that cron's output has told since the fault began, and not cleared by then."""
        told: list[str] = []
        for line in self.said:
            word, _, text = line.text.partition(": ")
            if self.began <= line.at <= at and word == "Problem":
                told.append(text)
            elif line.at <= at and word == "Cleared":
                told = [problem for problem in told if not problem.startswith(text)]
        return told

    @property
    def ridden_out(self) -> bool:
        return self.finished <= self.began + LIMIT and self.failed == inf

    def account(self) -> str:
        """For whoever looks into a breach."""
        steps = ("began", "lifting", "lifted", "finished", "failed", "dismissed", "well")
        events = [(getattr(self, step), step) for step in steps]
        events += [(note.at, f"job {note.n}, attempt {note.attempt}: {note.word}") for note in self.notes]
        events += [(line.at, f"cron: {line.text}") for line in self.said]
        events += [(look.ended, f"status: {look.text.strip()}") for look in self.looks]
        since = min(self.due.values())
        lines = [f"{at - self.began:7.1f} {text}\n" for at, text in sorted(events) if since <= at < inf]
        return f"{self.fault} ({self.how}) at {self.began:.0f}\n{''.join(lines)}"

    def stuck_since(self, at: float) -> float:
        """Since when a job has been due and none has ended. Infinite if no job is due."""
        ends = {note.n: note.at for note in self.notes if note.word == "end" and note.at <= at}
        due = [due for n, due in self.due.items() if n not in ends and due <= at < self.finished]
        return max([min(due), *ends.values()]) if due else inf


def breaches(episode: Episode) -> dict[str, list[str]]:
    """Each check, with the cases that fail it."""
    silent = not episode.ridden_out and episode.told > episode.began + LIMIT
    return {
        "faults neither ridden out nor told in two minutes": ["cron's output had no alert"] * silent,
        'times that the site said "healthy" while stuck or failed': list(_false_comfort(episode)),
        "runs beyond what promise 8 allows": list(_excess_runs(episode)),
        "sites not well again two minutes after a fault": (
            ["work is left"] if episode.finished == inf else ["it was not cleared"] * (episode.well == inf)
        ),
    }


def _false_comfort(episode: Episode) -> Iterator[str]:
    """A site has two minutes to notice. Once it has, it may not take that back while nothing has changed."""
    alarms = [look.ended for look in episode.looks if not look.healthy] + episode.times_of("Problem:")
    for look in episode.looks:
        if not look.healthy:
            continue
        since, when = episode.stuck_since(look.ended), f"{look.began - episode.began:.0f} s after the fault"
        if look.began - since > LIMIT:
            yield f"{when}, with no job done for {look.began - since:.0f} s"
        elif look.ended < episode.lifting and any(since < at < look.began for at in alarms):
            yield f"{when}, though no job was done since it told a problem"
        elif episode.failed < look.began < episode.dismissed:
            yield f"{when}, with a failed job"
    first = min(episode.times_of("Problem:"), default=inf)
    for at in episode.times_of("Cleared:"):
        all_clear = not episode.standing(at + 1)  # One message may clear a problem and tell another.
        if all_clear and at < episode.lifting and episode.stuck_since(at + 1) < first < at:
            yield f"cron's output cleared it {at - episode.began:.0f} s after the fault, with no job done"


def _excess_runs(episode: Episode) -> Iterator[str]:
    for n in episode.due:
        starts = [note for note in episode.notes if note.word == "start" and note.n == n]
        free = [(last, next) for last, next in pairwise(starts) if next.attempt <= last.attempt]
        if len(starts) - len(free) > ATTEMPTS:
            yield f"job {n} had {len(starts) - len(free)} attempts of {ATTEMPTS}"
        elif any(
            not episode.of_the_host or last.at > episode.lifted or next.at < episode.began
            for last, next in free
        ):
            yield f"job {n} ran again at no attempt, and with no fault of the host"
        elif any(next.at < episode.lifting for _, next in free):
            yield f"job {n} ran again at no attempt while the fault lasted"
        elif len(free) > FREE_RERUNS:
            yield f"job {n} ran again {len(free)} times at no attempt"
