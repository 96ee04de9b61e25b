"""What a mail is made of."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from minutely.config.addresses import Mailbox, Recipients


class Attachment(NamedTuple):
    """A file to send. `location` tells the reader where it is, should it be too large to attach."""

    filename: str
    content: bytes
    content_type: str | None = None
    location: str | None = None


class Message(NamedTuple):
    """The part of a mail that is frozen when it is queued."""

    id: int
    message_id: str
    created_at: float
    subject: str
    text: str
    html: str | None = None
    attachments: tuple[Attachment, ...] = ()

    def with_note(self, note: str) -> "Message":
        """The same mail with a last paragraph in both of its parts."""
        from html import escape

        html = self.html
        if html is not None:
            ends = [match.start() for match in re.finditer("(?i)</body", html)]
            end = ends[-1] if ends else len(html)
            html = f"{html[:end]}<p>{escape(note)}</p>\n{html[end:]}"
        return self._replace(text=f"{self.text.rstrip()}\n\n{note}\n", html=html)

    def pointing_to(self, large: Iterable[Attachment]) -> "Message":
        """The same mail, saying where each of `large` is instead of carrying it."""
        message = self
        for file in large:
            message = message.with_note(f"{file.filename} is too large to attach. It is at {file.location}")
            kept = tuple(other for other in message.attachments if other is not file)
            message = message._replace(attachments=kept)
        return message


class Envelope(NamedTuple):
    """The part that is read when a mail is sent. `pending` are those of `recipients` who still lack it."""

    sender: Mailbox
    recipients: Recipients
    pending: Recipients
