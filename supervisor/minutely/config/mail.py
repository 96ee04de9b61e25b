"""The [mail] section of tick.toml. Secrets are not in it: they come from .env or the environment."""

import re
from typing import Literal

from minutely.config.addresses import Recipients, mailboxes
from minutely.config.base import Settings, Size, blame
from minutely.times import MINUTE, Duration

KEY_VARIABLE = "SENDGRID_API_KEY"
PASSWORD_VARIABLE = "SMTP_PASSWORD"
HANDOVER_TIMEOUT = 10 * MINUTE
"""A server that has the whole mail may take this long to say so (RFC 5321, 4.5.3.2.6)."""

_LOOPBACK_URL = r"https?://(?:localhost|127(?:\.[0-9]{1,3}){3}|\[::1\])(?::[0-9]{1,5})?(?:/[\w./-]*)?"
_HTTPS_URL = r"https://[\w-]{1,63}(?:\.[\w-]{1,63})*(?::[0-9]{1,5})?(?:/[\w./-]*)?"


class MailingList(Settings, frozen=True):
    to: str | list[str] = []
    cc: str | list[str] = []
    bcc: str | list[str] = []

    def __post_init__(self) -> None:
        self._check_addresses("to", "cc", "bcc")

    @property
    def recipients(self) -> Recipients:
        return Recipients(mailboxes(self.to), mailboxes(self.cc), mailboxes(self.bcc))

    def _check_addresses(self, *keys: str) -> None:
        for key in keys:
            with blame(key):
                mailboxes(getattr(self, key))


class MailSettings(MailingList, frozen=True):
    transport: Literal["file", "sendgrid", "smtp", "sendmail"] = "file"
    sender: str | None = None
    lists: dict[str, MailingList] = {}
    redirect: str | None = None
    timeout: Duration | None = None
    attachment_limit: Size = Size(7 * 1024**2)  # Encoded, it fits Postfix's 10,240,000 bytes.
    sendgrid_host: str = "https://api.sendgrid.com"
    smtp_host: str | None = None
    smtp_port: int | None = None
    smtp_security: Literal["starttls", "tls", "none"] | None = None
    smtp_user: str | None = None
    smtp_token_command: str | list[str] | None = None
    smtp_ca_file: str | None = None
    sendmail_command: str | list[str] = "/usr/sbin/sendmail"

    def __post_init__(self) -> None:
        self._check_addresses("to", "cc", "bcc", "sender", "redirect")
        if not 0 < self.reply_timeout <= 5 * MINUTE:
            raise ValueError("timeout: it must be more than 0s and at most 5m.")
        if not (self.sendgrid_is_local or re.fullmatch(_HTTPS_URL, self.sendgrid_host, re.ASCII)):
            raise ValueError(
                "sendgrid_host: write it like https://api.eu.sendgrid.com. "
                "Plain http would expose the key, so it is accepted only for this machine."
            )
        if self.smtp_host is not None and not re.fullmatch(
            r"[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*", self.smtp_host
        ):
            raise ValueError("smtp_host: write only the name, like smtp.example.com. The port is smtp_port.")
        if self.smtp_port is not None and not 0 < self.smtp_port < 65536:
            raise ValueError("smtp_port: it must be between 1 and 65535.")
        if self.smtp_user and self.smtp_security == "none":
            raise ValueError(
                'smtp_security: "none" would expose the password. Use "starttls" or "tls", or drop smtp_user.'
            )
        if self.smtp_token_command and not self.smtp_user:
            raise ValueError("smtp_token_command: it needs smtp_user, the mailbox that the token is for.")
        if not self.sendmail_command:
            raise ValueError("sendmail_command: it is empty. Give the path of the program.")

    @property
    def reply_timeout(self) -> float:
        return 30 if self.timeout is None else self.timeout

    @property
    def sendgrid_is_local(self) -> bool:
        return re.fullmatch(_LOOPBACK_URL, self.sendgrid_host, re.ASCII) is not None


def as_arguments(command: str | list[str]) -> list[str]:
    """A command that is run with no shell. Text is the name of a program."""
    return [command] if isinstance(command, str) else command
