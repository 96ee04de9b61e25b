"""Telling what commands have printed, for those whose `tell` asks for it."""

import os
import sys
from contextlib import suppress

from minutely.api.site import Site
from minutely.errors import MinutelyError
from minutely.monitor import alerts
from minutely.slots import untold
from minutely.state.files import TOLD_LOCK
from minutely.system.locks import Lock


def tell(site: Site) -> bool:
    """Print it where alerts go. False if that has to be left to another tick."""
    complete = True
    with Lock(site.state / TOLD_LOCK) as lock:
        with suppress(MinutelyError):
            if not lock.take():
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
                    alerts.mail_later(site, text)
                    complete = False
            # Cron gives the tick its own MAILTO, and mails what the tick prints to that.
            if output.mail_to and output.mail_to != os.environ.get("MAILTO") and "mail" in site.plan.values:
                try:
                    site.send_mail(subject, text, to=output.mail_to)
                    site.wake()
                except MinutelyError as error:
                    print(f"This could not be mailed to its MAILTO: {error}", file=sys.stderr)
    return complete
