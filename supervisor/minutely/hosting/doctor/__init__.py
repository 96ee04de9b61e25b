"""Checks of a site and its host, each with a cure. One that cannot be made does not stop the others."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from minutely.api.site import Site
from minutely.errors import MinutelyError, in_words
from minutely.hosting.doctor import host
from minutely.hosting.doctor import site as of_site
from minutely.hosting.doctor.findings import Finding

_MEND = "Mend that, and run `tick doctor` again."
_OF_SITE = {
    "jobs": of_site.jobs,
    "database": of_site.database,
    "hosts": of_site.other_hosts,
    "mail": of_site.mail,
    "alerts": of_site.alerts,
    "chores": of_site.periodic_chores,
}
_OF_HOST = {
    "python": host.python,
    "sqlite": host.sqlite,
    "locks": host.locks,
    "file system": host.disk_kind,
    "disk space": host.disk_space,
    "web root": host.web_root,
}


def examine(root: Path, now: str | None = None) -> list[Finding]:
    """Make every check."""
    if not (root / "tick.toml").exists():
        Site(root)  # Raises, with the cure.
    # First, because opening a site closes its state folder to others.
    permissions = _run("permissions", host.permissions(root))
    site, config = _open(root, now)
    found = _run("config", [config])
    for name, check in _OF_SITE.items():
        found += _run(name, check(site) if site else [_unchecked("config")], earlier=found)
    for name, host_check in _OF_HOST.items():
        found += _run(name, host_check(root))
    if site:
        found += _run("file system", host.database_place(site))
        found += _run("pooler", host.pooler(site), earlier=found)
    found += permissions
    found += _run("cron", of_site.cron(root, site))
    found += _run("detached", of_site.survival(root, site))
    if site:
        with suppress(MinutelyError):
            site.close()
    return found


def _open(root: Path, now: str | None) -> tuple[Site | None, Finding]:
    """The site, unless it has no config to go by, and how its config stands."""
    try:
        site = Site(root, now)
        fault = site.plan.config_error
    except (MinutelyError, OSError) as error:
        return None, Finding("problem", in_words(error), _MEND)
    if fault:
        return site, Finding("problem", f"{fault} The site goes on with the last good config.", _MEND)
    return site, Finding("ok", "tick.toml and .env are sound.")


def _run(name: str, check: Iterable[Finding], earlier: Iterable[Finding] = ()) -> list[Finding]:
    """A check's findings. An error that stops it is one more, unless an `earlier` check has told of it."""
    found: list[Finding] = []
    try:
        found.extend(check)
    except OSError as error:
        found.append(Finding("problem", in_words(error), _MEND))
    except MinutelyError as error:
        told_by = next((each.check for each in earlier if each.text == error.cause), None)
        found.append(_unchecked(told_by) if told_by else Finding("problem", error.cause, error.cure or _MEND))
    return [msgspec.structs.replace(finding, check=name) for finding in found]


def _unchecked(lacking: str) -> Finding:
    return Finding("unknown", "Not checked.", f"Mend the {lacking} first.")
