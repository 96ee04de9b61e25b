"""The inbox, run by its trigger."""

import os
import time

import pytest

from jobs.factory.intake import inbox

ROWS = "time,product,quantity\n2027-01-04 07:00,Food,5\n"
LINE_2 = """
[factory.inbox.folders.line2]
kind = "production"
columns = { product = "Article" }
date_order = "dmy"
"""


def drop(desk, name, text, age=3600):
    path = desk.box.root / "inbox" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    os.utime(path, (time.time() - age,) * 2)
    return path


def run(desk):
    desk.box.tick()
    desk.box.advance("5m")
    desk.box.drain()
    assert {job["state"] for job in desk.box.jobs("import_inbox")} == {"done"}


def files(desk):
    root = desk.box.root / "inbox"
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


def problems(desk):
    return list(desk.site.problems(inbox.PROBLEMS).values())


def test_the_trigger_empties_each_folder_with_its_own_options(make_desk):
    desk = make_desk(lambda config: config + LINE_2)
    drop(desk, "incidents/a.csv", "time,type,employee\n2027-01-04,Burn,E9\n", age=9000)
    drop(desk, "employees/a.csv", "id,name,age\nE9,Ninth Worker,30\n")
    drop(desk, "production/a.csv", ROWS)
    drop(desk, "line2/a.csv", "time,Article,quantity\n04/01/2027 07:00,Food,5\n")
    run(desk)
    assert desk.production() == [("2027-01-04 07:00", "Food", 5)] * 2
    assert (desk.costs(), problems(desk)) == ([5_000_000], [])
    assert all("/imported/2027-11-01_a.csv" in name for name in files(desk))
    assert "1 added" in (desk.box.root / "inbox/line2/imported/2027-11-01_a.csv.result.txt").read_text(
        "utf-8"
    )


def test_uploads_wait_and_lock_files_are_ignored(desk):
    ignored = ["~$a.xlsx", ".~lock.a.csv#", ".a.csv.Xy12", "a.csv.part", "a.csv.filepart", "Thumbs.db"]
    for name in ignored:
        drop(desk, f"production/{name}", ROWS)
    for text in (ROWS, ROWS + "2027-01-04 08:00,Food,12", ROWS + "2027-01-04 08:00,Food,1234\n"):
        drop(desk, "production/a.csv", text, age=-3600)
        run(desk)
        assert desk.production() == []
    run(desk)
    assert [quantity for *_, quantity in desk.production()] == [5, 1234]
    assert {f"production/{name}" for name in ignored} < set(files(desk))
    assert problems(desk) == []


def test_a_run_that_dies_between_commit_and_move_adds_nothing_twice(desk, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    drop(desk, "production/a.csv", ROWS)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(inbox, "_move", die)
        inbox.empty_inbox(desk.site)
    assert (len(desk.production()), files(desk)) == (1, ["production/a.csv"])
    run(desk)
    assert (len(desk.production()), files(desk)[0]) == (1, "production/imported/2027-11-01_a.csv")


def test_no_kept_file_is_overwritten(desk):
    texts = [ROWS, ROWS.replace(",5", ",6"), "first bad", "second bad"]
    for text in texts:
        drop(desk, "production/a.csv", text)
        run(desk)
    kept = [
        (desk.box.root / "inbox" / name).read_text("utf-8") for name in files(desk) if name.endswith(".csv")
    ]
    assert kept == texts


def test_a_rejected_file_is_a_problem_until_it_is_mended_or_removed(desk):
    for name in ("mended", "removed"):
        drop(desk, f"production/{name}.csv", ROWS.replace(",5", ",five"))
    drop(desk, "production/dates.csv", ROWS.replace("2027-01-04", "05/01/2027"))
    stray = drop(desk, "stray.csv", ROWS)
    for _ in range(2):
        run(desk)
        assert len(problems(desk)) == 4
    status = desk.box.command("status")
    assert status.returncode == 1
    assert "inbox/production/rejected/mended.csv was rejected: line 2: quantity 'five'" in status.stdout
    rejected = desk.box.root / "inbox/production/rejected"
    assert "is not a number" in (rejected / "removed.csv.reasons.txt").read_text("utf-8")

    drop(desk, "production/rejected/mended.csv", ROWS)
    (rejected / "removed.csv").unlink()
    stray.unlink()
    config = (desk.box.root / "tick.toml").read_text("utf-8")
    desk.box.configure(config + '[factory.inbox.folders.production]\ndate_order = "dmy"\n')
    run(desk)
    assert (problems(desk), list(rejected.iterdir())) == ([], [])
    assert [at for at, *_ in desk.production()] == ["2027-01-04 07:00", "2027-01-05 07:00"]
