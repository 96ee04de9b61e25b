"""The job that takes one mail from the outbox to its server."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from minutely import Fail, Snooze, current, job
from minutely.errors import ConfigError
from minutely.mail import addressing, outage, outbox, transports
from minutely.mail.message import Envelope, Message
from minutely.mail.outcome import Outcome
from minutely.store import mails

if TYPE_CHECKING:
    from minutely.site import Site
    from minutely.transaction import Transaction

SERVER_FAILURES = ("deferred", "unknown", "blocked")
INTERRUPTED = "The try was interrupted before its outcome was recorded."


# Waiting for a server costs no attempt: only a killed worker does, and on some hosts that is common.
@job(name=outbox.JOB, queue="mail", attempts=25, timeout="15m")
def send(mail_id: int) -> None:
    site = current().site
    mail = mails.get(site.db, mail_id)
    if mail is None or mail["sent_at"] is not None:
        return
    if mail["job_id"] != current().id:  # enqueued by hand, after its first job was tidied away
        mails.set_job(site.db, mail_id, current().id)
    if (down := mails.outage(site.db)) and down["retry_at"] > site.time():
        _wait(site, down["retry_at"], mail["tries"], down["reason"])

    message, named = outbox.load(site, mail)
    no_recipient = outage.NO_RECIPIENT + (mail["mailing_list"] or "")
    try:
        everyone = addressing.recipients(site.config.mail, named, mail["mailing_list"])
    except ConfigError as error:
        with site.transaction() as tx:
            mails.note_result(site.db, mail_id, str(error))
            tx.report_problem(no_recipient, f"Mail is stuck, and kept until this is cured. {error}")
        raise Snooze(outage.LONGEST_WAIT, str(error)) from None
    reached = [row["address"] for row in mails.recipients(site.db, mail_id) if row["outcome"] == "accepted"]
    envelope = addressing.envelope(site.config.mail, everyone, reached)

    tries, outcome = mail["tries"], Outcome("sent")
    if envelope.pending.everyone:
        tries, outcome = _try(site, message, envelope)
    if outcome.kind == "too large" and (located := [file for file in message.attachments if file.location]):
        with site.transaction():
            mails.end_try(site.db, mail_id, tries, outcome.kind, outcome.words)
        tries, outcome = _try(site, message.pointing_to(located), envelope)

    # Not the job's final transaction: what the server said must be kept whichever way the job ends.
    with site.transaction() as tx:
        if not named:
            tx.clear_problem(no_recipient)
        if envelope.pending.everyone:
            _record(site, mail_id, tries, envelope, outcome)
        retry_at = _conclude(tx, mail_id, tries, outcome)
    if retry_at is not None:
        _wait(site, retry_at, tries, outcome.words)
    if not outcome.is_complete:
        raise Fail(
            outcome.words + (" The other recipients have it." if reached or outcome.kind == "sent" else "")
        )


def _try(site: Site, message: Message, envelope: Envelope) -> tuple[int, Outcome]:
    with site.transaction():
        number = mails.begin_try(site.db, message.id, site.config.mail.transport, INTERRUPTED, site.time())
    return number, transports.send(site, message, envelope)


def _record(site: Site, mail_id: int, number: int, envelope: Envelope, outcome: Outcome) -> None:
    mails.end_try(site.db, mail_id, number, outcome.kind, outcome.words)
    mails.note_result(site.db, mail_id, outcome.words or None, outcome.provider_id)
    answers = {box.key: ("accepted", "") for box in envelope.pending.everyone if outcome.kind == "sent"}
    for address, no in outcome.rejections.items():
        answers[address] = ("deferred" if no.temporary else "refused", no.words)
    mails.note_recipients(site.db, mail_id, [(address, *answer) for address, answer in answers.items()])


def _conclude(tx: Transaction, mail_id: int, tries: int, outcome: Outcome) -> float | None:
    """Act on an outcome. Gives the time of the next try, if there is to be one."""
    now, retry_at = tx.site.time(), None
    if outcome.kind in SERVER_FAILURES:
        retry_at = outage.begin_or_extend(tx, outcome)
    elif outcome.is_complete:
        mails.mark_sent(tx.db, mail_id, now)
    elif any(no.temporary for no in outcome.rejections.values()):
        retry_at = now + outage.backoff(tries)
    if outcome.kind not in SERVER_FAILURES:
        outage.end(tx, settled=None if retry_at else mail_id)
    if retry_at is not None:
        outage.tell_if_late(tx, outcome.words)
    return retry_at


def _wait(site: Site, until: float, tries: int, reason: str) -> NoReturn:
    raise Snooze(max(until - site.time(), 0) + tries * outage.STAGGER, reason)
