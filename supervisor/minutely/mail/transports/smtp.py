"""SMTP, step by step, because it matters whether the mail may have gone when a step fails."""

import re
import smtplib
import ssl
from contextlib import closing, suppress
from typing import Any

from minutely.config.mail import HANDOVER_TIMEOUT
from minutely.errors import ConfigError
from minutely.mail.delivery import Delivery, Rejection
from minutely.mail.message import Envelope, Message
from minutely.mail.mime import render
from minutely.mail.transports import login, untrusted, without
from minutely.mail.transports.replies import CURE_LOGIN, CURE_SENDER, judge
from minutely.site.context import Context

PORTS = {"starttls": 587, "tls": 465, "none": 25}
BLOCK = 64 * 1024

CURE_SERVER = "Check mail.smtp_host, mail.smtp_port and mail.smtp_security in tick.toml."
CURE_CERTIFICATE = "Check mail.smtp_host in tick.toml. For a private CA, name its file in mail.smtp_ca_file."


class _InBlocks(smtplib.SMTP):
    def send(self, s: Any) -> None:
        """In blocks, so that the timeout limits a stall and not a slow upload as a whole."""
        for start in range(0, len(s), BLOCK):
            super().send(s[start : start + BLOCK])


class _InBlocksOverTls(_InBlocks, smtplib.SMTP_SSL):
    pass


def send(site: Context, message: Message, envelope: Envelope) -> Delivery:
    try:
        token = login.fetch_token(site)
    except ConfigError as error:
        return Delivery("blocked", error.cause, error.cure)
    outcome = _converse(site, message, envelope, token)
    return without(login.token_forms(site, token), outcome) if token else outcome


def _converse(site: Context, message: Message, envelope: Envelope, token: str | None) -> Delivery:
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
    name = envelope.sender.domain
    try:
        if security == "tls":
            server: smtplib.SMTP = _InBlocksOverTls(
                host, port, name, timeout=settings.reply_timeout, context=context
            )
        else:
            server = _InBlocks(host, port, name, timeout=settings.reply_timeout)
        with closing(server):
            if security == "starttls":
                server.starttls(context=context)  # raises if it is not offered, so nothing goes in the clear
            server.ehlo_or_helo_if_needed()
            if settings.smtp_user:
                login.log_in(server, site, token)
            outcome = _hand_over(server, envelope, content)
            with suppress(OSError):
                server.docmd("QUIT")
            return outcome
    except ssl.SSLCertVerificationError as error:
        return untrusted(host, error, CURE_CERTIFICATE)
    except smtplib.SMTPResponseException as error:
        cure = CURE_LOGIN if isinstance(error, smtplib.SMTPAuthenticationError) else CURE_SERVER
        return judge(_quote(error.smtp_code, error.smtp_error), Delivery("blocked", cure=cure))
    except OSError as error:  # smtplib's own errors are OSErrors too
        if type(error) in (smtplib.SMTPException, smtplib.SMTPNotSupportedError, ssl.SSLError):
            return Delivery("blocked", f"{host}:{port} does not suit the settings: {error}", CURE_SERVER)
        return Delivery("deferred", f"Could not reach {host}:{port}: {error}")


def _hand_over(server: smtplib.SMTP, envelope: Envelope, content: bytes) -> Delivery:
    size = [f"SIZE={len(content)}"] if server.has_extn("size") else []
    code, words = server.mail(envelope.sender.address, size)
    if code != 250:
        return judge(_quote(code, words), Delivery("blocked", cure=CURE_SENDER))

    rejections, fault = {}, None
    for box in envelope.pending.everyone:
        code, words = server.rcpt(box.address)
        if code not in (250, 251):
            verdict = judge(_quote(code, words), Delivery("rejected"))
            if code in (421, 530):  # about the session, not about this recipient
                return verdict
            if verdict.kind in ("blocked", "too large"):
                fault = verdict
            rejections[box.key] = Rejection(_quote(code, words), verdict.kind in ("deferred", "blocked"))
    if len(rejections) == len(envelope.pending.everyone):
        return fault or Delivery("rejected", rejections=rejections)

    code, words = server.docmd("DATA")
    if code != 354:
        return judge(_quote(code, words), Delivery("refused"))
    # Until the dot is out, a broken connection means that nothing was sent.
    server.send(re.sub(rb"(?m)^\.", b"..", content).removesuffix(b"\r\n") + b"\r\n.\r\n")
    try:
        code, words = _last_word(server)
    except OSError as error:
        return Delivery("unknown", f"The server's reply was lost: {error}")
    if code == 250:
        return Delivery("sent", provider_id=words.decode("utf-8", "replace"), rejections=rejections)
    if code < 0:
        return Delivery("unknown", "The server's reply could not be read")
    return judge(_quote(code, words), Delivery("refused"))


def _last_word(server: smtplib.SMTP) -> tuple[int, bytes]:
    """The reply to the whole mail, which may take much longer than any other."""
    connection = server.sock
    assert connection
    usual = connection.gettimeout()
    connection.settimeout(HANDOVER_TIMEOUT)
    reply = server.getreply()
    connection.settimeout(usual)
    return reply


def _quote(code: int, words: bytes | str) -> str:
    return f"{code} {words.decode('utf-8', 'replace') if isinstance(words, bytes) else words}"
