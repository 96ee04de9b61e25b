"""Reading a postgresql:// URL, so that its password is shown nowhere."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from minutely.errors import ConfigError, suggestion

# Without these, a server that has vanished is waited for until TCP gives up, a quarter of an hour later.
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 2,
    "tcp_user_timeout": 20_000,
    "target_session_attrs": "read-write",
}


def _refuse_unknown_parameters(url: str) -> None:
    query = url.partition("?")[2]
    if "@" in query or "password=" in query:  # What looks like a parameter may be part of a password.
        return
    known = [option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()]
    for name in re.findall(r"(?:^|&)([\w.-]{1,60})=", query):
        if name not in known:
            cause = f"database: PostgreSQL has no URL parameter {name!r}."
            raise ConfigError(cause, f"Remove it.{suggestion(name, known)}") from None


class Address:
    def __init__(self, url: str) -> None:
        try:
            given: dict[str, Any] = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            _refuse_unknown_parameters(url)
            given = {"port": "?"}
        host, port, name = (given.get(key, "") for key in ("host", "port", "dbname"))
        # A stray / or @ moves a piece of the password into these, and libpq's own errors would quote it.
        if "@" in host + name or not re.fullmatch(r"[\d,]*", port):
            raise ConfigError(
                "database: the URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, "
                "with any / @ or % of the password as %2F, %40 or %25."
            )
        self.conninfo = make_conninfo(**{**_DEFAULTS, **given, "client_encoding": "UTF8"})
        self._password = given.get("password", "")
        user = f"{given['user']}@" if "user" in given else ""
        self.shown = f"postgresql://{user}{host}{port and ':'}{port}/{name}"

    def without_password(self, text: str) -> str:
        # One that is also the user's name is given away by blotting it out.
        return text if self._password in self.shown else text.replace(self._password, "***")
