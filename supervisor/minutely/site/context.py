"""What every layer needs of a site: its paths, plan, clock and database; and whose job is calling."""

import os
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime, tzinfo
from functools import cached_property
from pathlib import Path
from threading import current_thread
from typing import Protocol, Self

from minutely import times
from minutely.config.environment import redact, site_variables
from minutely.config.sections import Config
from minutely.errors import ConfigError, MinutelyError, Unavailable, UsageError
from minutely.site import plan as plans
from minutely.site.plan import JobSpec, Plan
from minutely.state.files import CLOCK, HOST, STOPPED, SUPERVISOR_BELL, WORKERS_BELL
from minutely.store import claims, hosts, opening
from minutely.store.db.database import Database, in_transaction
from minutely.system import bell
from minutely.system.files import is_local, private_folder, read_file, remove_file, replace_file

RECHECK_SECONDS = 1
UNHEARD_SECONDS = 0.01
"""After a ring that nobody heard, a burst rings no more for so long. A process takes longer to get ready."""


class Closable(Protocol):
    def close(self) -> None: ...


class Claim:
    """A worker's hold on a job, for one attempt."""

    def __init__(
        self, site: "Context", id: int, name: str, attempt: int, claim: int, deadline: float
    ) -> None:
        self.site = site
        self.id = id
        self.name = name
        self.attempt = attempt
        self.claim = claim
        self.deadline = deadline
        """When the attempt times out, on the monotonic clock."""
        self.is_running = True


CALLING_JOB: ContextVar[Claim | None] = ContextVar("calling_job", default=None)
THREADS_JOB = "_minutely_job"
"""The attribute of a Thread that a job started. Threads do not inherit context variables."""


def calling_job() -> Claim | None:
    """The job whose code is calling. In a thread that has outlived it, it is no longer running."""
    return CALLING_JOB.get() or getattr(current_thread(), THREADS_JOB, None)


class Context:
    """The part of a Site that the layers below the public API use."""

    def __init__(
        self,
        path: str | os.PathLike[str] = ".",
        now: datetime | str | None = None,
        *,
        plan: Plan | None = None,
    ) -> None:
        self.root = _site_folder(path)
        self.state = private_folder((self.root / "state").resolve())
        self.workers_bell = str(self.state / WORKERS_BELL)
        self.supervisor_bell = str(self.state / SUPERVISOR_BELL)
        self.has_workers = False
        """Whether one heard the last ring."""
        self._unheard_until = 0.0
        self._plan, self._pinned = plan, plan is not None
        self.is_behind = self._settings_are_behind = False
        """Whether an edit has been noticed that no survey has read yet."""
        self._checked_at = time.monotonic()
        self._env: Mapping[str, str] | None = None
        self._db: Database | None = None
        self.kept: dict[type, Closable] = {}
        """What higher layers keep open, by its class. It is closed with the site."""
        self._scope = weakref.ref(self)
        self._forbidden: str | None = None
        if not (plan or plans.being_made):
            self._catch_up_cheaply()
        self.frozen_at: float | None = None if now is None else times.instant(now, self.zone).timestamp()

    @property
    def plan(self) -> Plan:
        """The current plan. After an edit, this waits for a survey."""
        if self.is_behind:
            self.refresh()
        return self._plan or self.known

    @property
    def known(self) -> Plan:
        """The plan as last made. It is all that an enqueue needs, so that none waits for a survey."""
        if self._plan is None:
            raise UsageError(
                "A job module may make a Site as it is imported, but can use it only inside a job."
            )
        return self._plan

    @property
    def config(self) -> Config:
        """The checked contents of tick.toml."""
        return (self.plan if self._settings_are_behind else self.known).config

    @property
    def zone(self) -> tzinfo:
        return times.find_zone(self.known.config.timezone)

    @property
    def env(self) -> Mapping[str, str]:
        """.env, with the few variables that are taken from the environment."""
        if self._env is None:
            self._env = site_variables(self.root, self.known.config.pass_env)
        return self._env

    @cached_property
    def host(self) -> str:
        """The host's name and the id of this state folder, which together own slots and claims."""
        from minutely.system.identity import steady_name

        return f"{steady_name(self.state / HOST)}/{self.known.state_id}"

    @property
    def shared(self) -> bool:
        """Whether other hosts, with disks of their own, may use the same database."""
        return opening.is_url(self.location)

    @property
    def location(self) -> str:
        """The database's path or URL. It may hold a password."""
        in_env = "TICK_DATABASE" in self.known.env_names or "TICK_DATABASE" in os.environ
        return (in_env and self.env.get("TICK_DATABASE")) or self.known.config.database

    @property
    def database_is_local(self) -> bool:
        """Whether the SQLite file is on a local disk. The plan knows that only of the one in tick.toml."""
        if self.location == self.known.config.database:
            return self.known.local
        return self.known.derive(("local", self.location), lambda: is_local(self.root / self.location))

    @property
    def db(self) -> Database:
        site = self._user()
        return site._db or site._open()

    def _user(self) -> "Context":
        """Whose database to use. In a job it is the job's, so that the app's Site joins its transactions."""
        job = calling_job()
        return (
            job.site
            if job and (job.site is self or (job.is_running and job.site.state == self.state))
            else self
        )

    def _open(self) -> Database:
        """Open the database. Threads may do this at once: theirs have one scope, so either will do."""
        if self.shared:
            server = opening.postgres(self.location, self.host, self.known.config.lease)
            db = Database(server, self._scope, self.read_only_reason, _require_claim)
        else:
            file = opening.sqlite(self.root / self.location, self.database_is_local)
            db = Database(file, self._scope, self.read_only_reason)
        self._db = opening.of_site(db, self.known.apps, self.state, self.location)
        return db

    @property
    def read_only_reason(self) -> str | None:
        """Why nothing may be changed, if so."""
        if self._forbidden or self.frozen_at is None or self.known.config.sandbox:
            return self._forbidden
        return "--now changes state only on a site with `sandbox = true`. To look ahead, use --dry-run."

    def forbid_writes(self, reason: str) -> None:
        self._forbidden = reason
        self.close()

    def require_writable(self) -> None:
        """For a change that does not go through the database, which refuses by itself."""
        if self.read_only_reason:
            raise UsageError(self.read_only_reason)

    def time(self) -> float:
        """The site's present, in Unix seconds."""
        return time.time() if self.frozen_at is None else self.frozen_at

    def now(self) -> datetime:
        """The site's present, in its own zone."""
        return datetime.fromtimestamp(self.time(), self.zone)

    def follow_clock(self) -> None:
        """In a sandbox, the background processes keep the time that the last tick was given."""
        try:
            self.frozen_at = float(read_file(self.state / CLOCK)) if self.config.sandbox else None
        except (OSError, ValueError):
            self.frozen_at = None

    def share_clock(self) -> None:
        """Store the time for `follow_clock`."""
        if self.frozen_at is None:
            remove_file(self.state / CLOCK)
        else:
            replace_file(self.state / CLOCK, repr(self.frozen_at).encode())

    @property
    def stopped(self) -> bool:
        """Whether `tick stop` holds the site on this host."""
        return os.path.exists(f"{self.state}/{STOPPED}")

    def refresh(self, distrust: bool = False) -> bool:
        """Take up any change of config or job code. True if there was one."""
        self._checked_at = time.monotonic()
        earlier = self.known
        if self._pinned or not (distrust or self.is_behind or not plans.is_fresh(earlier, self.root)):
            return False
        self.take_up(plans.load(self.root, self.state, earlier if distrust else None))
        return self.known.stamp != earlier.stamp

    def take_up(self, plan: Plan) -> None:
        """Go by this plan from now on. It may name another database."""
        self.is_behind = self._settings_are_behind = False
        earlier, self._plan, self._env = self._plan, plan, None
        if earlier and earlier is not plan and not self.in_transaction:
            self.close()

    def _catch_up_cheaply(self) -> None:
        """Take up the stored plan, and leave a survey until something needs it."""
        self._checked_at = time.monotonic()
        if self._pinned or (self._plan and plans.is_fresh(self._plan, self.root)):
            return
        stored = plans.read_own(self.state)
        if stored and plans.is_fresh(stored, self.root):
            self.take_up(stored)
        elif stored and plans.serves_meanwhile(stored, self.root):
            location = self._plan and self.location
            # An equal plan is kept, and with it the connections.
            self.take_up(self._plan if self._plan and self._plan == stored else stored)
            if location and location != self.location:
                self.close()
            self.is_behind, self._settings_are_behind = True, not plans.has_same_settings(stored, self.root)
        else:
            self.take_up(plans.load(self.root, self.state))

    def spec(self, name: str, exact: bool = False) -> JobSpec:
        """How a job is declared. Unless it must be `exact`, a job that is known waits for no survey."""
        if exact or name not in self.known.jobs:
            if self.is_behind or not self.in_transaction:
                self.refresh()
        elif time.monotonic() - self._checked_at > RECHECK_SECONDS and not self.in_transaction:
            self._catch_up_cheaply()
        return self.known.spec(name)

    @property
    def in_transaction(self) -> bool:
        """Whether the calling thread or task has a transaction open."""
        return in_transaction(self._user()._scope)

    def ring(self) -> None:
        """Tell running processes, on any host, to look at the queue."""
        if (self._db or self).shared:
            self.announce()
        if (now := time.monotonic()) >= self._unheard_until and not (self.ring_here() or self.has_workers):
            self._unheard_until = now + UNHEARD_SECONDS

    def announce(self) -> None:
        """Tell the other hosts to look at the queue."""
        if self.shared:
            with suppress(Unavailable):  # The other hosts also poll.
                hosts.announce(self.db)

    def ring_here(self) -> bool:
        """`ring` for this host alone. True if our own supervisor heard."""
        self.has_workers = bell.ring(self.workers_bell)
        return bell.ring(self.supervisor_bell)

    def redact(self, text: str) -> str:
        """`text` without the site's secrets."""
        return redact(text, {**self.env, **self.plan.variables, "database": self.known.config.database})

    def close(self) -> None:
        """Let go of the database. It is opened again if the site is used again."""
        for each in list(self.kept.values()):
            each.close()
        db, self._db = self._db, None
        if db:
            db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _site_folder(path: str | os.PathLike[str]) -> Path:
    root = Path(os.path.abspath(os.path.expanduser(path)))
    if (root / "tick.toml").is_file():
        return root
    above = next((each for each in root.parents if os.path.isfile(each / "tick.toml")), None)
    cure = f"Did you mean {above}?" if above else "Make one with `tick init`, or name yours with --site DIR."
    raise ConfigError(f"{root} is not a site: it has no tick.toml.", cure)


def _require_claim(db: Database) -> None:
    """A job that another host has taken over may commit nothing here."""
    job = calling_job()
    if job and job.is_running and db.scope is job.site._scope and not claims.stands(db, job.id, job.claim):
        raise MinutelyError(f"Job {job.id} was taken over by another host, so it commits nothing here.")
