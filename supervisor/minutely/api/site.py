"""A site and its transactions, as a program uses them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from minutely.api.handles import Handle, wake
from minutely.api.stalls import catch_wake
from minutely.errors import UsageError
from minutely.problems import Problem
from minutely.queue import enqueueing, outer
from minutely.queue.enqueueing import Args, Options
from minutely.site.context import Context, calling_job
from minutely.site.declarations import App, Section
from minutely.site.frameworks import FRAMEWORKS
from minutely.store import jobs, problems
from minutely.store.db.connection import Params, Row
from minutely.store.db.database import OpenTransaction
from minutely.system.files import private_folder

if TYPE_CHECKING:
    from minutely.firing.run_time import Keys, Schedule
    from minutely.mail.message import Attachment
    from minutely.mail.outbox import MailRecord
    from minutely.schedule.calendars import Calendar
    from minutely.schedule.periods import Firing
    from minutely.store.reading import Result

T = TypeVar("T")
Addresses = str | Sequence[str] | None

SANDBOXES: "list[Site]" = []
"""The sites of the open Sandboxes. The last catches what this process enqueues or mails on any other site."""


def sandboxes() -> "list[Site]":
    """SANDBOXES, once the frameworks have had the chance to open one."""
    for framework in () if SANDBOXES else FRAMEWORKS:
        framework.guard_tests()
    return SANDBOXES


class Access:
    """What a site and a transaction both offer. SQL takes its parameters as `?`."""

    def _do(self, act: Callable[["Site"], T]) -> T:
        raise NotImplementedError

    def _send(self, act: Callable[["Site"], T]) -> T:
        """`_do` for what an open Sandbox catches."""
        return self._do(lambda site: act(site._destination()))

    def _notify(
        self, destination: "Site", name: str, options: Options, is_named: bool = True
    ) -> Callable[[], object]:
        """What to call after an enqueue. In a Sandbox, only a test that names its site starts processes."""
        if not options.get("wake"):
            return destination.ring
        if SANDBOXES and (calling_job() or not (is_named and self._do(lambda site: site is destination))):
            return catch_wake(destination, name)
        return destination.wake

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        """All rows of a query. Each is indexed by position or by column name."""
        return self._do(lambda site: site.db.query(sql, params))

    def query_one(self, sql: str, params: Params = ()) -> Row | None:
        """The first row of a query, or None."""
        return self._do(lambda site: site.db.query_one(sql, params))

    def stream(self, sql: str, params: Params = ()) -> Iterator[Row]:
        """The rows of a query, in bounded memory."""
        return self._do(lambda site: site.db.stream(sql, params))

    def enqueue(
        self, name: str, args: Args | None = None, *, key: str | None = None, **options: Unpack[Options]
    ) -> int:
        """Add a job, and return its id. `args` are its function's keyword arguments, as JSON values.

        key: if a job of this name and key is waiting, it takes these args and the earlier time, and its id is
            returned. If one is running, the new job starts after it.
        once: with a key, change nothing while a job with that key waits, runs or is kept as done.
        delay: run it after this long, such as "2h".
        at: run it at this time. One without an offset is in the site's zone.
        after: handles or ids of jobs that must be done first.
        even_if_failed: with `after`, run it once they have ended, however they did.
        expires: cancel it if it has not started this long after it was due.
        queue, priority, concurrency_key: in place of what the job declares.
        wake: start a supervisor if none is running, rather than wait for the next tick.
        """
        return self._send(
            lambda site: enqueueing.enqueue(site, name, args, key, options, self._notify(site, name, options))
        )

    def enqueue_many(self, name: str, each: Iterable[Args | None], **options: Unpack[Options]) -> list[int]:
        """Add one job for each set of args, all of them or none. It takes `enqueue`'s options, but no key."""
        return self._send(
            lambda site: enqueueing.enqueue_many(site, name, each, options, self._notify(site, name, options))
        )

    def send_mail(
        self,
        subject: str,
        text: str,
        *,
        html: str | None = None,
        attachments: "Iterable[Attachment]" = (),
        to: Addresses = None,
        cc: Addresses = None,
        bcc: Addresses = None,
        mailing_list: str | None = None,
        or_default: bool = False,
    ) -> int:
        """Put a mail in the outbox, and return its id.

        html: a second body, for readers who can show it.
        attachments: the files to send with it.
        to, cc, bcc: an address, or a list of them. With none of these, it goes to those of [mail].
        mailing_list: also send it to those of [mail.lists.NAME], which must exist.
        or_default: if there is no such list, send it to those of [mail] instead.
        """
        from minutely.mail import outbox

        named = outbox.named_recipients(to, cc, bcc, mailing_list)
        mail = (subject, text, html, attachments, named, mailing_list, or_default)
        return self._send(lambda site: outbox.queue(site, *mail))

    def schedule(self, name: str, job: str, args: Args | None = None, **keys: "Unpack[Keys]") -> None:
        """Have `job` enqueued with `args` on a schedule, in place of any of that `name`.

        cron, every, at: when it is due. Give exactly one.
        timezone, calendar, catch_up, delay, jitter, from_, until, overlap: as in [triggers.NAME].
        """
        from minutely.firing import run_time

        self._send(lambda site: run_time.put(site, name, job, args, keys))

    def unschedule(self, name: str) -> bool:
        """Remove a schedule. Jobs that it has made stay. False if there was none."""
        from minutely.firing import run_time

        return self._send(lambda site: run_time.remove(site, name))

    def schedules(self, prefix: str = "") -> "list[Schedule]":
        """The schedules made at run time whose names start with `prefix`, by name."""
        from minutely.firing import run_time

        return self._send(
            lambda site: outer.joining(
                site, outer.transactions(site), lambda _: run_time.listed(site, prefix)
            )
        )

    def problems(self, prefix: str = "") -> dict[str, str]:
        """The text of each reported problem whose key starts with `prefix`."""
        standing = self._do(lambda site: problems.standing(site.db, prefix))
        return {key: str(problem) for key, problem in standing.items()}


class Site(Context, Access):
    """The site in the folder `path`. It is cheap to keep for a program's life.

    Threads and asyncio tasks may share it, and it can be used after a fork. With `now` its clock stands
    still at that time, and unless it is a sandbox it changes nothing.
    """

    def _do(self, act: Callable[["Site"], T]) -> T:
        return act(self)

    def _send(self, act: Callable[["Site"], T]) -> T:
        return act(self._destination())

    def _destination(self) -> "Site":
        if sandboxes() and all(self.state != sandbox.state for sandbox in SANDBOXES):
            return SANDBOXES[-1]
        return self

    @property
    def reports(self) -> Path:
        """The folder for files that jobs make."""
        return private_folder(self.root / "reports")

    @property
    def is_ticking(self) -> bool:
        """Whether it has ticked lately, here or on another host with the same database."""
        from minutely.site.cluster import cluster
        from minutely.state import ticks

        history = ticks.history(self.state)
        if history.last and not history.has_stopped(self.time()):
            return True
        return self.shared and any(host["state"] == "ticking" for host in cluster(self).describe())

    async def aenqueue(
        self, name: str, args: Args | None = None, *, key: str | None = None, **options: Unpack[Options]
    ) -> int:
        """`enqueue` for async code. It waits for the database without holding up the event loop."""
        import asyncio

        call = partial(self.enqueue, name, args, key=key, **options)
        return call() if self.in_transaction else await asyncio.to_thread(call)

    @contextmanager
    def transaction(self) -> Iterator["Transaction"]:
        """Open a write transaction, which commits as the block ends and rolls back if that raises.

        It belongs to the calling thread or task, whose other calls on this Site join it. Inside another
        of the caller's, it is a savepoint.
        """
        opened = self.db.transaction()
        destination = self._destination()  # What a Sandbox catches is rolled back with the rest.
        with nullcontext() if destination is self else destination.db.transaction(), opened:
            yield Transaction(self, opened)

    def settings(self, app: App[Section]) -> Section:
        """The app's section of tick.toml."""
        if app.name not in self.plan.apps:
            raise UsageError(
                f"The site {self.root} does not have the app {app.name}: see `apps` in tick.toml."
            )
        return self.plan.section(app.name, app.settings)

    def read_only(self, sql: str) -> "AbstractContextManager[Result]":
        """Run a query that can change nothing. It gives `columns` and `rows`, which are read as needed."""
        from minutely.store.reading import read_only

        return read_only(self.db, sql, self.config.timezone)

    def calendar(self, name: str) -> "Calendar":
        """The calendar of [calendars.NAME]."""
        from minutely.schedule import build

        return self.plan.derive(("calendar", name), lambda: build.calendar(self.config, name))

    def preview(self, name: str, after: datetime | None = None, count: int = 5) -> "list[Firing]":
        """A trigger's next `count` firings, from now or from `after`. It changes nothing."""
        from minutely import firing

        return firing.preview(self, name, after, count)

    def mail(self, id: int) -> "MailRecord | None":
        """How a mail in the outbox stands, or None if there is no such mail."""
        from minutely.mail import outbox

        return outbox.lookup(self._destination(), id)

    def job(self, id: int | str) -> Handle[Any] | None:
        """The handle of a job, or None if there is no such job. `id` may be text, as from a URL."""
        site = self._destination()
        if isinstance(id, str):
            id = int(id) if id.isdecimal() and len(id) < 20 else 0
        return Handle(site, id) if 0 < id < 2**63 and jobs.standing(site.db, [id]) else None

    def tick(self) -> None:
        """Make one whole tick, as cron does, and return at once. Workers and services go on without us.

        Alerts are printed on standard error. If the tick could not do its work, it raises a MinutelyError.
        """
        from minutely.api import ticks

        ticks.tick(self)

    def wake(self) -> None:
        """Have a supervisor look at the queue now, starting one if need be."""
        wake(self)


class Transaction(Access):
    """All that is done through it, from any thread or task, commits together or not at all.

    Keep it short, since other writers wait.
    """

    def __init__(self, site: Site, opened: OpenTransaction) -> None:
        self.site = site
        self._opened = opened

    def _do(self, act: Callable[[Site], T]) -> T:
        return self._opened.join(partial(act, self.site))

    def execute(self, sql: str, params: Params = ()) -> int:
        """Run a statement, and return how many rows it changed."""
        return self._do(lambda site: site.db.execute(sql, params))

    def execute_many(self, sql: str, rows: Iterable[Params]) -> int:
        """Run a statement once for each row of parameters, and return how many rows that changed."""
        return self._do(lambda site: site.db.execute_many(sql, rows))

    def insert(self, sql: str, params: Params = ()) -> int:
        """Run an INSERT, and return the `id` of the row that it made, or 0 if it made none."""
        return self._do(lambda site: site.db.insert(sql, params))

    def checkpoint(self, value: Any) -> None:
        """Store the running job's checkpoint together with this transaction's writes."""
        job: Any = calling_job()
        if not job or job.site.state != self.site.state:
            raise UsageError("A checkpoint works only inside a running job, in a transaction on its site.")
        self._do(lambda _: job.checkpoint(value))

    def lock(self, name: str) -> None:
        """Take turns with every other transaction that locks `name`, on any host."""
        self._do(lambda site: site.db.lock(name))

    def report_problem(self, key: str, text: str, cure: str = "") -> None:
        """Make the site unhealthy, and alert its user once, until the problem is cleared.

        `text` says what is wrong, and `cure` what to do about it. The same `key` replaces the problem.
        """
        self._do(lambda site: problems.report(site.db, Problem(key, text, cure), site.time()))

    def clear_problem(self, key: str) -> None:
        """End the problem that was reported under `key`, if there is one."""
        self._do(lambda site: problems.clear(site.db, key))
