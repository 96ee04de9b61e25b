"""Addresses, settings and the bytes of a mail."""

import re
from datetime import UTC
from email import message_from_bytes
from email.header import decode_header, make_header

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mail_servers import attachments, parsed
from minutely import Attachment, ConfigError, UsageError
from minutely.config.addresses import Mailbox, Recipients, mailbox, one_line
from minutely.config.base import convert
from minutely.config.mail import MailSettings
from minutely.mail.message import Envelope, Message
from minutely.mail.mime import render

HEADERS = ["Auto-Submitted", "Content-Type", "Date", "From", "MIME-Version", "Message-ID", "Subject", "To"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" a.b+c@example.com ", Mailbox("a.b+c@example.com")),
        ("root@localhost", Mailbox("root@localhost")),
        ("<o'neil@example.com>", Mailbox("o'neil@example.com")),
        ("Safety, Plant 2 <s@example.com>", Mailbox("s@example.com", "Safety, Plant 2")),
        (r'"The \"B\" <line>" <b@example.com>', Mailbox("b@example.com", 'The "B" <line>')),
        ("Büro\r\nBcc: x@example.org <b@example.com>", Mailbox("b@example.com", "Büro Bcc: x@example.org")),
    ],
)
def test_a_mailbox_is_read(text, expected):
    assert mailbox(text) == expected


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("bob", "Write it like"),
        ("", "Write it like"),
        ("-oQ@example.com", "Write it like"),
        ("|program@example.com", "Write it like"),
        ("a..b@example.com", "Write it like"),
        ("a@example.com, b@example.com", "as a list"),
        ("a@example.com; B <b@example.com>", "as a list"),
        ("A <a@example.com>, B <b@example.com>", "as a list"),
        ("a@example.com\nBcc: x@example.org", "as a list"),
        ("a@bücher.example", "xn--"),
        ("n" * 129 + " <a@example.com>", "longer than 128"),
        pytest.param("a" * 10**6, "not a mail address", id="huge"),
        (None, "not a mail address"),
    ],
)
def test_a_bad_mailbox_is_refused_with_its_cure(text, cure):
    with pytest.raises(UsageError, match=cure):
        mailbox(text)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"transport": "sendgird"}, "Did you mean 'sendgrid'"),
        ({"sender": "plant"}, "sender: 'plant' is not a mail address"),
        ({"lists": {"safety": {"bcc": ["x"]}}}, "mail.lists.safety.*bcc"),
        ({"lists": {"safety": {"too": []}}}, "Did you mean 'to'"),
        ({"sendgrid_host": "http://sendgrid.example"}, "expose the key"),
        ({"sendgrid_host": "http://127.0.0.1.example"}, "expose the key"),
        ({"smtp_user": "plant", "smtp_security": "none"}, "expose the password"),
        ({"smtp_host": "smtp.example.com:587"}, "smtp_port"),
        ({"smtp_port": 0}, "between 1 and 65535"),
        ({"smtp_token_command": "./token"}, "needs smtp_user"),
        ({"timeout": "0s"}, "more than 0s"),
        ({"sendmail_command": []}, "sendmail_command"),
    ],
)
def test_a_bad_setting_is_named(values, words):
    with pytest.raises(ConfigError, match=words):
        convert(values, MailSettings, "mail")


HOSTILE = st.sampled_from(
    [
        "\r\nBcc: x@example.org",
        "=?utf-8?q?=0D=0ABcc:_x?=",
        '"',
        "\\",
        ",",
        ";",
        "<",
        " ",
        "₦",
        "\u2028",
        "a",
        "%41",
    ]
)
LINES = st.lists(HOSTILE | st.text(max_size=3), max_size=5).map("".join).map(one_line).filter(bool)


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(subject=LINES, name=LINES, filename=LINES, text=st.text(), content=st.binary())
@example("x" * 2000, "ü" * 128, "ü" * 127, "From here\n.\n" + "y" * 2000, b"\r\n\n\r")
@example("Bericht für März ₦" * 20, "a, b", "März ₦.xlsx", "", b"")
def test_any_text_arrives_as_that_text_and_adds_no_header(subject, name, filename, text, content):
    everyone = Recipients(to=(Mailbox("to@example.com", name),), bcc=(Mailbox("hidden@example.com"),))
    message = Message(1, "<1@example.com>", 0, subject, text, None, (Attachment(filename, content),))
    raw = render(message, Envelope(Mailbox("from@example.com", name), everyone, everyone), UTC)

    mail = parsed(raw)
    assert raw.isascii() and max(map(len, raw.split(b"\r\n"))) <= 998
    assert sorted(mail.keys()) == HEADERS
    assert b"hidden@" not in raw
    assert mail["Subject"] == subject
    assert [box.addr_spec for box in mail["To"].addresses] == ["to@example.com"]
    if name.isascii() and "=?" not in name:
        assert mail["To"].addresses[0].display_name.split() == name.split()
    else:  # Python's newer reader puts spaces between the encoded words of a name.
        assert str(make_header(decode_header(message_from_bytes(raw)["To"]))) == f"{name} <to@example.com>"
    head = raw.partition(b"\r\n\r\n")[0].split(b"\r\n")
    assert all(len(line) <= 76 for line in head if re.search(rb"=\?utf-8\?", line))
    assert list(attachments(mail).values()) == [content]
    if "=?" not in filename and filename[0] not in '"<':  # Python's reader decodes and unquotes it twice
        assert list(attachments(mail)) == [filename]
    assert mail.get_body().get_content().splitlines() == text.splitlines()
