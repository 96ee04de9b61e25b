"""Putting mail into the outbox, and asking after it."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from minutely.config.addresses import Recipients, distinct, mailboxes, one_line, storable
from minutely.config.mail import as_arguments
from minutely.errors import ConfigError, UsageError
from minutely.mail import addressing, outage, transports
from minutely.mail.message import Attachment, Message
from minutely.mail.outage import JOB
from minutely.queue import enqueueing, outer
from minutely.site.context import Context
from minutely.store import mails, reservations
from minutely.store.mails import Body, File, Mail

Addresses = str | Sequence[str] | None

LONGEST_SUBJECT = 2000
LONGEST_BODY = 5_000_000
LONGEST_FILENAME = 255
MOST_RECIPIENTS = 1000
MOST_ATTACHMENTS = 100


class MailRecord(NamedTuple):
    """How a mail stands. `state` is waiting, sent or failed, and `attachments` has each file's SHA-256."""

    id: int
    state: str
    subject: str
    error: str | None
    attachments: dict[str, str]
    message_id: str
    provider_id: str | None
    job_id: int


def queue(
    site: Context,
    subject: str,
    text: str,
    html: str | None,
    attachments: Iterable[Attachment],
    named: Recipients | None,
    mailing_list: str | None,
    or_default: bool,
) -> int:
    """Store a mail and the job that sends it. Gives the mail's id."""
    from hashlib import sha256

    if mailing_list not in (None, *site.config.mail.lists) and not site.in_transaction:
        site.refresh()  # The list may have just been added.
    settings = site.config.mail
    # Mail for a list that exists now must not reach the wider circle if that list goes.
    or_default = or_default and mailing_list not in settings.lists
    if mailing_list is not None and not or_default:
        addressing.require_list(settings, mailing_list)
    files = _checked(list(attachments))
    large = _too_large(files, settings.attachment_limit)
    message = Message(
        id=0,
        message_id=addressing.new_message_id(settings),
        created_at=site.time(),
        subject=one_line(_text("subject", subject, LONGEST_SUBJECT)) or "(no subject)",
        text=storable(_text("text", text, LONGEST_BODY)),
        html=None if html is None else storable(_text("html", html, LONGEST_BODY)),
    ).pointing_to(large.values())

    stored = [
        File(name, kind, location, sha256(content).hexdigest(), None if name in large else content)
        for name, content, kind, location in files
    ]
    body = Body(named and msgspec.json.encode(named).decode(), message.text, message.html)

    def write(id: int) -> int:
        with site.db.transaction() as db:
            id = mails.add(
                db, id, message.message_id, message.subject, mailing_list, or_default, message.created_at
            )
            mails.add_content(db, id, body, stored)
            mails.set_job(db, id, enqueueing.enqueue(site, JOB, {"mail_id": id}, None, {}, site.ring))
        return id

    return outer.store(site, outer.transactions(site), write, lambda: reservations.new_mail_id(site.db))


def load(site: Context, mail: Mail) -> tuple[Message, Recipients | None]:
    """A mail as it was queued, and the recipients that its caller named."""
    body = mails.body(site.db, mail.id)
    files = tuple(
        Attachment(file.filename, bytes(file.content), file.content_type, file.location)
        for file in mails.attachments(site.db, mail.id)
        if file.content is not None
    )
    message = Message(mail.id, mail.message_id, mail.created_at, mail.subject, body.plain, body.html, files)
    return message, msgspec.json.decode(body.named_recipients or "null", type=Recipients | None)


def _text(what: str, value: object, longest: int) -> str:
    if not isinstance(value, str):
        raise UsageError(f"A mail's {what} must be a str, not {type(value).__name__}.")
    if len(value) > longest:
        raise UsageError(f"A mail's {what} may have {longest:,} characters, and this one has {len(value):,}.")
    return value


def named_recipients(
    to: Addresses, cc: Addresses, bcc: Addresses, mailing_list: str | None
) -> Recipients | None:
    """Those whom the caller names, checked. None if it names nobody."""
    if mailing_list is not None and _text("mailing_list", mailing_list, 255) != one_line(mailing_list):
        raise UsageError(f"{mailing_list!r} is not the name of a mailing list.")
    named = distinct(Recipients(mailboxes(to), mailboxes(cc), mailboxes(bcc)))
    if len(named.everyone) > MOST_RECIPIENTS:
        raise UsageError(f"A mail may have {MOST_RECIPIENTS:,} recipients. Send several mails instead.")
    if named.everyone:
        return named
    # Falling back would send what was meant for a missing customer to the site's own recipients.
    if to is not None and mailing_list is None:
        raise UsageError("The mail's `to` is empty. Name someone, or leave it out to use those of [mail].")
    return None


def _checked(attachments: list[Attachment]) -> list[Attachment]:
    """The files as they are stored, each with a name that is one line, and a content type."""
    if len(attachments) > MOST_ATTACHMENTS:
        raise UsageError(f"A mail may have {MOST_ATTACHMENTS} attachments. Put the files in one archive.")
    files: dict[str, Attachment] = {}
    for file in attachments:
        if not isinstance(file, Attachment) or not isinstance(file.content, bytes | bytearray | memoryview):
            raise UsageError('Give each file as Attachment("name.pdf", content), with content as bytes.')
        name = one_line(_text("file name", file.filename, LONGEST_FILENAME))
        if not 0 < len(name.encode()) <= LONGEST_FILENAME:
            raise UsageError(
                f"An attachment's name must take 1 to {LONGEST_FILENAME} bytes: {file.filename!r}."
            )
        if name in files:
            raise UsageError(f"Two attachments are named {name!r}. Rename one.")
        location = None if file.location is None else one_line(str(file.location))
        files[name] = Attachment(name, bytes(file.content), _content_type(name, file.content_type), location)
    return list(files.values())


def _content_type(filename: str, given: str | None) -> str:
    if given is None:
        from mimetypes import guess_type

        guessed, compression = guess_type(filename)
        given = guessed if guessed and not compression else "application/octet-stream"
    form = r'(?ai)([\w.+-]{1,127}/[\w.+-]{1,127})(?: *; *charset=("?)([\w.:-]{1,40})\2)?'
    if not (found := re.fullmatch(form, given)):
        raise UsageError(
            f"{given!r}, given for {filename}, is not a content type.",
            "Write it like text/csv, or text/csv; charset=utf-8.",
        )
    # These two families may not be sent as base64, and only base64 keeps every byte.
    if given.lower().startswith(("message/", "multipart/")):
        return "application/octet-stream"
    return f"{found[1]}; charset={found[3]}" if found[3] else found[1]


def _too_large(files: list[Attachment], limit: int) -> dict[str, Attachment]:
    """Those to leave out so that the rest fit: the largest of those that say where they are."""
    total, large = sum(len(file.content) for file in files), {}
    for file in sorted(files, key=lambda file: -len(file.content)):
        if total > limit and file.location:
            large[file.filename] = file
            total -= len(file.content)
    if total > limit:
        raise UsageError(
            f"The attachments take {total:,} bytes, and mail.attachment_limit is {limit:,}. "
            "Raise it, or give a large Attachment a location, so that the mail says where the file is."
        )
    return large


def lookup(site: Context, mail_id: int) -> MailRecord | None:
    if (mail := mails.get(site.db, mail_id)) is None:
        return None
    return MailRecord(
        mail_id,
        mail.state,
        mail.subject,
        trouble(site, mail),
        mails.digests(site.db, mail_id),
        mail.message_id,
        mail.provider_id,
        mail.job_id,
    )


def trouble(site: Context, mail: Mail) -> str | None:
    """Why a mail has not gone, if anything is known."""
    reason: str | None = mail.error
    if mail.state == "failed" and mail.job_state is None:
        return f"""Its job is gone. To send it: tick enqueue {JOB} '{{"mail_id": {mail.id}}}'"""
    if mail.state == "failed":
        return "Its job was cancelled." if mail.job_state == "cancelled" else mail.job_error or reason
    if mail.state == "waiting" and not reason and (down := outage.current(site)):
        reason = down.reason
    return reason


def summary(site: Context) -> dict[str, object]:
    """The outbox, for `tick status`."""
    counts, down = mails.counts(site.db), outage.current(site)
    return {
        "transport": site.config.mail.transport,
        "counts": counts,
        "note": note(site),
        "waiting_for": down.reason if down and counts["waiting"] else None,
    }


def note(site: Context) -> str | None:
    """Words for a user who may believe that mail reaches its recipients when it does not."""
    settings = site.config.mail
    if settings.transport == "file":
        return "Mail is only written to files, in state/outbox. To send it, set mail.transport."
    if settings.redirect:
        return f"All mail is redirected to {settings.redirect}. To end that, remove mail.redirect."
    return None


def check_settings(site: Context) -> list[str]:
    """What is wrong with the settings, each with its cure. No server is contacted."""
    from difflib import get_close_matches
    from shutil import which

    settings = site.config.mail
    faults = transports.missing(site)
    used = mails.lists_used(site.db)
    # [mail] itself needs no recipient while every mail names its own, or a list.
    for name in sorted(used | set(settings.lists)):
        try:
            addressing.recipients(settings, None, name, or_default=True)
        except ConfigError as error:
            faults.append(str(error))
    # If a table's name is misspelt, mail that may do without the list goes to the wider circle of [mail].
    known = used | set(site.plan.jobs) | ({"alerts"} if site.config.alerts.mail else set())
    for name in sorted(set(settings.lists) - known):
        if near := get_close_matches(name, known - set(settings.lists), n=1, cutoff=0.8):
            faults.append(f"No mail has used [mail.lists.{name}]. Did you mean [mail.lists.{near[0]}]?")
    if settings.transport == "sendmail":
        program = as_arguments(settings.sendmail_command)[0]
        if not (which(program) or which(site.root / program)):
            faults.append(f"{program} cannot be run. Set mail.sendmail_command to this host's sendmail.")
    if settings.smtp_ca_file and not (site.root / settings.smtp_ca_file).is_file():
        faults.append(f"{settings.smtp_ca_file} does not exist. Check mail.smtp_ca_file in tick.toml.")
    return list(dict.fromkeys(faults))
