"""Which notices are news. A failure is if its cause is new or all had seemed well, but a flood is not."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from minutely.problems import Problem
from minutely.site.context import Context
from minutely.store import notices
from minutely.store.db.database import Database
from minutely.store.notices import Notice
from minutely.times import DAY, HOUR

PROMPT = 5
"""So many times a day one job's failures are told at once. After that they are gathered for an hour."""
MOST_CAUSES = 5
MOST_REMEMBERED = 50
REMEMBERED = 7 * DAY


def take(site: Context, problems: Mapping[str, Problem], told: Collection[str]) -> tuple[list[str], bool]:
    """The lines to tell, which now count as told, and whether that is all.

    `told` has the summaries of the problems that have been told, or are about to be.
    """
    db, now, complete = site.db, site.time(), True
    lines: list[str] = []
    if not any(unseen or key not in problems for key, unseen in notices.keys(db).items()):
        return [], True
    with db.transaction():
        db.lock("told")
        by_key = defaultdict(list)
        for notice in notices.every(db):
            by_key[notice.key].append(notice)
        for key, each in by_key.items():
            seen = [notice for notice in each if notice.told_at is not None]
            unseen = [notice for notice in each if notice.told_at is None]
            if each[0].job is None:
                lines += dict.fromkeys(f"Notice: {notice.problem}" for notice in each)
                notices.remove(db, each)
            elif key not in problems:
                # They were dismissed or are routine. Or the latest came after the look, and is told next.
                notices.remove(db, [*seen, *unseen[:-1]])
                notices.mark(db, unseen[-1:], 0)
            elif unseen and _is_flood(seen, now):
                complete = False
            elif unseen:
                lines += _failures(db, problems[key], problems[key].summary in told, seen, unseen, now)
    return lines, complete


def _is_flood(seen: list[Notice], now: float) -> bool:
    times = {notice.told_at for notice in seen if notice.told_at and 0 <= now - notice.told_at < DAY}
    return len(times) >= PROMPT and now - max(times) < HOUR


def _failures(
    db: Database, problem: Problem, is_told: bool, seen: list[Notice], unseen: list[Notice], now: float
) -> list[str]:
    remembered = [notice for notice in seen if notice.told_at and now - notice.told_at < REMEMBERED]
    known, last = {_kind(notice.quote) for notice in remembered}, unseen[-1]
    new = {kind: notice for notice in unseen if (kind := _kind(notice.quote)) not in known}
    if not new and (
        not notices.any_stands(db, last.job, max(notice.claim or 0 for notice in seen))
        or notices.succeeded_between(db, seen[-1], last)
    ):
        new = {_kind(last.quote): last}
    covered = _kind(problem.quote) if is_told and not remembered else None
    fresh = [notice for kind, notice in new.items() if kind != covered]
    lines = [notice.problem.alert for notice in fresh[-MOST_CAUSES:]]
    if (more := len(fresh) - MOST_CAUSES) > 0:
        first, newline, output = lines[-1].partition("\n")
        rest = f"{more:,} more causes are in `tick jobs --state failed --name {last.job}`."
        lines[-1] = f"{first} {rest}{newline}{output}"
    notices.mark(db, [last], 0)  # The next success is looked for from here on.
    newest = list(new.values())[-MOST_REMEMBERED:]
    notices.mark(db, newest, now)
    kept = {notice.id for notice in (*remembered, *newest, last)}
    notices.remove(db, [notice for notice in (*seen, *unseen) if notice.id not in kept])
    return lines


def _kind(error: str) -> str:
    """Errors that differ only in ids, times or counts have one cause. A status is no such number."""
    return re.sub(r"(?i)((?:http|status|code|errno|error):? \d+)|\b\w*\d[\w-]*", r"\1", error)
