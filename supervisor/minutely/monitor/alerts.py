"""Reporting each new problem once, and once more when it clears."""

import sys
from contextlib import suppress

import msgspec

from minutely.api.site import Site
from minutely.errors import MinutelyError, Unavailable
from minutely.problems import DATABASE, Problem
from minutely.site.cluster import SingleHost, cluster
from minutely.state.files import TOLD, TOLD_LOCK
from minutely.system.files import overwrite_file
from minutely.system.locks import Lock


def report(site: Site, problems: dict[str, Problem]) -> bool:
    """Print the news on standard error, which cron mails even when our own mail is broken.

    What has been reported is kept in a file, because the database may be the problem. Returns False if
    the news has to be left to another tick.
    """
    path, standing = site.state / TOLD, {key: problem.summary for key, problem in problems.items()}
    with Lock(site.state / TOLD_LOCK) as lock:
        with suppress(MinutelyError):  # Where locks do not work, that is the news.
            if not lock.take():
                return False
        try:
            told = msgspec.json.decode(path.read_bytes(), type=dict[str, str])
        except (OSError, msgspec.MsgspecError):
            told = {}
        if DATABASE in problems:
            standing = told | standing  # Without it, nothing is known to have cleared.
        try:
            new, cleared = (SingleHost(site) if DATABASE in problems else cluster(site)).news(standing, told)
        except Unavailable:
            return False
        news = [*(f"Problem: {problems[key]}" for key in new), *(f"Cleared: {text}" for text in cleared)]
        if news:
            print("\n".join(news), file=sys.stderr, flush=True)
        if standing.keys() != told.keys() or not path.exists():
            with suppress(OSError):
                overwrite_file(path, msgspec.json.encode(standing))
    if news and site.config.alerts.mail:
        count = f"{len(standing) or 'no'} problem{'' if len(standing) == 1 else 's'}"
        subject = f"Minutely: {count} at {site.root.name}"
        with suppress(MinutelyError):
            site.send_mail(
                subject,
                "\n\n".join([*news, f"The site is {site.root}."]),
                mailing_list="alerts",
                or_default=True,
            )
            site.wake()
    return True
