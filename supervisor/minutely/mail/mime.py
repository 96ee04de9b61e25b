"""A mail as the bytes of RFC 5322.

This uses the email package's older classes, which treat a header's value as given. EmailMessage decodes
any `=?...?=` that it finds in one, and on some Python versions writes out a line break hidden there.
"""

from base64 import encodebytes
from contextlib import suppress
from datetime import datetime, tzinfo
from email.charset import QP, Charset
from email.header import Header
from email.message import Message as Part
from email.mime.base import MIMEBase
from email.mime.multipart import MIMEMultipart
from email.policy import compat32
from email.utils import format_datetime, formataddr

from minutely.config.addresses import Mailbox
from minutely.mail.message import Attachment, Envelope, Message

LONGEST_PLAIN_SUBJECT = 900  # a line may not pass 998 bytes, and only encoded text can be folded anywhere
LONGEST_ENCODED_LINE = 76  # RFC 2047


def render(message: Message, envelope: Envelope, zone: tzinfo, newline: str = "\r\n") -> bytes:
    """The same bytes each time, in 7-bit ASCII. Bcc recipients appear nowhere in them."""
    mail = _text(message.text, "plain")
    # `=_` cannot occur in base64 or quoted-printable text, so the boundaries need no search.
    if message.html is not None:
        mail = MIMEMultipart("alternative", "=_alternative", [mail, _text(message.html, "html")])
    if message.attachments:
        mail = MIMEMultipart("mixed", "=_mixed", [mail, *map(_file, message.attachments)])
    mail["Date"] = format_datetime(datetime.fromtimestamp(message.created_at, zone))
    mail["Message-ID"] = message.message_id
    mail["From"] = _addresses((envelope.sender,), newline)
    mail["To"] = _addresses(envelope.recipients.to, newline) or "undisclosed-recipients:;"
    if envelope.recipients.cc:
        mail["Cc"] = _addresses(envelope.recipients.cc, newline)
    mail["Subject"] = _subject(message.subject, newline)
    mail["Auto-Submitted"] = "auto-generated"
    return mail.as_bytes(policy=compat32.clone(linesep=newline, max_line_length=None))


def _is_plain(text: str) -> bool:
    return text.isascii() and "=?" not in text


def _subject(subject: str, newline: str) -> str:
    if _is_plain(subject) and len(subject) <= LONGEST_PLAIN_SUBJECT:
        return subject
    return _encoded(subject, "Subject", newline)


def _encoded(text: str, header: str, newline: str) -> str:
    return Header(text, "utf-8", LONGEST_ENCODED_LINE, header).encode(linesep=newline)


def _addresses(boxes: tuple[Mailbox, ...], newline: str) -> str:
    return f",{newline} ".join(
        formataddr((box.name, box.address))
        if _is_plain(box.name)
        else f"{_encoded(box.name, 'From', newline)}{newline} <{box.address}>"
        for box in boxes
    )


def _text(text: str, subtype: str) -> Part:
    charset = Charset("utf-8")
    charset.body_encoding = QP
    part = MIMEBase("text", subtype)
    part.set_payload(text, charset)
    return part


def _file(attachment: Attachment) -> Part:
    name = attachment.filename
    kind, _, charset = (attachment.content_type or "application/octet-stream").partition("; charset=")
    if not charset and kind.lower().startswith("text/"):
        with suppress(UnicodeDecodeError):  # Then only its maker knows.
            attachment.content.decode("utf-8")
            charset = "utf-8"
    part = MIMEBase(*kind.split("/"))
    if charset:
        part.set_param("charset", charset)
    part.set_payload(encodebytes(attachment.content).decode("ascii"))
    part["Content-Transfer-Encoding"] = "base64"
    part.add_header(
        "Content-Disposition", "attachment", filename=name if _is_plain(name) else ("utf-8", "", name)
    )
    return part
