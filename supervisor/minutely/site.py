"""A site: one folder with its config, its jobs and its database."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minutely import plan as plans
from minutely import times
from minutely.config import Config
from minutely.declarations import App, Section
from minutely.environment import redact, site_variables
from minutely.errors import ConfigError, UsageError
from minutely.plan import JobSpec, Plan
from minutely.running import RunningJob
from minutely.settings import convert
from minutely.store import opening
from minutely.store.database import Database
from minutely.system import bell
from minutely.system.files import private_folder, read_file, remove_file, replace_file
from minutely.transaction import Access, Transaction

if TYPE_CHECKING:
    from minutely.mail.outbox import MailRecord
    from minutely.schedule.calendars import Calendar
    from minutely.schedule.periods import Firing

RECHECK_SECONDS = 1


class Site(Access):
    """Cheap to keep for a program's life. It may be shared by threads, and used after a fork.

    With `now` its clock stands still at that time, and unless it is a sandbox it changes nothing.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = ".",
        now: datetime | str | None = None,
        *,
        plan: Plan | None = None,
    ) -> None:
        self.root = Path(os.path.abspath(os.path.expanduser(path)))
        if not (self.root / "tick.toml").is_file():
            above = next((each for each in self.root.parents if os.path.isfile(each / "tick.toml")), None)
            cure = (
                f"Did you mean {above}?"
                if above
                else "Make one with `tick init`, or name yours with --site DIR."
            )
            raise ConfigError(f"{self.root} is not a site: it has no tick.toml. {cure}")
        self.state = private_folder((self.root / "state").resolve())
        self.workers_bell = str(self.state / "workers.bell")
        self.supervisor_bell = str(self.state / "supervisor.bell")
        if plan or not plans.surveying:
            self.plan = plan or plans.load(self.root, self.state)
        self.has_workers = False
        """Whether one heard the last ring."""
        self._pinned = plan is not None
        self._checked_at = time.monotonic()
        self._derived: dict[object, Any] = {}
        self._db: Database | None = None
        self.frozen_at: float | None = None if now is None else times.instant(now, self.zone).timestamp()

    @cached_property
    def plan(self) -> Plan:
        """Missing only from a Site that a job module makes while it is being surveyed."""
        raise UsageError("A job module may make a Site as it is imported, but can use it only inside a job.")

    @property
    def site(self) -> "Site":
        return self

    @property
    def config(self) -> Config:
        return self.plan.config

    @property
    def zone(self) -> tzinfo:
        return times.find_zone(self.config.timezone)

    @property
    def reports(self) -> Path:
        return private_folder(self.root / "reports")

    @property
    def env(self) -> Mapping[str, str]:
        """.env, with the few variables that are taken from the environment."""
        if "env" not in self._derived:
            self._derived["env"] = site_variables(self.root, self.config.pass_env)
        variables: Mapping[str, str] = self._derived["env"]
        return variables

    @cached_property
    def host(self) -> str:
        """The host's name and a mark of this state folder, which together own slots and claims."""
        from minutely.system.identity import here

        return f"{here().host}/{self.plan.mark}"

    @property
    def shared(self) -> bool:
        """Whether other hosts, with disks of their own, may use the same database."""
        return opening.is_url(self.location)

    @property
    def location(self) -> str:
        """The database's path or URL. It may hold a password."""
        in_env = "TICK_DATABASE" in self.plan.env_names or "TICK_DATABASE" in os.environ
        return (in_env and self.env.get("TICK_DATABASE")) or self.config.database

    @property
    def db(self) -> Database:
        job = RunningJob.active
        if job and job.site is not self and job.site.state == self.state:
            return job.site.db  # A second connection would wait for ever on the job's own transaction.
        if self._db is None:
            location, apps = self.location, self.plan.apps
            if self.shared:
                self._db = opening.up_to_date(opening.postgres(location, self.host, self.config.lease), apps)
            else:
                self._db = opening.open_database(location, self.root, self.plan.local, apps)
            self._db.refusal = self.refusal
        return self._db

    @property
    def refusal(self) -> str | None:
        """Why nothing may be changed, if so."""
        if self.frozen_at is None or self.config.sandbox:
            return None
        return "--now changes state only on a site with `sandbox = true`. To look ahead, use --dry-run."

    def require_writable(self) -> None:
        """For a change that does not go through the database, which refuses by itself."""
        if self.refusal:
            raise UsageError(self.refusal)

    def time(self) -> float:
        return time.time() if self.frozen_at is None else self.frozen_at

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.time(), self.zone)

    def follow_clock(self) -> None:
        """In a sandbox, the background processes keep the time that the last tick was given."""
        try:
            self.frozen_at = float(read_file(self.state / "clock")) if self.config.sandbox else None
        except (OSError, ValueError):
            self.frozen_at = None

    def share_clock(self) -> None:
        if self.frozen_at is None:
            remove_file(self.state / "clock")
        else:
            replace_file(self.state / "clock", repr(self.frozen_at).encode())

    @property
    def stopped(self) -> bool:
        """Whether `tick stop` holds the site on this host."""
        return os.path.exists(f"{self.state}/stopped")

    def refresh(self, distrust: bool = False, in_turn: bool = True) -> bool:
        """Take up any change of config or job code. True if there was one."""
        self._checked_at = time.monotonic()
        earlier = self.plan
        if self._pinned or (not distrust and plans.is_fresh(earlier, self.root)):
            return False
        self.plan = plans.load(self.root, self.state, earlier if distrust else None, in_turn)
        self._derived.clear()
        if self._db and not self._db.in_transaction:
            self.close()
        return self.plan.stamp != earlier.stamp

    def spec(self, name: str) -> JobSpec:
        stale = name not in self.plan.jobs or time.monotonic() - self._checked_at > RECHECK_SECONDS
        if stale and not (self._db and self._db.in_transaction):
            self.refresh()
        return self.plan.spec(name)

    def settings(self, app: App[Section]) -> Section:
        """The app's section of tick.toml."""
        if app.name not in self.plan.apps:
            raise UsageError(
                f"The site {self.root} does not have the app {app.name}: see `apps` in tick.toml."
            )
        if app not in self._derived:
            self._derived[app] = convert(self.plan.values.get(app.name, {}), app.settings, app.name)
        section: Section = self._derived[app]
        return section

    def calendar(self, name: str) -> "Calendar":
        from minutely.schedule import build

        if ("calendar", name) not in self._derived:
            self._derived["calendar", name] = build.calendar(self.config, name)
        calendar: Calendar = self._derived["calendar", name]
        return calendar

    def preview(self, name: str, after: datetime | None = None, count: int = 5) -> "list[Firing]":
        """A trigger's next firings. It changes nothing."""
        from minutely import firing

        return firing.preview(self, name, after, count)

    def mail(self, id: int) -> "MailRecord | None":
        from minutely.mail import outbox

        return outbox.lookup(self, id)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        tx = Transaction(self)
        try:
            with self.db.transaction():
                yield tx
        finally:
            tx.end()

    def ring(self) -> bool:
        """Tell running processes, on any host, to look at the queue. True if our own supervisor heard."""
        self._announce()
        return self.ring_here()

    def _announce(self) -> None:
        if self._db or RunningJob.active:
            self.db.announce()

    def ring_here(self) -> bool:
        self.has_workers = bell.ring(self.workers_bell)
        return bell.ring(self.supervisor_bell)

    def wake(self) -> None:
        """Have a supervisor look at the queue now, starting one if need be."""
        from minutely.processes.summoning import summon

        self._announce()
        summon(self)

    def redact(self, text: str) -> str:
        return redact(text, {**self.env, "database": self.config.database})

    def close(self) -> None:
        """Let go of the database. It is opened again if the site is used again."""
        db, self._db = self._db, None
        if db:
            db.close()

    def __enter__(self) -> "Site":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
