"""SMTP, step by step, because what a failure means depends on the step that it happens in."""

import re
import smtplib
import ssl
from contextlib import closing, suppress
from typing import Any

from minutely.config.mail import PASSWORD_VARIABLE
from minutely.mail.delivery import Delivery, Kind, Rejection
from minutely.mail.message import Envelope, Message
from minutely.mail.mime import render
from minutely.mail.transports import in_base64, password
from minutely.site.context import Context

PORTS = {"starttls": 587, "tls": 465, "none": 25}
BLOCK = 64 * 1024
NEEDS_LOGIN, TOO_LARGE = 530, 552

CURE_LOGIN = f"Check mail.smtp_user in tick.toml and {PASSWORD_VARIABLE} in .env."
CURE_SERVER = "Check mail.smtp_host, mail.smtp_port and mail.smtp_security in tick.toml."
CURE_CERTIFICATE = "Check mail.smtp_host in tick.toml. For a private CA, name its file in mail.smtp_ca_file."
CURE_SENDER = "Check that this account may send as mail.sender, and that it has quota left."


class _InBlocks(smtplib.SMTP):
    def send(self, s: Any) -> None:
        """In blocks, so that the timeout limits a stall and not a slow upload as a whole."""
        for start in range(0, len(s), BLOCK):
            super().send(s[start : start + BLOCK])


class _InBlocksOverTls(_InBlocks, smtplib.SMTP_SSL):
    pass


def send(site: Context, message: Message, envelope: Envelope) -> Delivery:
    settings = site.config.mail
    security = settings.smtp_security or ("tls" if settings.smtp_port == PORTS["tls"] else "starttls")
    host, port = settings.smtp_host or "", settings.smtp_port or PORTS[security]
    ca_file = settings.smtp_ca_file and site.root / settings.smtp_ca_file
    try:
        context = None if security == "none" else ssl.create_default_context(cafile=ca_file or None)
    except OSError as error:
        return Delivery(
            "blocked", f"{ca_file} cannot be used: {error}", "Check mail.smtp_ca_file in tick.toml."
        )
    content = render(message, envelope, site.zone)
    # Left to itself, smtplib asks DNS for this host's name, with no timeout.
    name = envelope.sender.address.partition("@")[2]
    try:
        if security == "tls":
            server: smtplib.SMTP = _InBlocksOverTls(
                host, port, name, timeout=settings.timeout, context=context
            )
        else:
            server = _InBlocks(host, port, name, timeout=settings.timeout)
        with closing(server):
            if security == "starttls":
                server.starttls(context=context)  # raises if it is not offered, so nothing goes in the clear
            server.ehlo_or_helo_if_needed()
            if settings.smtp_user:
                _log_in(server, settings.smtp_user, password(site))
            outcome = _hand_over(server, envelope, content)
            with suppress(OSError):
                server.docmd("QUIT")
            return outcome
    except ssl.SSLCertVerificationError as error:
        detail = f"The certificate of {host} is not trusted: {error.verify_message}"
        return Delivery("blocked", detail, CURE_CERTIFICATE)
    except smtplib.SMTPResponseException as error:
        cure = CURE_LOGIN if isinstance(error, smtplib.SMTPAuthenticationError) else CURE_SERVER
        return _judge(error.smtp_code, error.smtp_error, "blocked", cure)
    except OSError as error:  # smtplib's own errors are OSErrors too
        mismatch = type(error) in (smtplib.SMTPException, smtplib.SMTPNotSupportedError, ssl.SSLError)
        if mismatch:
            return Delivery("blocked", f"{host}:{port} does not suit the settings: {error}", CURE_SERVER)
        return Delivery("deferred", f"Could not reach {host}:{port}: {error}")


def _log_in(server: smtplib.SMTP, user: str, word: str) -> None:
    if (user + word).isascii():
        server.login(user, word)
        return
    # smtplib knows only ASCII, and its error would quote the password. AUTH PLAIN is defined as UTF-8.
    code, words = server.docmd("AUTH", "PLAIN " + in_base64(f"\0{user}\0{word}"))
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, words)


def _hand_over(server: smtplib.SMTP, envelope: Envelope, content: bytes) -> Delivery:
    size = [f"SIZE={len(content)}"] if server.has_extn("size") else []
    code, words = server.mail(envelope.sender.address, size)
    if code != 250:
        if code == TOO_LARGE:
            return _judge(code, words, "too large")
        return _judge(code, words, "blocked", CURE_LOGIN if code == NEEDS_LOGIN else CURE_SENDER)

    rejections = {}
    for box in envelope.pending.everyone:
        code, words = server.rcpt(box.address)
        if code in (421, NEEDS_LOGIN):  # about the session, not about this recipient
            return _judge(code, words, "blocked", CURE_LOGIN)
        if code not in (250, 251):
            rejections[box.key] = Rejection(_quote(code, words), temporary=code < 500)
    if len(rejections) == len(envelope.pending.everyone):
        return Delivery("rejected", rejections=rejections)

    try:
        code, words = server.data(content)
    except smtplib.SMTPDataError as error:
        return _judge(error.smtp_code, error.smtp_error, "refused")
    except OSError as error:
        return Delivery("unknown", f"The server's reply was lost: {error}")
    if code == 250:
        return Delivery("sent", provider_id=words.decode("utf-8", "replace"), rejections=rejections)
    if code < 0:
        return Delivery("unknown", "The server's reply could not be read")
    if re.search(rb"(?i)sending (quota|limit)|verified", words):  # some providers say so only now
        return _judge(code, words, "blocked", CURE_SENDER)
    return _judge(code, words, "too large" if code == TOO_LARGE else "refused")


def _judge(code: int, words: bytes | str, if_permanent: Kind, cure: str = "") -> Delivery:
    detail = f"The server answered {_quote(code, words)}"
    return Delivery(if_permanent, detail, cure) if code >= 500 else Delivery("deferred", detail)


def _quote(code: int, words: bytes | str) -> str:
    return f"{code} {words.decode('utf-8', 'replace') if isinstance(words, bytes) else words}"
