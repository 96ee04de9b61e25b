"""SendGrid's v3 mail/send, through its own client."""

import json
import logging
import re
import ssl
import urllib.request
from base64 import b64encode
from http.client import HTTPException
from io import BytesIO
from typing import Any
from urllib.error import URLError

from sendgrid import SendGridAPIClient

from minutely.config.addresses import Mailbox, Recipients
from minutely.config.mail import KEY_VARIABLE, MailSettings
from minutely.mail.delivery import Delivery
from minutely.mail.message import Envelope, Message
from minutely.mail.transports import api_key, untrusted
from minutely.site.context import Context
from minutely.times import format_duration

CURE_KEY = (
    f"Put a key with the Mail Send permission in .env as {KEY_VARIABLE}, "
    "and check that mail.sendgrid_host is the key's region."
)
CURE_QUOTA = "The SendGrid account has used up its quota. Raise its plan, or wait for the quota to renew."
CURE_SENDER = "Verify mail.sender under Sender Authentication at SendGrid, or set it to a verified address."
CURE_HOST = "Check mail.sendgrid_host in tick.toml, and any proxy between this host and SendGrid."
CURE_CERTIFICATE = "Check mail.sendgrid_host in tick.toml, and this host's CA certificates and clock."


def send(site: Context, message: Message, envelope: Envelope) -> Delivery:
    settings = site.config.mail
    host = re.sub("(/v3(/mail/send)?)?/*$", "", settings.sendgrid_host)  # The client adds that path.
    logging.getLogger("python_http_client.client").disabled = True  # it logs the key and the whole mail
    endpoint = SendGridAPIClient(api_key(site), host=host).client.mail.send
    endpoint._make_request = lambda opener, request, timeout: _open(request, settings)
    try:
        reply = endpoint.post(request_body=payload(message, envelope))
    except URLError as error:  # urllib wraps what goes wrong before the whole request is out
        if isinstance(error.reason, ssl.SSLCertVerificationError):
            return untrusted(host, error.reason, CURE_CERTIFICATE)
        return Delivery("deferred", f"Could not reach {host}: {error.reason}")
    except TimeoutError:
        return Delivery("unknown", f"{host} did not reply within {format_duration(settings.reply_timeout)}")
    except (OSError, HTTPException) as error:
        return Delivery("unknown", f"The reply of {host} was lost: {error}")
    return _judge(reply.status_code, reply.headers, reply.body, site.time())


def _open(request: urllib.request.Request, settings: MailSettings) -> Any:
    """In place of the client's own opener, which would follow a redirect and take the key along."""
    opener = urllib.request.OpenerDirector()
    if not settings.sendgrid_is_local:
        opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    # A file is sent in blocks, so the timeout limits a stall and not a slow upload as a whole.
    body = request.data
    assert isinstance(body, bytes)
    request.data = BytesIO(body)
    request.add_header("Content-Length", str(len(body)))
    return opener.open(request, timeout=settings.reply_timeout)


def _judge(status: int, headers: Any, body: bytes, now: float) -> Delivery:
    if status == 202:
        return Delivery("sent", provider_id=headers.get("X-Message-Id"))
    words = _words(body)
    detail = f"SendGrid answered {status}: {words}" if words else f"SendGrid answered {status}"
    if status == 429:
        return Delivery("deferred", detail, retry_at=_reset_time(headers, now))
    if status == 408 or status >= 500:
        return Delivery("deferred", detail)
    if status in (401, 403):
        quota, sender = (re.search(sign, words, re.IGNORECASE) for sign in ("credits|limit", "sender|verif"))
        return Delivery("blocked", detail, CURE_QUOTA if quota else CURE_SENDER if sender else CURE_KEY)
    if status < 400 or status in (404, 405, 407):
        return Delivery("blocked", detail, CURE_HOST)
    return Delivery("too large" if status == 413 else "refused", detail)


def _words(body: bytes) -> str:
    text = body.decode("utf-8", "replace")
    try:
        return "; ".join(
            f"{error['message']} ({error['field']})" if error.get("field") else error["message"]
            for error in json.loads(text)["errors"]
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        return text  # a gateway in front of the API answers in its own form


def _reset_time(headers: Any, now: float) -> float | None:
    for name, origin in (("X-RateLimit-Reset", 0.0), ("Retry-After", now)):
        if re.fullmatch("[0-9]{1,11}", value := headers.get(name, "").strip()):
            return origin + int(value)
    return None


def payload(message: Message, envelope: Envelope) -> dict[str, Any]:
    """Built by hand: the package's Mail class drops and reorders some of what it is given."""
    for file in message.attachments:
        if not file.content:  # SendGrid refuses the whole mail for an empty file, as for an empty body
            message = message.with_note(f"{file.filename} is empty, so it is not attached.")
    body: dict[str, Any] = {
        "personalizations": [
            {field: list(map(_address, boxes)) for field, boxes in group._asdict().items() if boxes}
            | {"custom_args": {"minutely_id": message.message_id[1:].partition("@")[0]}}
            for group in _groups(envelope.pending)
        ],
        "from": _address(envelope.sender),
        "subject": message.subject,
        "headers": {"Message-ID": message.message_id, "Auto-Submitted": "auto-generated"},
        "content": [{"type": "text/plain", "value": message.text or " "}],
    }
    if message.html:
        body["content"].append({"type": "text/html", "value": message.html})
    attachments = [
        {
            "content": b64encode(file.content).decode("ascii"),
            "type": str(file.content_type).partition(";")[0],  # It refuses a parameter.
            "filename": re.sub("[,;]", "_", file.filename),
            "disposition": "attachment",
        }
        for file in message.attachments
        if file.content
    ]
    return body | ({"attachments": attachments} if attachments else {})


def _groups(pending: Recipients) -> list[Recipients]:
    """Each group needs a `to`. Where there are only blind copies, each is addressed to its reader alone."""
    if pending.to:
        return [pending]
    if pending.cc:
        return [Recipients(to=pending.cc, bcc=pending.bcc)]
    return [Recipients(to=(box,)) for box in pending.bcc]


def _address(box: Mailbox) -> dict[str, str]:
    name = " ".join(re.sub("[,;]", " ", box.name).split())  # SendGrid allows neither in a name
    return {"email": box.address} | ({"name": name} if name else {})
