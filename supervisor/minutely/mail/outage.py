"""When waiting mail is tried again, and what the user is told meanwhile.

A server that fails one mail would fail the next, so all mail waits together and one probes for the rest.
The least tried goes first, so a mail that alone upsets the server cannot hold up the others.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from minutely.mail.outcome import Outcome
from minutely.store import mails
from minutely.times import DAY, HOUR, MINUTE

if TYPE_CHECKING:
    from minutely.site import Site
    from minutely.transaction import Transaction

FIRST_WAIT = 30
LONGEST_WAIT = 10 * MINUTE
LONGEST_WAIT_ASKED = DAY
LATE = HOUR
STAGGER = 0.001  # seconds per try: enough to order jobs that are due together

PROBLEMS = "mail:"
BLOCKED = "mail:blocked"
OVERDUE = "mail:late"
NO_RECIPIENT = "mail:recipients:"


def backoff(failures: int) -> float:
    return float(min(FIRST_WAIT << min(failures - 1, 10), LONGEST_WAIT))


def begin_or_extend(tx: Transaction, outcome: Outcome) -> float:
    """Make all mail wait after a failure of the server. Gives the time of the next try."""
    db, now = tx.db, tx.site.time()
    before = mails.outage(db)
    failures = before["failures"] + 1 if before else 1
    if outcome.retry_at is not None and outcome.retry_at > now:
        retry_at = min(outcome.retry_at, now + LONGEST_WAIT_ASKED)
    else:
        retry_at = now + backoff(failures)
    mails.set_outage(db, failures, retry_at, outcome.words)
    mails.reschedule(db, retry_at, STAGGER)
    if outcome.kind == "blocked":
        # A server's words may vary from try to try. The problem is new only when its cure is.
        if not tx.problems(BLOCKED).get(BLOCKED, "").endswith(outcome.cure):
            tx.report_problem(BLOCKED, f"Mail is stuck, and kept until this is cured. {outcome.words}")
    elif before is None:
        tx.clear_problem(BLOCKED)  # the settings have changed since, and this is another matter
    return retry_at


def tell_if_late(tx: Transaction, reason: str) -> None:
    told = tx.problems(PROBLEMS)
    if BLOCKED not in told and OVERDUE not in told and _any_late(tx):
        text = f"Mail has waited for over an hour. {reason} It is kept and tried again; see `tick mail list`."
        tx.report_problem(OVERDUE, text)


def end(tx: Transaction, settled: int | None) -> None:
    """The server has answered, so it works. The mail `settled` waits no more, though its job still runs."""
    mails.end_outage(tx.db)
    told = tx.problems(PROBLEMS)
    if BLOCKED in told:
        tx.clear_problem(BLOCKED)
    if OVERDUE in told and not _any_late(tx, but=settled):
        tx.clear_problem(OVERDUE)


def try_again(tx: Transaction) -> None:
    """Stop waiting. Problems stay until a try shows them cured."""
    mails.end_outage(tx.db)
    mails.reschedule(tx.db, tx.site.time() - MINUTE, STAGGER)
    forget_if_idle(tx.site)


def forget_if_idle(site: Site) -> None:
    """Once the mail that they are about has been cancelled, no try will clear its problems."""
    if site.problems(PROBLEMS):
        with site.transaction() as tx:
            if not mails.any_waiting(tx.db, float("inf")):
                for key in tx.problems(PROBLEMS):
                    tx.clear_problem(key)


def _any_late(tx: Transaction, but: int | None = None) -> bool:
    return mails.any_waiting(tx.db, tx.site.time() - LATE, but)
