"""Reporting each new problem once, and once more when it clears; and notices and output, once.

What has been reported is kept in files, because the database may be the problem.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from minutely.api.site import Site
from minutely.config.sections import PRIORITY_LIMIT
from minutely.errors import MinutelyError, Unavailable
from minutely.monitor import news
from minutely.problems import DATABASE, Problem
from minutely.site.cluster import SingleHost, cluster
from minutely.slots import untold
from minutely.state.files import TOLD, TOLD_LOCK, UNMAILED
from minutely.store import lanes
from minutely.system.files import overwrite_file
from minutely.system.locks import Lock

T = TypeVar("T")

LONGEST_MAIL = 1_000_000


def report(site: Site, problems: dict[str, Problem]) -> bool:
    """Print the news on standard error, which cron mails even when our own mail is broken, and mail it.

    Returns False if some of that has to be left to another tick.
    """
    with Lock(site.state / TOLD_LOCK) as lock:
        if not _has_turn(lock):
            return False
        told = _read(site.state / TOLD, dict[str, str]) or {}
        lines, standing, complete = _gather(site, problems, told)
        if lines:
            print("\n".join(lines), file=sys.stderr, flush=True)
        if site.config.alerts.mail:
            waiting = [*_unmailed(site), *lines]
            kept = _write(site.state / UNMAILED, waiting)
            if waiting and _mail(site, waiting, len(standing)):
                _write(site.state / UNMAILED, [])
            elif waiting and not kept:
                return False  # With nowhere to keep it, it has to stay news.
            elif waiting:
                complete = False
        _write(site.state / TOLD, standing)
    return complete


def tell_outputs(site: Site) -> bool:
    """Print and mail the output of the commands whose `tell` asks for it. Returns as `report` does."""
    complete = True
    with Lock(site.state / TOLD_LOCK) as lock:
        if not _has_turn(lock):
            return False
        for output in untold.take(site):
            text = f"Job {output.job_id} ({output.name}) printed:\n{output.text}".removesuffix("\n")
            print(text, file=sys.stderr, flush=True)
            subject = f"Minutely: output of {output.name} at {site.root.name}"
            if site.config.alerts.mail:
                try:
                    site.send_mail(subject, text, mailing_list="alerts", or_default=True)
                    site.wake()
                except MinutelyError:
                    _write(site.state / UNMAILED, [*_unmailed(site), text])  # The next report mails it.
                    complete = False
            # Cron gives the tick its own MAILTO, and mails what the tick prints to that.
            if output.mail_to and output.mail_to != os.environ.get("MAILTO") and "mail" in site.plan.values:
                try:
                    site.send_mail(subject, text, to=output.mail_to)
                    site.wake()
                except MinutelyError as error:
                    print(f"This could not be mailed to its MAILTO: {error}", file=sys.stderr)
    return complete


def _has_turn(lock: Lock) -> bool:
    with suppress(MinutelyError):
        return lock.take()
    return True  # Where locks do not work, that is the news.


def _unmailed(site: Site) -> list[str]:
    return _read(site.state / UNMAILED, list[str]) or []


def _gather(
    site: Site, problems: dict[str, Problem], told: dict[str, str]
) -> tuple[list[str], dict[str, str], bool]:
    """The lines to tell, the summaries of what stands as it was first told, and whether that is all."""
    standing = {key: told.get(key, problem.summary) for key, problem in problems.items()}
    if DATABASE in problems:
        standing = told | standing  # Without it, nothing is known to have cleared.
    try:
        new, cleared = (SingleHost(site) if DATABASE in problems else cluster(site)).news(standing, told)
    except Unavailable:
        return [], told, False
    notices: list[str] = []
    complete = False
    if DATABASE not in problems:
        with suppress(Unavailable):
            notices, complete = news.take(site, problems, set(standing.values()))
    lines = [*(problems[key].alert for key in new), *notices]
    return [*lines, *(f"Cleared: {text}" for text in cleared)], standing, complete


def _mail(site: Site, lines: list[str], count: int) -> bool:
    """Put them in the outbox as one mail, which waits behind no other job."""
    subject = f"Minutely: {count or 'no'} problem{'' if count == 1 else 's'} at {site.root.name}"
    text = "\n\n".join(lines)[:LONGEST_MAIL] + f"\n\nThe site is {site.root}."
    try:
        with site.db.transaction() as db:
            mail = site.mail(site.send_mail(subject, text, mailing_list="alerts", or_default=True))
            assert mail
            lanes.set_priority(db, mail.job_id, PRIORITY_LIMIT)
    except Exception:  # Whatever keeps the outbox from taking it is a problem in its own right.
        return False
    site.wake()
    return True


def _read(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.MsgspecError):
        return None


def _write(path: Path, value: object) -> bool:
    """Even an empty one is written, so that the file has a block of the disk when that is full."""
    with suppress(OSError):
        if _read(path, object) != value:
            overwrite_file(path, msgspec.json.encode(value))
    return _read(path, object) == value
