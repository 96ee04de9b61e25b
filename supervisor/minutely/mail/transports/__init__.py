"""One module for each transport. Its `send(site, message, envelope)` makes one try and gives an Delivery."""

from importlib import import_module

from minutely.config.addresses import one_line
from minutely.config.mail import KEY_VARIABLE, PASSWORD_VARIABLE
from minutely.mail.delivery import Delivery
from minutely.mail.message import Envelope, Message
from minutely.site.context import Context

LONGEST_REPLY = 1000


def send(site: Context, message: Message, envelope: Envelope) -> Delivery:
    """Try the configured transport. What it gives back is fit to store and to show."""
    if cures := missing(site):
        return Delivery("blocked", cure=" ".join(cures))
    transport = import_module(f"{__name__}.{site.config.mail.transport}")
    outcome: Delivery = transport.send(site, message, envelope)
    secrets = _secrets(site)

    def fit(words: str) -> str:
        for secret in secrets:
            words = words.replace(secret, "***")
        return one_line(words)[:LONGEST_REPLY]

    return outcome._replace(
        detail=fit(outcome.detail),
        provider_id=outcome.provider_id and fit(outcome.provider_id),
        rejections={address: no._replace(words=fit(no.words)) for address, no in outcome.rejections.items()},
    )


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
        if settings.smtp_user and not password(site):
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
