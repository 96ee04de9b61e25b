"""Telling each new problem once, and once more when it clears."""

import re
import sys
from contextlib import suppress

import msgspec

from minutely import hosts
from minutely.errors import MinutelyError, Unavailable
from minutely.site import Site
from minutely.system.files import overwrite_file
from minutely.system.locks import Lock

_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")


def tell(site: Site, problems: dict[str, str]) -> bool:
    """On standard error, which cron mails even when our own mail is broken. False if it must be left.

    What was told is kept in a file, because the database may be the problem. Hosts that share a database
    also keep it there, so that only one of them tells.
    """
    path = site.state / "told.json"
    with Lock(site.state / "told.lock") as lock:
        with suppress(MinutelyError):  # Where locks do not work, that is the news.
            if not lock.take():
                return False
        try:
            told = msgspec.json.decode(path.read_bytes(), type=dict[str, str])
        except (OSError, msgspec.MsgspecError):
            told = {}
        if "database" in problems:
            problems = told | problems  # Without it, nothing is known to have cleared.
        new = {key: text for key, text in problems.items() if key not in told}
        cleared = {key: text for key, text in told.items() if key not in problems}
        if site.shared and "database" not in problems:
            own = {key: text for key, text in cleared.items() if key == "database"}
            try:
                new, cleared = hosts.share_news(site, problems)
            except Unavailable:
                return False
            cleared |= own
        news = [f"Problem: {text}" for text in new.values()]
        # The first sentence names a problem, and the rest is its cure.
        news += [f"Cleared: {_SENTENCE_END.split(text)[0]}" for text in cleared.values()]
        if news:
            print("\n".join(news), file=sys.stderr, flush=True)
        if problems.keys() != told.keys() or not path.exists():
            with suppress(OSError):
                overwrite_file(path, msgspec.json.encode(problems))
    if news and site.config.alerts.mail:
        count = f"{len(problems) or 'no'} problem{'' if len(problems) == 1 else 's'}"
        subject = f"Minutely: {count} at {site.root.name}"
        with suppress(MinutelyError):
            site.send_mail(subject, "\n\n".join([*news, f"The site is {site.root}."]), mailing_list="alerts")
            site.wake()
    return True
