"""What a program may do with a site's database, and inside one of its write transactions."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Unpack

from minutely import enqueueing
from minutely.enqueueing import Args, Options
from minutely.errors import UsageError
from minutely.mail.message import Attachment
from minutely.store import problems
from minutely.store.database import Database, Params, Row

if TYPE_CHECKING:
    from minutely.site import Site

Addresses = str | Sequence[str] | None


class Access:
    """What a site and a transaction both offer. SQL takes its parameters as `?`."""

    @property
    def site(self) -> "Site":
        raise NotImplementedError

    @property
    def db(self) -> Database:
        raise NotImplementedError

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        return self.db.query(sql, params)

    def query_one(self, sql: str, params: Params = ()) -> Row | None:
        return self.db.query_one(sql, params)

    def stream(self, sql: str, params: Params = ()) -> Iterator[Row]:
        """The rows of a query, in bounded memory."""
        return self.db.stream(sql, params)

    def enqueue(
        self, name: str, args: Args | None = None, *, key: str | None = None, **options: Unpack[Options]
    ) -> int:
        """The new job's id. While a job with the same `key` waits or runs, that job's id instead."""
        return enqueueing.enqueue(self.site, name, args, key, **options)

    def enqueue_many(self, name: str, each: Iterable[Args | None], **options: Unpack[Options]) -> list[int]:
        """One job for each set of args: all of them, or none."""
        return enqueueing.enqueue_many(self.site, name, each, **options)

    def send_mail(
        self,
        subject: str,
        text: str,
        *,
        html: str | None = None,
        attachments: Iterable[Attachment] = (),
        to: Addresses = None,
        cc: Addresses = None,
        bcc: Addresses = None,
        mailing_list: str | None = None,
    ) -> int:
        """Put a mail in the outbox, and return its id."""
        from minutely.mail import outbox

        files = tuple(attachments)
        with self.site.transaction() as tx:
            return outbox.queue(
                tx,
                subject,
                text,
                html=html,
                attachments=files,
                to=to,
                cc=cc,
                bcc=bcc,
                mailing_list=mailing_list,
            )

    def problems(self, prefix: str = "") -> dict[str, str]:
        """The reported problems whose key starts with `prefix`."""
        return problems.standing(self.db, prefix)


class Transaction(Access):
    """All that is done through it commits together, or not at all. Keep it short: other writers wait."""

    def __init__(self, site: "Site") -> None:
        self._site: Site | None = site

    @property
    def site(self) -> "Site":
        if self._site is None:
            raise UsageError("This transaction has ended. Use it only inside its `with` block.")
        return self._site

    @property
    def db(self) -> Database:
        return self.site.db

    def end(self) -> None:
        self._site = None

    def execute(self, sql: str, params: Params = ()) -> int:
        """How many rows the statement changed."""
        return self.db.execute(sql, params)

    def execute_many(self, sql: str, rows: Iterable[Params]) -> int:
        return self.db.execute_many(sql, rows)

    def insert(self, sql: str, params: Params = ()) -> int:
        """The `id` of the row that an INSERT made, or 0 if it made none."""
        return self.db.insert(sql, params)

    def lock(self, name: str) -> None:
        """Take turns with every other transaction that locks `name`, on any host."""
        self.db.lock(name)

    def report_problem(self, key: str, text: str) -> None:
        """Make the site unhealthy, and alert its user once, until the problem is cleared."""
        problems.report(self.db, key, text, self.site.time())

    def clear_problem(self, key: str) -> None:
        problems.clear(self.db, key)
