"""Telling a monitor that the site is well. Whoever has the URL can do the same, so no error quotes it."""

from base64 import b64encode
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import Request, urlopen

from minutely.api.site import Site
from minutely.errors import MinutelyError

TIMEOUT = 10


def chore(site: Site) -> None:
    if not site.config.alerts.heartbeat:
        return
    try:
        urlopen(_request(site.config.alerts.heartbeat), timeout=TIMEOUT).close()
    except HTTPError as error:
        raise MinutelyError(f"The monitor answered with status {error.code}.") from None
    except (OSError, HTTPException, ValueError) as error:
        inner = error.args[0] if error.args and isinstance(error.args[0], OSError) else error
        raise MinutelyError(f"The monitor could not be reached ({type(inner).__name__}).") from None


def _request(url: str) -> Request:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=host).geturl(), headers={"User-Agent": "Minutely"})
    if login:
        token = b64encode(unquote_to_bytes(login)).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    return request
