"""What it adds that several hosts share one database. On SQLite, SingleHost stands in and does nothing.

The leases that go with it are kept in runner/leases.py, and judged in supervision/takeover.py.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from minutely.errors import Unavailable
from minutely.problems import DATABASE, Problem
from minutely.site.context import Context
from minutely.state import ticks
from minutely.store import claims, hosts
from minutely.times import DAY, HOUR, format_duration, iso, readable

WRONG_CLOCK = 30
"""Each host fires triggers and starts jobs by its own clock."""

Summaries = Mapping[str, str]
"""The summaries of problems, by key."""


def cluster(site: Context) -> "SingleHost":
    return Cluster(site) if site.shared else SingleHost(site)


class SingleHost:
    def __init__(self, site: Context) -> None:
        self.site = site

    def is_ours(self, job: claims.ClaimedJob) -> bool:
        """Whether a claim was made from this state folder. A container's name may change as it restarts."""
        return str(job.host or self.site.host).endswith(f"/{self.site.plan.state_id}")

    def check_in(self, triggers_digest: str) -> None:
        """Record this host's tick, and the release that it has."""

    def note_stopped(self) -> None:
        """Let the others know whether `tick stop` holds this host."""

    def lock_slot(self, slot: str) -> None:
        """Wait for the slot's last commit, which a server may still be making after its sender has gone."""

    def newer_triggers(self, digest: str) -> str | None:
        """The host, if any, whose triggers differ from ours and changed after them."""

    def declaring(self, job: str) -> str | None:
        """Another active host that knows the job, if there is one."""

    def news(self, standing: Summaries, told_here: Summaries) -> tuple[list[str], list[str]]:
        """The keys of the problems that are new, and the summaries of those that have cleared."""
        cleared = [summary for key, summary in told_here.items() if key not in standing]
        return [key for key in standing if key not in told_here], cleared

    def describe(self) -> list[dict[str, Any]]:
        """Each host, but for those that came for one tick and have gone."""
        return []

    def problems(self) -> list[Problem]:
        return []

    def prune(self) -> None:
        """Forget hosts that have long been gone."""


class Cluster(SingleHost):
    def is_ours(self, job: claims.ClaimedJob) -> bool:
        return job.host in (None, "", self.site.host)

    def check_in(self, triggers_digest: str) -> None:
        site, history = self.site, ticks.history(self.site.state)
        if history.last is None or site.time() - history.last > DAY:
            # A new host, such as a fresh disk, takes the others' ticks for its own history.
            for at in hosts.last_ticks(site.db, history.last or -1, ticks.KEPT):
                ticks.note(site.state, at)
            history = ticks.history(site.state)
        silent_after = max(history.silent_after, site.config.lease)
        hosts.note_tick(site.db, site.host, site.time(), time.time(), silent_after, site.stopped)
        hosts.note_release(site.db, site.host, triggers_digest, site.plan.jobs)

    def note_stopped(self) -> None:
        with suppress(Unavailable):  # The next tick notes it too.
            hosts.note_stopped(self.site.db, self.site.host, self.site.stopped)

    def lock_slot(self, slot: str) -> None:
        self.site.db.lock(f"slot {self.site.host} {slot}")

    def newer_triggers(self, digest: str) -> str | None:
        site = self.site
        if not site.read_only_reason:
            hosts.note_release(site.db, site.host, digest, site.plan.jobs)
        latest = hosts.releases(site.db)[:1]
        return next((host.name for host in latest if host.digest != digest and host.name != site.host), None)

    def declaring(self, job: str) -> str | None:
        others = (host for host in hosts.releases(self.site.db) if host.name != self.site.host)
        return next((host.name for host in others if job in host.jobs.split()), None)

    def news(self, standing: Summaries, told_here: Summaries) -> tuple[list[str], list[str]]:
        """A problem may be one host's own, so the host that saw it last clears it, unless that is gone."""
        db, here = self.site.db, self.site.host
        # A key or a text may quote a bad setting, which an index or a text column could refuse.
        keys = {repr(key)[:500]: key for key in standing}
        back = [told_here[DATABASE]] if DATABASE in told_here else []  # That news could not be shared.
        if not (standing or hosts.told(db)):
            return [], back
        with db.transaction():
            db.lock("told")
            told = {each.key: each for each in hosts.told(db)}
            cleared = [key for key, each in told.items() if each.host == here or not each.returns]
            cleared = [key for key in cleared if key not in keys]
            texts = {stored: standing[key].replace("\0", "\ufffd") for stored, key in keys.items()}
            hosts.note_told(db, here, texts, cleared)
        new = [key for stored, key in keys.items() if stored not in told]
        return new, [*(told[key].text for key in cleared), *back]

    def describe(self) -> list[dict[str, Any]]:
        site, every = self.site, hosts.every(self.site.db)
        latest = [release.digest for release in hosts.releases(site.db)[:1]]
        last_tick = max((host.ticked_at or 0 for host in every), default=0)
        return [
            {
                "name": host.name,
                "this": host.name == site.host,
                "state": "stopped" if host.stopped else "ticking" if host.present else "silent",
                "last_tick": iso(host.ticked_at, site.zone),
                "lease_left": round(host.lease_left, 1) if leased else None,
                "running": host.running,
                "clock_ahead": host.clock_ahead and round(host.clock_ahead, 1),
                "outdated": bool(latest and host.digest not in ("", *latest)),
            }
            for host in every
            if (leased := host.lease_left > 0 and not host.doubted)
            or host.ticks > 1
            or host.running
            or host.ticked_at == last_tick
        ]

    def problems(self) -> list[Problem]:
        ticked = [host for host in hosts.every(self.site.db) if host.ticked_at is not None]
        found = [
            Problem(
                f"clock of {host.name}",
                f"The clock of the host {host.name} is {format_duration(abs(round(ahead)))} "
                f"{'ahead of' if ahead > 0 else 'behind'} the database's.",
                "Set them both right.",
            )
            for host in ticked
            if host.present and abs(ahead := host.clock_ahead or 0) > WRONG_CLOCK
        ]
        if ticked and not any(host.present for host in ticked):
            last = readable(max(host.ticked_at or 0 for host in ticked), self.site.zone)
            cause = f"Ticks have stopped on every host: the last was at {last}."
            found.append(Problem("ticks", cause, "Check their crontab lines with `tick doctor`."))
        return found

    def prune(self) -> None:
        hosts.prune(self.site.db, steady=7 * DAY, passing=4 * HOUR)


def in_words(host: dict[str, Any]) -> str:
    """One entry of `describe`."""
    parts = [host["state"]]
    if host["last_tick"]:
        parts.append(f"last tick {host['last_tick'][:19].replace('T', ' ')}")
    if host["running"]:
        lease = "its lease has lapsed" if host["lease_left"] is None else "under its lease"
        parts.append(f"{host['running']} running, {lease}")
    if host["outdated"]:
        parts.append("fires nothing: its triggers are older than another host's")
    return f"{host['name']}{' (this one)' if host['this'] else ''}: {'; '.join(parts)}"
