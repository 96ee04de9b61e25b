"""One module for each transport. Its `send(site, message, envelope)` makes one try and gives a Delivery."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from minutely.config.addresses import one_line
from minutely.config.mail import KEY_VARIABLE, PASSWORD_VARIABLE
from minutely.mail.delivery import Delivery
from minutely.mail.message import Envelope, Message
from minutely.site.context import Context

if TYPE_CHECKING:
    from ssl import SSLCertVerificationError

LONGEST_REPLY = 1000
NOT_STRICT = range(80, 95)
"""OpenSSL's codes for the checks that Python makes from 3.13 on."""
CURE_NOT_STRICT = (
    "Python 3.13 and later hold certificates strictly to RFC 5280. Have the CA and the server's certificate "
    "issued anew with critical basicConstraints, keyUsage and key identifiers, or use Python 3.12 until then."
)


def send(site: Context, message: Message, envelope: Envelope) -> Delivery:
    """Try the configured transport. What it gives back is fit to store and to show."""
    if cures := missing(site):
        return Delivery("blocked", cure=" ".join(cures))
    transport = import_module(f"{__name__}.{site.config.mail.transport}")
    return without(_secrets(site), transport.send(site, message, envelope))


def without(secrets: Sequence[str], outcome: Delivery) -> Delivery:
    """With the server's words cut to one line, and `secrets` taken out of them."""

    def fit(words: str) -> str:
        for secret in secrets:
            words = words.replace(secret, "***")
        return one_line(words)[:LONGEST_REPLY]

    return outcome._replace(
        detail=fit(outcome.detail),
        provider_id=outcome.provider_id and fit(outcome.provider_id),
        rejections={address: no._replace(words=fit(no.words)) for address, no in outcome.rejections.items()},
    )


def untrusted(host: str, error: "SSLCertVerificationError", cure: str) -> Delivery:
    detail = f"The certificate of {host} is not trusted: {error.verify_message}"
    return Delivery("blocked", detail, CURE_NOT_STRICT if error.verify_code in NOT_STRICT else cure)


def missing(site: Context) -> list[str]:
    """What the transport lacks before it can even try, each with its cure."""
    settings = site.config.mail
    cures = []
    if settings.transport != "file" and not settings.sender:
        cures.append('There is no sender. Add sender = "you@example.com" under [mail] in tick.toml.')
    if settings.transport == "sendgrid":
        if not (key := api_key(site)):
            cures.append(f"There is no SendGrid key. Add {KEY_VARIABLE}=... to .env.")
        elif not all("!" <= character <= "~" for character in key):
            cures.append(
                f"{KEY_VARIABLE} holds a space or a character that no key has. Paste it into .env again."
            )
    if settings.transport == "smtp":
        if not settings.smtp_host:
            cures.append(
                'There is no SMTP server. Add smtp_host = "smtp.example.com" under [mail] in tick.toml.'
            )
        if settings.smtp_user and not (password(site) or settings.smtp_token_command):
            cures.append(f"There is no password for smtp_user. Add {PASSWORD_VARIABLE}=... to .env.")
    return cures


def api_key(site: Context) -> str:
    return site.env.get(KEY_VARIABLE, "").strip()


def password(site: Context) -> str:
    return site.env.get(PASSWORD_VARIABLE, "")


def in_base64(text: str) -> str:
    from base64 import b64encode

    return b64encode(text.encode("utf-8", "surrogateescape")).decode("ascii")


def _secrets(site: Context) -> list[str]:
    """Each form in which a secret crosses the wire, since a server may quote what it was sent."""
    forms = [api_key(site)]
    if word := password(site):
        forms += [word, in_base64(word), in_base64(f"\0{site.config.mail.smtp_user}\0{word}")]
    return sorted(filter(None, forms), key=len, reverse=True)
