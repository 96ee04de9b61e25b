"""When waiting mail is tried again, and what the user is told meanwhile.

A server that fails one mail would fail the next, so the whole queue backs off and one mail probes for the
rest. The one that failed goes to the back, so a mail that alone upsets the server cannot hold up the others.
"""

from minutely.mail.delivery import Delivery
from minutely.problems import Problem
from minutely.queue import turns
from minutely.site.context import Context
from minutely.store import holds, jobs, mails, problems
from minutely.times import DAY, HOUR, MINUTE

JOB = "minutely.mail"
QUEUE = turns.MAIL

FIRST_WAIT = 30
LONGEST_WAIT = 10 * MINUTE
LONGEST_WAIT_ASKED = DAY
LATE = HOUR

PROBLEMS = "mail:"
BLOCKED = "mail:blocked"
OVERDUE = "mail:late"
NO_RECIPIENT = "mail:recipients:"


def backoff(failures: int) -> float:
    """How long one mail waits for recipients whom the server has put off."""
    return float(min(FIRST_WAIT << min(failures - 1, 10), LONGEST_WAIT))


def stuck(key: str, detail: str, cure: str = "") -> Problem:
    return Problem(key, f"Mail is stuck, and kept until this is cured. {detail}".rstrip(), cure)


def current(site: Context) -> holds.Hold | None:
    """The hold under which all mail waits, if the server is failing."""
    return holds.find(site.db, "backoff", QUEUE)


def begin_or_extend(site: Context, delivery: Delivery) -> float:
    """Make all mail wait after a failure of the server. Gives the time of the next try."""
    db, now, before = site.db, site.time(), current(site)
    if delivery.retry_at is not None and delivery.retry_at > now:
        retry_at = min(delivery.retry_at, now + LONGEST_WAIT_ASKED)
    else:  # Each wait is as long as all before it together.
        retry_at = now + min(FIRST_WAIT + max(0, now - before.since if before else 0), LONGEST_WAIT)
    holds.hold(db, "backoff", QUEUE, now, retry_at, delivery.words)
    if delivery.kind == "blocked":
        # A server's words may vary from try to try. The problem is new only when its cure is.
        known = problems.standing(db).get(BLOCKED)
        if not known or known.cure != delivery.cure:
            problems.report(db, stuck(BLOCKED, delivery._replace(cure="").words, delivery.cure), now)
    elif before is None:
        problems.clear(db, BLOCKED)  # The settings have changed since, and this is another matter.
    return retry_at


def report_if_late(site: Context, reason: str) -> None:
    if not {BLOCKED, OVERDUE} & problems.standing(site.db).keys() and _any_late(site):
        cause = f"Mail has waited for over an hour. {reason}"
        cure = "It is kept and tried again; see `tick mail list`."
        problems.report(site.db, Problem(OVERDUE, cause, cure), site.time())


def end(site: Context, settled: int | None) -> None:
    """The server has answered, so it works. The mail `settled` waits no more, though its job still runs."""
    holds.lift(site.db, "backoff", QUEUE)
    problems.clear(site.db, BLOCKED)
    if OVERDUE in problems.standing(site.db) and not _any_late(site, but=settled):
        problems.clear(site.db, OVERDUE)


def try_again(site: Context) -> None:
    """Stop waiting, since the cause may be cured. Problems stay until a try shows that it is."""
    with site.db.transaction() as db:
        holds.lift(db, "backoff", QUEUE)
        jobs.make_ready(db, jobs.Filter(name=JOB, queue=QUEUE), site.time())
        forget_if_idle(site)


def forget_if_idle(site: Context) -> None:
    """Clear the problems of mail if none waits. Once it has been cancelled, no try would."""
    if problems.standing(site.db, PROBLEMS):
        with site.db.transaction() as db:
            if not mails.any_waiting(db, float("inf")):
                for key in problems.standing(db, PROBLEMS):
                    problems.clear(db, key)


def _any_late(site: Context, but: int | None = None) -> bool:
    return mails.any_waiting(site.db, site.time() - LATE, but)
