"""What a stopped site would do once it is started. Looking changes nothing."""

from collections import defaultdict
from collections.abc import Iterator

from minutely.api.site import Site
from minutely.firing.catch_up import catch_up
from minutely.mail import outbox
from minutely.state import ticks
from minutely.store import mails, snapshots
from minutely.supervision.reconciler import wanted_services
from minutely.times import readable

MOST = 20


def outlook(site: Site) -> Iterator[tuple[str, list[str]]]:
    db, now = site.db, site.time()
    yield "Fire", _firings(site)
    waiting = [
        f"{name}: {count:,} waiting" + (f", from {readable(first, site.zone)}" if first > now else "")
        for name, count, first in snapshots.waiting(db)
    ]
    if waiting[MOST:]:
        waiting[MOST:] = [f"and {len(waiting) - MOST:,} more; see `tick jobs`"]
    yield "Run", waiting
    unsent = [f"mail {mail.id}: {mail.subject}" for mail in mails.newest(db, "waiting", MOST)][::-1]
    if (more := mails.counts(db)["waiting"] - len(unsent)) > 0:
        unsent.append(f"and {more:,} more; see `tick mail list`")
    yield "Send", [*unsent, outbox.note(site) or f"Mail goes out by {site.config.mail.transport}."]
    yield "Start", [f"the service {name}" for name in wanted_services(site)]


def _firings(site: Site) -> list[str]:
    """Each trigger's decisions in a dry run. Of a long catch-up, only the ends."""
    decisions: dict[str, list[str]] = defaultdict(list)
    history = ticks.history(site.state)
    catch_up(site, lambda line: decisions[line.partition(": ")[0]].append(line), history, dry_run=True)
    lines = []
    for subject, each in decisions.items():
        if len(each) > 6:
            each[3:-2] = [f"{subject}: and {len(each) - 5:,} more, up to"]
        lines += each
    return lines
