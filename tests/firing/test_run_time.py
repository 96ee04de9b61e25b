"""Schedules made at run time."""

import json
from datetime import timedelta

import pytest

from minutely import UsageError, firing
from minutely.firing import catch_up, ledger
from minutely.monitor import health, page
from minutely.store import triggers

JOBS = {
    "digest": """
        from minutely import Every, current, job

        @job
        def digest(user_id=0):
            return f"{user_id} {current().period.end:%d %H:%M}"

        @job(trigger=Every("300d"))
        def coded():
            pass
    """
}
PLAIN = {"digest": JOBS["digest"].partition("@job(trigger")[0]}
TOML = '[triggers.nightly]\ncron = "0 3 1 6 *"\njob = "digest"\n'
CALENDAR = '[calendars.office]\ndays = ["mon", "tue"]\n'


@pytest.fixture
def box(make_site):
    return make_site(TOML + CALENDAR, jobs=PLAIN)


def results(box):
    return [json.loads(job["result"]) for job in box.jobs("digest")]


def at(box, time):
    box.set_clock(f"2027-01-{time}")
    box.drain()


def test_it_fires_at_its_own_hour_and_zone_until_it_is_removed(box):
    site = box.site
    site.schedule("digest:7", "digest", {"user_id": 7}, cron="0 8 * * *", timezone="Asia/Tokyo")
    site.schedule("other", "digest", every=timedelta(days=30), from_="2027-02-01")
    [listed] = site.schedules(prefix="digest:")
    assert listed[:4] == (
        "digest:7",
        "digest",
        {"user_id": 7},
        {"cron": "0 8 * * *", "timezone": "Asia/Tokyo"},
    )
    assert listed.next_due == site.preview("digest:7")[0].due
    at(box, "04T22:59")
    at(box, "04T23:00")
    assert results(box) == ["7 04 23:00"]
    assert "fired as job 1" in box.command("why", "digest:7").stdout
    assert (site.unschedule("digest:7"), site.unschedule("digest:7")) == (True, False)
    at(box, "06T00:00")
    assert (len(box.jobs()), [each.name for each in site.schedules()]) == (1, ["other"])


def test_replacing_it_with_itself_changes_nothing_and_an_edit_keeps_what_was_owed(box):
    site = box.site
    site.schedule("a", "digest", every="1h", catch_up="all")
    before = triggers.row(site.db, "a")
    box.set_clock("2027-01-04T02:30")
    site.schedule("a", "digest", {}, catch_up="all", every=3600, timezone=None)
    [same] = site.schedules()
    site.schedule(same.name, same.job, same.args, **same.keys)
    assert triggers.row(site.db, "a") == before
    site.schedule("a", "digest", {"user_id": 1}, cron="15 * * * *", catch_up="all")
    at(box, "04T03:20")
    assert results(box) == ["1 04 01:00", "1 04 02:00", "1 04 03:15"]


def test_it_is_part_of_a_transaction(box):
    box.site.schedule("kept", "digest", every="1h")
    with pytest.raises(RuntimeError), box.site.transaction() as tx:
        tx.schedule("new", "digest", every="1h")
        tx.unschedule("kept")
        assert [each.name for each in tx.schedules()] == ["new"]
        raise RuntimeError
    assert [each.name for each in box.site.schedules()] == ["kept"]


def test_a_bad_one_is_refused_and_leaves_the_good_one(make_site):
    site = make_site(TOML, jobs=JOBS).site
    site.schedule("a", "digest", every="1h")
    good = site.schedules()
    for name, job, keys, cause in [
        ("a", "digest", {"cron": "61 * * * *"}, "a is refused: cron: "),
        ("a", "digest", {"cron": "0 0 30 2 *"}, "never|February"),
        ("a", "digest", {"cron": "@reboot"}, "@reboot"),
        ("a", "digest", {}, "exactly one of cron"),
        ("a", "digest", {"every": "1h", "timezone": "Asia/Tokio"}, "timezone"),
        ("a", "digest", {"every": "1h", "timezone": ""}, "timezone is empty"),
        ("a", "digest", {"every": "1h", "calendar": "none"}, "no calendar"),
        ("a", "digest", {"every": "1h", "command": "true"}, "takes no command"),
        ("a", "digest", {"every": "1h", "jiter": "1m"}, "jitter"),
        ("a", "digest", {"every": "1h", "args": {"user": 1}}, "no argument 'user'"),
        ("a", "digets", {"every": "1h"}, "no job named"),
        ("nightly", "digest", {"every": "1h"}, "has a trigger of that name"),
        ("coded", "digest", {"every": "1h"}, "has a trigger of that name"),
        ("a b", "digest", {"every": "1h"}, "cannot name"),
    ]:
        with pytest.raises(UsageError, match=cause):
            site.schedule(name, job, **keys)
    with pytest.raises(UsageError, match="Remove it there"):
        site.unschedule("nightly")
    for prefix in (7, None):
        with pytest.raises(UsageError, match="prefix is text"):
            site.schedules(prefix)
    assert site.schedules() == good


TYPED = """
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, Literal, Optional
from minutely import job

@dataclass
class Address:
    town: str

@job(concurrency_key="{who}")
def typed(
    n: int = 0, day: date = None, price: "Decimal | None" = None, kind: Literal["a", 1] = "a",
    ids: Optional[list[int]] = None, either: date | str = "", more: dict[str, Any] = {},
    home: Address | None = None, who="all",
):
    pass
"""


def test_it_refuses_just_the_args_that_would_fail_the_job(make_site):
    box = make_site(jobs={"typed": TYPED})
    tried = [
        {key: value}
        for key in ("n", "day", "price", "kind", "ids", "either", "more")
        for value in (None, True, 1, "1", 1.5, "a", "2027-01-04", ["1"], ["a"], {"a": 1})
    ]
    refusals = []
    for args in tried:
        try:
            box.site.schedule("a", "typed", args, every="1d")
            refusals.append(None)
        except UsageError as error:
            refusals.append(str(error).removeprefix("The schedule a is refused: ").partition(":")[0])
    box.site.enqueue_many("typed", tried)
    box.drain()
    assert refusals == [job["error"] and job["error"].partition(":")[0] for job in box.jobs("typed")]
    assert 15 < refusals.count(None) < 30


def test_a_class_of_the_apps_is_checked_where_this_site_has_been_imported(make_site):
    box, other = make_site(jobs={"typed": TYPED}), make_site(jobs={"typed": TYPED.replace("town", "city")})
    box.site.enqueue("typed")
    box.drain()
    box.site.schedule("a", "typed", {"home": {"town": "Kano"}}, every="1d")
    other.site.schedule("a", "typed", {"home": {"city": "Kano"}}, every="1d")
    with pytest.raises(UsageError, match="argument 'home' of typed does not fit"):
        box.site.schedule("a", "typed", {"home": {"city": "Kano"}}, every="1d")


def test_it_is_checked_against_an_edit_that_has_just_been_made(make_site):
    box = make_site(jobs={"typed": TYPED})
    box.site.enqueue("typed")
    box.drain()
    (box.root / "jobs" / "typed.py").write_text(TYPED.replace("n: int = 0", "n: str = ''"))
    box.site.schedule("a", "typed", {"n": "seven"}, every="1d")
    assert box.site.schedules()[0].args == {"n": "seven"}


def test_the_args_of_a_trigger_in_tick_toml_are_checked_too(make_site):
    with pytest.raises(UsageError, match=r"triggers\.t\.args: The argument 'n' of typed does not fit"):
        make_site('[triggers.t]\nevery = "1d"\njob = "typed"\nargs = { n = "seven" }', {"typed": TYPED})


def test_a_concurrency_key_that_cannot_be_stored_is_refused_and_later_stops_nothing(make_site):
    box = make_site(jobs={"typed": TYPED})
    with pytest.raises(UsageError, match="A key is printable text"):
        box.site.schedule("a", "typed", {"who": "a\0"}, cron="0 8 * * *")
    box.site.schedule("a", "typed", {"either": "a\0"}, cron="0 8 * * *")
    box.site.schedule("b", "typed", {"either": "b"}, cron="0 8 * * *")
    (box.root / "jobs" / "typed.py").write_text(TYPED.replace("{who}", "{either}"))
    at(box, "04T08:00")
    assert [job["concurrency_key"] for job in box.jobs()] == ["trigger:a", "b"]


def test_one_that_goes_bad_harms_only_itself_and_recovers(box):
    for n, calendar in enumerate([None, "office", "office", None]):
        box.site.schedule(f"s{n}", "digest", {"user_id": n}, cron="0 8 * * *", calendar=calendar)
    with box.site.transaction() as tx:
        tx.execute("UPDATE triggers SET schedule = '[' WHERE name = 's3'")
    box.configure(TOML)
    at(box, "04T08:00")
    assert results(box) == ["0 04 08:00"]
    [problem] = [str(each) for each in health.problems(box.site).values()]
    assert "The schedule s1 cannot tell when it is due, nor can 2 more" in problem
    assert [bool(each.error) for each in box.site.schedules()] == [False, True, True, True]
    box.configure(TOML + CALENDAR)
    box.site.schedule("s3", "digest", {"user_id": 3}, cron="0 8 * * *")
    at(box, "04T08:02")
    assert (len(results(box)), health.problems(box.site)) == (4, {})


def test_one_whose_zone_is_gone_can_be_replaced(box):
    box.site.schedule("a", "digest", cron="0 8 * * *", timezone="Africa/Lagos")
    with box.site.transaction() as tx:
        for column in ("schedule", "timing"):
            tx.execute(f"UPDATE triggers SET {column} = replace({column}, 'Lagos', 'Gone')")
    at(box, "04T08:00")
    assert "'Africa/Gone' is not a time zone" in box.site.schedules()[0].error
    box.site.schedule("a", "digest", cron="0 9 * * *")
    at(box, "04T09:00")
    assert (results(box), health.problems(box.site)) == (["0 04 09:00"], {})


def test_it_follows_an_edit_of_the_sites_zone(box):
    box.site.schedule("a", "digest", cron="0 12 * * *")
    box.tick()
    box.configure('timezone = "Asia/Tokyo"')
    box.tick()
    at(box, "04T12:00+09:00")
    assert results(box) == ["0 04 12:00"]


def test_a_trigger_that_takes_its_name_wins_and_that_is_told(box):
    box.site.schedule("a", "digest", {"user_id": 1}, cron="0 8 * * *")
    box.configure(f'{TOML}{CALENDAR}[triggers.a]\ncron = "0 9 * * *"\njob = "digest"')
    box.tick()
    at(box, "04T09:00")
    assert list(health.problems(box.site)) == ["trigger:taken:a"]
    box.configure(TOML + CALENDAR)
    box.tick()
    at(box, "05T08:00")
    assert results(box) == ["0 04 09:00", "1 05 08:00"]


def test_it_can_be_paused_run_and_backfilled(box):
    box.site.schedule("a", "digest", cron="0 8 * * *")
    assert box.command("pause", "a").returncode == 0
    at(box, "04T09:00")
    assert (box.jobs(), box.site.schedules()[0].paused) == ([], True)
    assert "paused" in box.command("why", "a").stdout
    assert box.command("run", "a").stdout == "1\n"
    assert "Queued 2" in box.command("backfill", "a", "--from", "2026-12-01", "--until", "2026-12-03").stdout
    box.site.unschedule("a")
    box.site.schedule("a", "digest", cron="0 8 * * *")
    assert not box.site.schedules()[0].paused


@pytest.mark.parametrize("change", ["remove", "replace", "other"])
def test_a_change_between_a_ticks_reading_and_writing_is_not_undone(box, monkeypatch, change):
    site, still_waiting = box.site, triggers.still_waiting
    site.schedule("a", "digest", {"user_id": 1}, every="1h")
    box.advance("1h")

    def meanwhile(*args):
        monkeypatch.undo()
        if change == "remove":
            site.unschedule("a")
        else:
            site.schedule("a" if change == "replace" else "b", "digest", {"user_id": 2}, every="1h")
        return still_waiting(*args)

    monkeypatch.setattr(triggers, "still_waiting", meanwhile)
    box.drain()
    assert results(box) == {"remove": [], "replace": ["2 04 01:00"], "other": ["1 04 01:00"]}[change]
    assert len(site.schedules()) == {"remove": 0, "replace": 1, "other": 2}[change]


def test_many_all_fire_once_and_listings_stay_short(box, monkeypatch):
    for module in (ledger, catch_up):
        monkeypatch.setattr(module, "MOST_DUE", 40)
    with box.site.transaction() as tx:
        for n in range(150):
            tx.schedule(f"digest:{n}", "digest", {"user_id": n}, cron="0 8 * * *")
    box.set_clock("2027-01-04T08:00")
    box.tick()
    assert sorted(json.loads(job["args"])["user_id"] for job in box.jobs()) == list(range(150))
    assert not firing.is_due(box.site)
    listing = box.command("schedule").stdout
    assert listing.startswith("nightly: ")
    assert "And 140 more" in listing
    assert box.command("schedule", "--prefix", "digest:15").stdout.count("runs digest") == 1
    assert len(json.loads(box.command("schedule", "--json", "--count", 1).stdout)) == 151
    html = page.render(box.site)
    assert "nightly" in html
    assert html.count("digest:") < 30
