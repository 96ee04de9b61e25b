"""`tick mail test`: one mail sent now, past the outbox, so that its failure can be explained at once."""

from minutely.config.addresses import Recipients, mailboxes
from minutely.errors import MinutelyError
from minutely.mail import addressing, outage, transports
from minutely.mail.delivery import Delivery
from minutely.mail.message import Envelope, Message
from minutely.site.context import Context
from minutely.times import readable

VERDICTS = {
    "deferred": "The server cannot take mail now.",
    "unknown": "It is not known whether the mail went.",
    "sent": "The mail went to only some of its recipients.",
}


def send(site: Context, to: tuple[str, ...], mailing_list: str | None) -> tuple[Envelope, Delivery]:
    """Raises a MinutelyError unless every recipient was accepted."""
    settings = site.config.mail
    named = Recipients(mailboxes(to)) if to else None
    envelope = addressing.envelope(settings, addressing.recipients(settings, named, mailing_list))
    text = (
        f"This test was sent by `tick mail test` for the site {site.root} on {site.host}, "
        f"at {readable(site.time(), site.zone)}, with the {settings.transport} transport.\n"
    )
    message = Message(0, addressing.new_message_id(settings), site.time(), "Minutely test mail", text)
    outcome = transports.send(site, message, envelope)
    if not outcome.is_complete:
        raise MinutelyError(f"{VERDICTS.get(outcome.kind, 'The mail was not sent.')} {outcome.words}")
    if not site.read_only_reason:
        outage.try_again(site)  # the server works, so waiting mail need not sit out its backoff
    return envelope, outcome
