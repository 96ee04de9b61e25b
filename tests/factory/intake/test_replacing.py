"""Exports that are sent again, undoing an import, and incidents that cannot be priced yet."""

import json
import random
from collections import Counter
from contextlib import suppress

import pytest

from jobs.factory import closing, unpaid
from jobs.factory.audit import audit
from jobs.factory.batch import changing
from jobs.factory.intake import Refused, record_employee, record_incident, undo, void
from jobs.factory.periods import periods_named
from jobs.factory.records import Production
from minutely import UsageError, instant


def log(*rows, head="Time,Product,Quantity"):
    return head + "".join(f"\n2027-10-{row}" for row in rows) + "\n"


def hurt(*rows):
    return log(*rows, head="Time,Type,Employee,Cost")


def quantities(desk):
    return [quantity for *_, quantity in desk.production()]


FIRST = log("13 07:00,Tea,1000", "13 09:00,Tea,20", "13 15:00,Tea,500")


def test_a_changed_export_is_a_question_and_a_longer_one_is_not(works):
    works.load("production", FIRST)
    for changed, replaced, added in [
        (FIRST.replace("1000", "100"), [100, 20, 500], 1620),
        (FIRST.replace("09:00", "09:30"), [1000, 20, 500], 1540),
        (log("13 07:00,Tea,1000", "13 15:00,Tea,500"), [1000, 500], 1520),
    ]:
        refusal = works.refusal("production", changed)
        assert '--replace   (inbox: mode = "replace")' in refusal and "--add" in refusal
        with works.trial():
            works.load("production", changed, mode="replace")
            assert quantities(works) == replaced
        with works.trial():
            works.load("production", changed, mode="add")
            assert sum(quantities(works)) == added
    assert works.counts("production", log("13 15:00,Tea,500", "13 16:00,Tea,1")) == (1, 0, 1)


def test_replacing_keeps_to_its_days_and_its_source(works):
    works.load("production", log("13 07:00,Tea,1"), source="other")
    for text in (
        log("12 07:00,Tea,2", "13 03:00,Tea,3"),
        log("13 07:00,Tea,4", "13 09:00,Tea,5", "14 03:00,Tea,6"),
    ):
        works.load("production", text, mode="replace")
    works.load("production", log("14 07:00,Tea,7"), mode="replace")
    assert works.load("production", log("13 09:00,Tea,5", "14 03:00,Tea,8"), mode="replace").removed == 1
    assert quantities(works) == [2, 3, 1, 5, 8, 7]


def test_a_row_that_was_cancelled_since_is_voided(works):
    text = log("13 07:00,Tea,1,OK", "14 07:00,Tea,2,OK", head="Time,Product,Qty,Status")
    works.load("production", text)
    text = text.replace("2,OK", "2,Cancelled")
    assert "--replace" in works.refusal("production", text, where={"status": "ok"})
    works.load("production", text, mode="replace", where={"status": "ok"})
    assert quantities(works) == [1]


def test_details_tell_rows_apart_and_may_be_filled_in_later(works):
    head = "Time,Product,Qty,Line,Remark"
    assert works.counts("production", log("13 07:00,Tea,5,1,", head=head)) == (1, 0, 0)
    assert works.counts("production", log("13 07:00,Tea,5,2,", head=head)) == (1, 0, 0)
    assert works.counts("production", log("13 07:00,Tea,5,2,", "13 07:00,Tea,5,1.0,wet", head=head)) == (
        0,
        0,
        2,
    )
    assert works.counts("production", log("13 07:00,Tea,5", "13 07:00,Tea,5")) == (0, 0, 2)
    edited = log("13 07:00,Tea,5,2,", "13 07:00,Tea,5,1,dry", head=head)
    assert "--replace" in works.refusal("production", edited)
    assert works.counts("production", edited, mode="replace") == (0, 1, 1)
    stored = [json.loads(text) for (text,) in works.rows("SELECT details FROM production ORDER BY id")]
    assert stored == [{"Line": "1", "Remark": "dry"}, {"Line": "2"}]
    assert audit(works.site).differences == []


def test_records_of_the_first_release_match_their_rows_and_move_to_their_shifts(works):
    site, at = works.site, instant("2027-10-13T06:00", works.site.zone).timestamp()
    wall = int(instant("2027-10-13T00:00Z", site.zone).timestamp())
    with site.transaction() as tx, changing(site, tx, "import of old.csv") as batch:
        batch.add_all(Production(at, "Tea", n, fingerprint=f"{wall}|tea||{n}") for n in (5, 5, 2))
    plain = log("13,Tea,5,a", "13,Tea,5,b", "13,Tea,2,c", head="Date,Product,Qty,Line")
    assert works.counts("production", plain) == (0, 0, 3)
    fuller = log(
        "13,Tea,5,early,kg", "13,Tea,5,late,kg", "13,Tea,2,early,t", head="Date,Product,Qty,Shift,Unit"
    )
    assert works.counts("production", fuller) == (0, 2, 1)
    assert works.counts("production", fuller) == (0, 0, 3)
    assert [(at[11:], n) for at, _, n in works.production()] == [("06:00", 5), ("06:00", 2000), ("14:00", 5)]


@pytest.mark.parametrize("mode", [None, "add", "replace"])
def test_half_an_upload_and_then_the_whole_give_the_right_total(works, mode):
    for size in range(FIRST.index("\n") + 1, len(FIRST)):
        with works.trial():
            with suppress(Refused):
                works.load("production", FIRST[:size], mode=mode)
            works.load("production", FIRST, mode=mode)
            assert quantities(works) == [1000, 20, 500], FIRST[:size]


def test_a_corrected_incident_is_owed_once(works):
    first = hurt("13 08:00,Cut,E1,400")
    works.load("incidents", first)
    for old, new in (("08:00", "08:15"), ("400", "300"), ("E1", "E3")):
        assert "--replace" in works.refusal("incidents", first.replace(old, new))
        with works.trial():
            assert works.counts("incidents", first.replace(old, new), mode="replace") == (0, 1, 0)


def settle(desk, month):
    (period,) = periods_named(desk.site, "compensation", month)
    closing.close(desk.site, "compensation", period, "compensation_report")


@pytest.mark.parametrize("with_ids", [False, True])
def test_any_sequence_of_replacing_exports_leaves_the_last_and_pays_each_incident_once(works, with_ids):
    for seed in range(4):
        chance = random.Random(seed)

        def value(kind, chance=chance):
            return [
                f"2027-01-{chance.randint(4, 6):02} {chance.choice(['01:30', '07:00', '07:15', '23:00'])}",
                chance.choice(["Tea", "Oil"] if kind == "production" else ["Cut", "Burn"]),
                chance.choice(["E1", "E3"]),
                str(chance.randint(1, 3)),
                chance.choice(["", "a", "b"]),
            ]

        with works.trial():
            for kind, head, name, who, number in (
                ("production", "Product,Worker,Quantity", "product", "''", "quantity"),
                ("incidents", "Type,Employee,Cost", "type", "employee_id", "cost / 100"),
            ):
                # The log keeps its first and last days, as a file speaks only for the days that it has.
                ends = {-day: [f"2027-01-0{day} 12:30", *value(kind)[1:]] for day in (4, 6)}
                rows, exports = {}, []
                for month in range(1, 10):
                    for _ in range(chance.randint(1, 4)):
                        row = rows.setdefault(own := chance.randrange(12), value(kind))
                        at = chance.randrange(7)
                        rows |= {own: [*row[:at], *value(kind)[at : at + 1], *row[at + 1 :]]}
                        rows = {key: each for key, each in rows.items() if key != own or at < 6}
                    rows = chance.choice(exports) if exports and chance.random() < 0.25 else rows
                    exports.append(dict(rows))
                    lines = [",".join([f"N{own}"] * with_ids + row) for own, row in (ends | rows).items()]
                    chance.shuffle(lines)
                    text = "\n".join(["ID," * with_ids + f"Time,{head},Note", *lines, ""])
                    done = works.load(kind, text, mode="replace")
                    if chance.random() < 0.3:
                        undo(works.site, done.number)
                        works.load(kind, text, mode="replace")
                    found = works.rows(f"SELECT occurred_at, {name}, {who}, {number}, details FROM {kind}")
                    assert Counter(
                        (*row[:4], json.loads(row[4] or "{}").get("Note", "")) for row in found
                    ) == Counter(
                        (instant(at, works.site.zone).timestamp(), what, whom * (who != "''"), int(n), note)
                        for at, what, whom, n, note in (ends | rows).values()
                    ), seed
                    if kind == "incidents":
                        settle(works, f"2027-{month:02}")
                        paid = "SELECT incident_id, sum(amount) FROM compensation_items GROUP BY 1"
                        net = {record: amount for record, amount in works.rows(paid) if amount}
                        assert net == dict(works.rows("SELECT id, cost FROM incidents")), seed
            assert [each for each in audit(works.site).differences if "not built" not in each] == []


def test_undo_takes_an_import_back_with_revisions(make_works):
    works = make_works(now="2027-10-13T16:30")
    works.box.tick()
    first = works.load("production", FIRST).number
    works.box.set_clock("2027-10-14T06:00")
    works.box.drain()
    second = works.load("production", log("13 07:00,Tea,100", "13 10:00,Oil,3"), mode="replace").number
    works.box.drain()
    with pytest.raises(UsageError, match=f"First undo {second}"):
        undo(works.site, first)
    assert "1 record voided, 3 restored" in works.box.command("factory", "undo", str(second)).stdout
    works.box.drain()
    assert works.rows("SELECT id, quantity FROM production ORDER BY id") == [(1, 1000), (2, 20), (3, 500)]
    assert (works.site.reports / "production/2027-10-13_r3.xlsx").is_file()
    listed = json.loads(works.box.command("factory", "imports", "--json").stdout)
    assert [(each["added"], each["voided"], bool(each["undone"])) for each in listed[1:]] == [
        (3, 0, False),
        (1, 2, True),
    ]
    for number, words in ((second, "already"), (99, "no import 99"), (1, "never removed")):
        with pytest.raises(UsageError, match=words):
            undo(works.site, number)
    undo(works.site, first)
    assert (works.production(), works.counts("production", FIRST)) == ([], (3, 0, 0))
    works.box.drain()
    assert audit(works.site).differences == []


def test_replacing_does_not_bring_back_what_was_voided_by_hand(works):
    works.load("production", FIRST)
    void(works.site, "production", 2)
    assert (works.load("production", FIRST, mode="replace").voided, quantities(works)) == (1, [1000, 500])


def test_an_injury_that_cannot_be_priced_is_stored_and_is_a_problem_until_it_is_settled(works):
    def problems():
        return " ".join(works.site.problems(unpaid.PROBLEMS).values())

    text = hurt(
        "13 08:00,Burn,New Starter,", "13 09:00,Slip,E1,", "13 10:00,Burn,Van driver,7", "13 11:00,Burn,E1,"
    )
    done = works.load("incidents", text)
    assert (done.added, len(done.unpaid)) == (4, 3)
    assert "record 1, 3" in problems() and "Slip" in problems() and "Starter" not in problems()
    assert "unpaid" in record_incident(works.site, "Burn", employee="Same Name", id="x").notes[0]
    record_incident(works.site, "Burn", employee="E3", id="x")
    record_employee(works.site, "E7", "New Starter")
    config = (works.box.root / "tick.toml").read_text("utf-8").replace('"Burn" =', '"Slip" = 9\n"Burn" =')
    works.box.configure(config.replace("[factory]\n", '[factory]\noutsiders = ["van driver"]\n'))
    settle(works, "2027-10")
    assert works.rows("SELECT employee_id, amount FROM compensations ORDER BY 1") == [
        ("E1", 5_000_900),
        ("E7", 5_000_000),
    ]
    assert (problems(), works.counts("incidents", text)) == ("", (0, 0, 4))
