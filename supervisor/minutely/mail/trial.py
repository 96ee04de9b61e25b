"""`tick mail test`: one mail sent now, past the outbox, so that its failure can be explained at once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from minutely.config.addresses import Recipients, mailboxes
from minutely.config.environment import child_environment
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
    """Send the test mail. Raises a MinutelyError unless every recipient was accepted."""
    settings = site.config.mail
    named = Recipients(mailboxes(to)) if to else None
    envelope = addressing.envelope(settings, addressing.recipients(settings, named, mailing_list))
    text = (
        f"This test was sent by `tick mail test` for the site {site.root} on {site.host}, "
        f"at {readable(site.time(), site.zone)}, with the {settings.transport} transport.\n"
    )
    message = Message(0, addressing.new_message_id(settings), site.time(), "Minutely test mail", text)
    with _in_a_workers_environment(site):
        outcome = transports.send(site, message, envelope)
    if not outcome.is_complete:
        raise MinutelyError(f"{VERDICTS.get(outcome.kind, 'The mail was not sent.')} {outcome.words}")
    if not site.read_only_reason:
        outage.try_again(site)  # the server works, so waiting mail need not sit out its backoff
    return envelope, outcome


@contextmanager
def _in_a_workers_environment(site: Context) -> Iterator[None]:
    """So that the test takes the proxy, CAs and PATH that queued mail would, and not the shell's."""
    shells, workers = dict(os.environ), child_environment(site.root, site.config.pass_env)
    os.environ.clear()
    os.environ.update(workers)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(shells)
