"""Who a mail is from and to, by the settings as they are when it is sent."""

import os
from collections.abc import Iterable

from minutely.config.addresses import Mailbox, Recipients, distinct, mailbox
from minutely.config.mail import MailSettings
from minutely.errors import ConfigError, suggestion
from minutely.mail.message import Envelope

# `.invalid` is reserved, so these can never be anyone's.
PLACEHOLDER_SENDER = Mailbox("minutely@site.invalid", "Minutely")
PLACEHOLDER_RECIPIENT = Mailbox("nobody@site.invalid")


def require_list(settings: MailSettings, name: str) -> None:
    if name not in settings.lists:
        cure = f"Add that list, or correct its name.{suggestion(name, settings.lists)}"
        raise ConfigError(f"tick.toml has no [mail.lists.{name}].", cure)


def recipients(
    settings: MailSettings, named: Recipients | None, mailing_list: str | None, or_default: bool = False
) -> Recipients:
    """Who is to get a mail for which the caller `named` some, or none. A ConfigError if nobody is.

    Only with `or_default` do the recipients of [mail] stand in for a list that does not exist.
    """
    if mailing_list is not None and not or_default:
        require_list(settings, mailing_list)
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
    return Envelope(_sender(settings), everyone, distinct(everyone, without=reached))


def new_message_id(settings: MailSettings) -> str:
    return f"<{os.urandom(16).hex()}@{_sender(settings).domain}>"


def _sender(settings: MailSettings) -> Mailbox:
    return mailbox(settings.sender) if settings.sender else PLACEHOLDER_SENDER
