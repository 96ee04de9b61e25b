"""The examples of the pages on mail work, and the table of settings is whole."""

import re
import tomllib

from mail_servers import attachments
from minutely.config.base import convert
from minutely.config.mail import MailSettings
from support import CHECKOUT

PAGE = (CHECKOUT / "docs" / "mail.md").read_text(encoding="utf-8")
SENDING = (CHECKOUT / "docs" / "sending-mail.md").read_text(encoding="utf-8")


def blocks(language, page=PAGE):
    return re.findall(f"(?s)```{language}\n(.*?)```", page)


def test_the_settings_examples_are_valid():
    sections = [convert(tomllib.loads(block)["mail"], MailSettings) for block in blocks("toml")]
    assert {section.transport for section in sections} == {"file", "sendgrid", "smtp", "sendmail"}


def test_every_key_is_in_the_table():
    rows = re.findall(r"(?m)^\| ([^|]*) \|", PAGE.partition("## Settings")[2])
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == set(MailSettings.__struct_fields__)


def test_the_job_example_sends_its_mail(make_site):
    box = make_site(jobs={"receipt": blocks("python", SENDING)[0]})
    box.site.enqueue("receipt", {"order": 7, "address": "user@example.com"})
    box.drain()
    [mail] = box.mails()
    assert (mail["Subject"], mail["To"]) == ("Receipt for order 7", "user@example.com")
    assert attachments(mail) == {"receipt.csv": b"item,price\r\n"}
