"""What the tests of schedules share."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from minutely import firing
from minutely.state.ticks import TickHistory
from minutely.store import triggers

BERLIN = ZoneInfo("Europe/Berlin")

PLANT = """
[calendars.plant]
days = ["mon", "tue", "wed", "thu", "fri", "sat"]
shifts = { night = "00:00-04:00", morning = "06:00-10:00", noon = "12:00-16:00", evening = "18:00-22:00" }
closed = ["12-24", "12-25", "12-31", "01-01"]
"""

NOTE = {"note": "from minutely import job\n\n@job\ndef note(**args):\n    return args\n"}


def trigger(name, rule, **keys):
    """A [triggers.NAME] table that runs the job `note`."""
    more = "".join(
        f"{key.rstrip('_')} = {str(value).lower() if value is True else repr(value)}\n"
        for key, value in keys.items()
    )
    return f'\n[triggers.{name}]\njob = "note"\n{rule}\n{more}'


def at(text, zone=UTC):
    moment = datetime.fromisoformat(text)
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)


def face(moment, zone=UTC):
    """A datetime or Unix seconds as `MM-DD HH:MM`, with seconds if it has any."""
    seconds = moment.timestamp() if isinstance(moment, datetime) else moment
    return f"{datetime.fromtimestamp(seconds, zone):%m-%d %H:%M:%S}".removesuffix(":00")


def next_few(rule, after, count):
    found = []
    while len(found) < count and (after := rule.next_after(after)):
        found.append(after)
    return found


def tick_at(sandbox, *moments, drain=False):
    for moment in moments:
        sandbox.set_clock(moment)
        sandbox.drain() if drain else sandbox.tick()


def fired(sandbox, name=None):
    sql = "SELECT * FROM jobs WHERE trigger_name IS NOT NULL ORDER BY id"
    return [job for job in sandbox.site.query(sql) if name in (None, job["trigger_name"])]


def dues(sandbox, name=None, zone=UTC):
    return [face(job["due_at"], zone) for job in fired(sandbox, name)]


def periods(sandbox, name=None):
    return [(face(job["period_start"]), face(job["period_end"])) for job in fired(sandbox, name)]


def skips(sandbox):
    rows = sandbox.site.query("SELECT first_at, last_at, count, reason FROM trigger_skips ORDER BY first_at")
    return [(face(first), face(last), count, reason) for first, last, count, reason in rows]


def ticked(last, gap):
    """The history of a host that ticks every `gap` seconds."""
    return TickHistory([last - 2 * gap, last - gap, last] if gap else [])


def next_due(site):
    return next((due for _, due in triggers.upcoming(site.db, 1)), None)


def problems(site, tick_gap=None):
    return {each.key: str(each) for each in firing.problems(site, ticked(0, tick_gap))}
