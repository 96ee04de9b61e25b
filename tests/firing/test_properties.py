"""Random calendars, zones, rules and ticks. Each seed is one case, the same on every run."""

import json
import random
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import pytest

from minutely import firing
from minutely.config.schedule import WEEKDAYS
from minutely.firing import definitions
from minutely.firing.timetables import timetable
from minutely.store import holds
from schedule_support import NOTE, at, fired, trigger

# Each zone with a day just before one of its clock changes, or before a month's end.
STARTS = [
    ("UTC", "2027-12-30"),
    ("Europe/Berlin", "2027-03-27"),
    ("Europe/Berlin", "2027-10-30"),
    ("America/Santiago", "2027-09-03"),
    ("America/Santiago", "2027-04-02"),
    ("America/Havana", "2027-11-06"),
    ("America/Nuuk", "2027-03-26"),
    ("Australia/Lord_Howe", "2027-10-01"),
    ("Australia/Lord_Howe", "2027-04-02"),
    ("Asia/Kathmandu", "2027-02-27"),
]
MOMENTS = (
    "shift start",
    "shift end",
    "day end",
    "week end",
    "month end",
    "first working day",
    "last working day",
)


def random_config(dice, zone, start, catch_up="all"):
    offset = dice.randrange(48)
    edges = [(edge + offset) % 48 for edge in sorted(dice.sample(range(48), 2 * dice.randint(1, 3)))]
    faces = [f"{edge // 2:02}:{edge % 2 * 30:02}" for edge in edges]
    shifts = ", ".join(f's{n} = "{faces[n]}-{faces[n + 1]}"' for n in range(0, len(faces), 2))
    closed = [f"{start + timedelta(dice.randrange(9)):%m-%d}" for _ in range(dice.randrange(3))]
    config = f'timezone = "{zone}"\n[calendars.c]\nshifts = {{ {shifts} }}\nclosed = {json.dumps(closed)}\n'
    config += f"days = {json.dumps(dice.sample(WEEKDAYS, dice.randint(3, 7)))}\n"
    rules = [f'at = "{moment}"\ncalendar = "c"' for moment in MOMENTS] + [
        f'cron = "{dice.choice(["0,30", "*/30", "#"])} {dice.choice(["0-3", "*/2", "2,23", "*"])} * * *"',
        'cron = "*/20 * * * *"\ncalendar = "c"',
        f'every = "{dice.randint(1000, 9000)}s"',
    ]
    for number, rule in enumerate(rules):
        lag = {key: dice.choice(["0s", "0s", "10m", "5h"]) for key in ("delay", "jitter")}
        config += trigger(
            f"t{number}", rule, catch_up=catch_up or dice.choice(["all", "latest", "none"]), **lag
        )
    return config


def history(sandbox, name=None):
    columns = ("trigger_name", "due_at", "period_start", "period_end", "period_label")
    return [tuple(job[column] for column in columns) for job in fired(sandbox, name)]


def assert_increasing_and_tiling(rows):
    assert all(start < end <= due for _, due, start, end, _ in rows)
    assert all(one[1] < other[1] and one[3] == other[2] for one, other in pairwise(rows))
    labels = [row[4] for row in rows if row[4]]
    assert len(labels) == len(set(labels))


def tick(sandbox, moment):
    sandbox.set_clock(moment)
    firing.fire(sandbox.site, len)


@pytest.mark.parametrize("seed", range(len(STARTS)))
def test_sparse_ticks_give_what_minutely_ticks_and_the_preview_give(make_site, seed):
    dice = random.Random(seed)
    zone, start = STARTS[seed][0], at(STARTS[seed][1])
    config, minutes = random_config(dice, zone, start), 3 * 24 * 60
    sparse, minutely = (make_site(config, jobs=NOTE, now=start) for _ in range(2))
    for minute in [0, *sorted(dice.sample(range(minutes), 6)), minutes]:
        tick(sparse, start + timedelta(minutes=minute))
    for minute in range(minutes + 1):
        tick(minutely, start + timedelta(minutes=minute))
    assert len(history(sparse)) > 30
    assert history(sparse) == history(minutely)
    assert [row[1] for row in history(sparse)] == sorted(row[1] for row in history(sparse))
    for name in sparse.site.config.triggers:
        rows = history(sparse, name)
        *expected, beyond = sparse.site.preview(name, start, len(rows) + 1)
        assert rows == [
            (name, due.timestamp(), a.timestamp(), b.timestamp(), label) for due, (a, b, label) in expected
        ]
        assert beyond.due.timestamp() > sparse.site.time()
        assert_increasing_and_tiling(rows)


@pytest.mark.parametrize("seed", [1, 2, 3, 7])
@pytest.mark.slow
def test_edits_pauses_and_a_wandering_clock_leave_no_gap_and_no_repeat(make_site, seed):
    dice = random.Random(100 + seed)
    zone, now = STARTS[seed][0], at(STARTS[seed][1])
    sandbox, before = make_site(random_config(dice, zone, now, None), jobs=NOTE, now=now), []
    for _ in range(40):
        tick(sandbox, now)
        assert history(sandbox)[: len(before)] == before
        before = history(sandbox)
        now += timedelta(minutes=dice.choice([7, 90, 400, 1500, 5000, -300]))
        name, db = f"t{dice.randrange(10)}", sandbox.site.db
        if dice.random() < 0.2:
            sandbox.configure(random_config(dice, zone, now, None))
        if dice.random() < 0.3 and not holds.lift(db, "trigger", name):
            holds.hold(db, "trigger", name, now.timestamp())
        if dice.random() < 0.7:
            db.execute("UPDATE jobs SET state = 'done'")
    assert len(before) > 30
    for name in sandbox.site.config.triggers:
        assert_increasing_and_tiling(history(sandbox, name))


@pytest.mark.parametrize("seed", range(len(STARTS)))
def test_each_instant_is_one_job_or_one_skip_and_searching_back_finds_it(make_site, seed):
    dice = random.Random(200 + seed)
    zone, start = STARTS[seed][0], at(STARTS[seed][1]).timestamp()
    sandbox = make_site(
        random_config(dice, zone, at(STARTS[seed][1]), None), jobs=NOTE, now=at(STARTS[seed][1])
    )
    for offset in [0, *sorted(dice.sample(range(9 * 86400), 25))]:
        tick(sandbox, datetime.fromtimestamp(start + offset, UTC))
        if dice.random() < 0.7:
            sandbox.site.db.execute("UPDATE jobs SET state = 'done'")
    for name in sandbox.site.config.triggers:
        table = timetable(sandbox.site, definitions.find(sandbox.site, name))
        skipped = sum(
            row[0] for row in sandbox.site.query("SELECT count FROM trigger_skips WHERE name = ?", (name,))
        )
        *settled, beyond = islice(
            table.instants(table.cursor_at(start)), len(fired(sandbox, name)) + skipped + 1
        )
        assert all(table.due(instant) <= sandbox.site.time() for instant in settled[-1:])
        assert table.due(beyond) > sandbox.site.time()
        for one, other in pairwise([*settled[:12], *([] if settled[12:] else [beyond])]):
            assert table.preceding(other) == table.latest(dice.uniform(one, other - 1)) == one
