"""Who a mail is from and to, by the settings as they are when it is sent."""

import os
from collections.abc import Iterable

from minutely.config.addresses import Mailbox, Recipients, distinct, mailbox
from minutely.config.mail import MailSettings
from minutely.errors import ConfigError
from minutely.mail.message import Envelope

# `.invalid` is reserved, so these can never be anyone's.
PLACEHOLDER_SENDER = Mailbox("minutely@site.invalid", "Minutely")
PLACEHOLDER_RECIPIENT = Mailbox("nobody@site.invalid")


def recipients(settings: MailSettings, named: Recipients | None, mailing_list: str | None) -> Recipients:
    """Who is to get a mail for which the caller `named` some, or none. A ConfigError if nobody is."""
    if settings.redirect:
        return Recipients((mailbox(settings.redirect),))
    groups = [named] if named else []
    if mailing_list is not None or not named:
        groups.append(settings.lists.get(mailing_list or "", settings).recipients)
    if (found := distinct(*groups)).everyone:
        return found
    if settings.transport == "file":
        return Recipients((PLACEHOLDER_RECIPIENT,))
    table = f"mail.lists.{mailing_list}" if mailing_list in settings.lists else "mail"
    raise ConfigError("There is no recipient.", f'Add to = ["you@example.com"] under [{table}] in tick.toml.')


def envelope(settings: MailSettings, everyone: Recipients, reached: Iterable[str] = ()) -> Envelope:
    sender = mailbox(settings.sender) if settings.sender else PLACEHOLDER_SENDER
    return Envelope(sender, everyone, distinct(everyone, without=reached))


def new_message_id(settings: MailSettings) -> str:
    sender = mailbox(settings.sender) if settings.sender else PLACEHOLDER_SENDER
    return f"<{os.urandom(16).hex()}@{sender.address.partition('@')[2]}>"
