"""Checks of a site and its host, each with a cure. One that cannot be made does not stop the others."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from minutely.api.site import Site
from minutely.errors import ConfigError, MinutelyError
from minutely.hosting.doctor import host
from minutely.hosting.doctor import site as of_site
from minutely.hosting.doctor.findings import Finding

T = TypeVar("T")

_OF_HOST = {
    "python": host.python,
    "sqlite": host.sqlite,
    "locks": host.locks,
    "file system": host.disk_kind,
    "disk space": host.disk_space,
    "web root": host.web_root,
}
_OF_SITE = {
    "jobs": of_site.jobs,
    "database": of_site.database,
    "hosts": of_site.other_hosts,
    "mail": of_site.mail,
    "alerts": of_site.alerts,
    "chores": of_site.periodic_chores,
}


def examine(root: Path, now: str | None = None) -> list[Finding]:
    if not (root / "tick.toml").exists():
        Site(root)  # Raises, with the cure.
    # First, because opening a site closes its state folder to others.
    permissions = _run("permissions", host.permissions, root)
    site, fault = None, None
    try:
        site = Site(root, now)
        if site.plan.config_error:
            raise ConfigError(f"{site.plan.config_error} The site goes on with the last good config.")
    except (MinutelyError, OSError) as error:
        fault = Finding("problem", _cause(error), "Mend that, and run `tick doctor` again.", "config")
    found = [fault or Finding("ok", "tick.toml and .env are sound.", check="config")]
    try:
        for name, site_check in _OF_SITE.items():
            found += _run(name, site_check, site) if site else [_unchecked(name)]
        for name, of_host in _OF_HOST.items():
            found += _run(name, of_host, root)
        found += (
            _run("file system", host.database_place, site) + _run("pooler", host.pooler, site) if site else []
        )
        ticking = of_site.Ticking(root, site)
        found += (
            permissions + _run("cron", of_site.cron, ticking) + _run("detached", of_site.survival, ticking)
        )
        return found
    finally:
        if site:
            with suppress(MinutelyError):
                site.close()


def _run(name: str, check: Callable[[T], Iterator[Finding]], subject: T) -> list[Finding]:
    found: list[Finding] = []
    try:
        found.extend(check(subject))
    except (MinutelyError, OSError) as error:
        found.append(Finding("problem", _cause(error), "Mend that, and run `tick doctor` again."))
    return [msgspec.structs.replace(finding, check=name) for finding in found]


def _unchecked(name: str) -> Finding:
    return Finding("unknown", "Not checked.", "Mend the config first.", name)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error.filename or 'The host says'}: {error.strerror or error}."
    return str(error)
