"""A Sandbox that has the project's tasks."""

import os
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from minutely.django.project import IN_SANDBOX, site_folder
from minutely.testing import Sandbox

_LIVE = ("database", "sandbox", "triggers", "services", "alerts", "status")
_ADDRESSING = ("to", "cc", "bcc", "sender", "lists")


@contextmanager
def sandbox(now: str | datetime | None = None) -> Iterator[Sandbox]:
    """A fresh Sandbox like the project's site, without its database, triggers, services and mail server.

    now: the time at which its clock stands. By default the clock is the real one.
    """
    with TemporaryDirectory(prefix="minutely-") as folder, _like_the_site(folder, now) as made:
        yield made


@cache
def catch_the_rest() -> object:
    """Open a sandbox for as long as the process lives, for the tests that open none."""
    folder = TemporaryDirectory(prefix="minutely-")
    return folder, _like_the_site(folder.name, None)


def _like_the_site(folder: str, now: str | datetime | None) -> Sandbox:
    real = Path(site_folder(), "tick.toml")
    values = tomllib.loads(real.read_text(encoding="utf-8-sig")) if real.exists() else {"modules": []}
    values = {key: value for key, value in values.items() if key not in _LIVE}
    values["apps"] = list(dict.fromkeys(["minutely.django", *values.get("apps", [])]))
    values["mail"] = {key: value for key, value in values.get("mail", {}).items() if key in _ADDRESSING}
    # The settings are read there as they were here.
    values["pass_env"] = sorted(os.environ.keys() - {"PYTEST_CURRENT_TEST"})
    config = "".join(f"{_toml(key)} = {_toml(value)}\n" for key, value in values.items())
    has_modules = real.exists() and values.get("modules") != []
    env = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), IN_SANDBOX: "1"}
    return Sandbox(folder, config, real.parent if has_modules else None, now, env)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_toml(key)} = {_toml(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return msgspec.json.encode(value).decode()
