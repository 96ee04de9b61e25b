"""The job that takes one mail from the outbox to its server."""

from minutely.errors import ConfigError
from minutely.mail import addressing, outage, outbox, transports
from minutely.mail.delivery import Delivery
from minutely.mail.message import Envelope, Message
from minutely.site.context import Context, calling_job
from minutely.site.declarations import Fail, Snooze, declare_job
from minutely.store import mails, problems

SERVER_FAILURES = ("deferred", "unknown", "blocked")
MOST_UNKNOWN = 3
INTERRUPTED = "The try was interrupted before its outcome was recorded."


def send(mail_id: int) -> None:
    """Make one try. The job is then done, is snoozed until the next try, or fails for good."""
    running = calling_job()
    assert running
    site = running.site
    mail = mails.get(site.db, mail_id)
    if mail is None or mail.sent_at is not None:
        return
    if mail.job_id != running.id:  # enqueued by hand, after its first job was tidied away
        mails.set_job(site.db, mail_id, running.id)

    message, named = outbox.load(site, mail)
    no_recipient = outage.NO_RECIPIENT + (mail.mailing_list or "")
    try:
        everyone = addressing.recipients(site.config.mail, named, mail.mailing_list, bool(mail.or_default))
    except ConfigError as error:
        with site.db.transaction():
            mails.note_result(site.db, mail_id, str(error))
            problems.report(site.db, outage.stuck(no_recipient, error.cause, error.cure), site.time())
        raise Snooze(outage.LONGEST_WAIT, str(error)) from None
    reached = [row.address for row in mails.recipients(site.db, mail_id) if row.outcome == "accepted"]
    envelope = addressing.envelope(site.config.mail, everyone, reached)

    tries, outcome = mail.tries, Delivery("sent")
    if envelope.pending.everyone:
        tries, outcome = _try(site, message, envelope)
    if outcome.kind == "too large" and (located := [file for file in message.attachments if file.location]):
        with site.db.transaction():
            mails.end_try(site.db, mail_id, tries, outcome.kind, outcome.words)
        tries, outcome = _try(site, message.pointing_to(located), envelope)

    # Not the job's final transaction: what the server said must be kept whichever way the job ends.
    with site.db.transaction():
        if mail.mailing_list or not named:
            problems.clear(site.db, no_recipient)
        if envelope.pending.everyone:
            _record(site, mail_id, tries, envelope, outcome)
        retry_at = _conclude(site, mail_id, tries, outcome)
    if outcome.kind == "unknown" and (copies := _unanswered(site, mail_id)) >= MOST_UNKNOWN:
        raise Fail(
            f"The mail was handed over {copies} times without an answer, and may have arrived each time. "
            f"Ask a recipient before you retry it. {outcome.words}"
        )
    if retry_at is not None:
        raise Snooze(max(retry_at - site.time(), 0), outcome.words)
    if not outcome.is_complete:
        raise Fail(
            outcome.words + (" The other recipients have it." if reached or outcome.kind == "sent" else "")
        )


def _unanswered(site: Context, mail_id: int) -> int:
    """How many tries got no reply. Those of a killed worker do not count: the job's attempts bound them."""
    tries = mails.tries(site.db, mail_id)
    return sum(each.outcome == "unknown" and each.detail != INTERRUPTED for each in tries)


def _try(site: Context, message: Message, envelope: Envelope) -> tuple[int, Delivery]:
    """Record a try and then make it. Gives its number and its outcome."""
    with site.db.transaction():
        number = mails.begin_try(site.db, message.id, site.config.mail.transport, INTERRUPTED, site.time())
    return number, transports.send(site, message, envelope)


def _record(site: Context, mail_id: int, number: int, envelope: Envelope, outcome: Delivery) -> None:
    mails.end_try(site.db, mail_id, number, outcome.kind, outcome.words)
    mails.note_result(site.db, mail_id, outcome.words or None, outcome.provider_id)
    answers = {box.key: ("accepted", "") for box in envelope.pending.everyone if outcome.kind == "sent"}
    for address, no in outcome.rejections.items():
        answers[address] = ("deferred" if no.temporary else "refused", no.words)
    mails.note_recipients(site.db, mail_id, [(address, *answer) for address, answer in answers.items()])


def _conclude(site: Context, mail_id: int, tries: int, outcome: Delivery) -> float | None:
    """Act on an outcome. Gives the time of the next try, if there is to be one."""
    now, retry_at = site.time(), None
    if outcome.kind in SERVER_FAILURES:
        retry_at = outage.begin_or_extend(site, outcome)
    elif outcome.is_complete:
        mails.mark_sent(site.db, mail_id, now)
    elif any(no.temporary for no in outcome.rejections.values()):
        retry_at = now + outage.backoff(tries)
    if outcome.kind not in SERVER_FAILURES:
        outage.end(site, settled=None if retry_at else mail_id)
    if retry_at is not None:
        outage.report_if_late(site, outcome.words)
    return retry_at


# Waiting for a server uses up no attempt: only a killed worker does, and on some hosts that is common.
declare_job(send, name=outage.JOB, queue=outage.QUEUE, attempts=25, timeout="20m")
