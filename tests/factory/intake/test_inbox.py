"""The inbox, run by its trigger."""

import pytest
from openpyxl import load_workbook

from jobs.factory.audit import audit
from jobs.factory.intake import folders, inbox

ROWS = "time,product,quantity\n2027-01-04 07:00,Food,5\n"
LINE_2 = """
[factory.inbox.folders.line2]
kind = "production"
columns = { product = "Article" }
date_order = "dmy"
"""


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
    desk.drop("incidents/a.csv", "time,type,employee\n2027-01-04,Burn,E9\n", age=9000)
    desk.drop("employees/a.csv", "id,name,age\nE9,Ninth Worker,30\n")
    desk.drop("production/a.csv", ROWS)
    desk.drop("line2/a.csv", "time,Article,quantity\n04/01/2027 07:00,Food,5\n")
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
        desk.drop(f"production/{name}", ROWS)
    for text in (ROWS, ROWS + "2027-01-04 08:00,Food,12", ROWS + "2027-01-04 08:00,Food,1234\n"):
        desk.drop("production/a.csv", text, age=-3600)
        run(desk)
        assert desk.production() == []
    run(desk)
    assert [quantity for *_, quantity in desk.production()] == [5, 1234]
    assert {f"production/{name}" for name in ignored} < set(files(desk))
    assert problems(desk) == []


def test_a_run_that_dies_between_commit_and_move_adds_nothing_twice(desk, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    desk.drop("production/a.csv", ROWS)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folders, "move", die)
        inbox.empty_inbox(desk.site)
    assert (len(desk.production()), files(desk)) == (1, ["production/a.csv"])
    run(desk)
    assert (len(desk.production()), files(desk)[0]) == (1, "production/imported/2027-11-01_a.csv")


def test_no_kept_file_is_overwritten(desk):
    texts = [ROWS, ROWS.replace("07:", "08:"), "first bad", "second bad"]
    for text in texts:
        desk.drop("production/a.csv", text)
        run(desk)
    kept = [
        (desk.box.root / "inbox" / name).read_text("utf-8") for name in files(desk) if name.endswith(".csv")
    ]
    assert kept == texts


def test_a_rejected_file_is_a_problem_until_it_is_mended_or_removed(desk):
    for name in ("mended", "removed"):
        desk.drop(f"production/{name}.csv", ROWS.replace(",5", ",five"))
    desk.drop("production/dates.csv", ROWS.replace("2027-01-04", "05/01/2027"))
    stray = desk.drop("stray.csv", ROWS)
    for _ in range(2):
        run(desk)
        assert len(problems(desk)) == 4
    status = desk.box.command("status")
    assert status.returncode == 1
    assert "inbox/production/rejected/mended.csv was rejected: line 2: quantity 'five'" in status.stdout
    rejected = desk.box.root / "inbox/production/rejected"
    assert "is not a number" in (rejected / "removed.csv.reasons.txt").read_text("utf-8")

    desk.drop("production/rejected/mended.csv", ROWS)
    (rejected / "removed.csv").unlink()
    stray.unlink()
    config = (desk.box.root / "tick.toml").read_text("utf-8")
    desk.box.configure(config + '[factory.inbox.folders.production]\ndate_order = "dmy"\n')
    run(desk)
    assert (problems(desk), list(rejected.iterdir())) == ([], [])
    assert [at for at, *_ in desk.production()] == ["2027-01-04 07:00", "2027-01-05 07:00"]


def test_an_old_rejected_file_never_undoes_a_later_correction(works):
    export = "ID,Time,Type,Employee,Cost\nI1,2027-10-13 08:00,Cut,E1,{}\nI2,2027-10-13 09:00,Cut,{},50\n"
    works.drop("incidents/old.csv", export.format('"9,000"', "E9"))
    works.drop("incidents/longer.csv", export.format('"9,000"', "E9") + "I0,2027-10-01 08:00,Cut,E1,1\n")
    run(works)
    assert len(problems(works)) == 2
    works.drop("incidents/new.csv", export.format(90, "E3"))
    run(works)
    assert "incidents/superseded/2027-11-01_old.csv" in files(works)
    works.drop("employees/a.csv", "id,name\nE9,Ninth Worker\n")
    works.add_config('[factory.inbox.folders.incidents]\ndecimal = "point"\nmode = "replace"\n')
    run(works)
    assert works.rows("SELECT employee_id, cost FROM incidents ORDER BY id") == [("E1", 9000), ("E3", 5000)]
    (problem,) = problems(works)
    assert "longer.csv" in problem and "might undo its corrections" in problem


def test_files_that_one_question_held_up_are_imported_in_order_once_it_is_answered(works):
    for age, quantity in ((9000, 5), (8000, 6), (7000, 7)):
        works.drop(f"production/{quantity}.csv", ROWS.replace(",5", f",{quantity}"), age)
    run(works)
    assert 'mode = "replace"' in (works.box.root / "inbox/production/rejected/7.csv.reasons.txt").read_text(
        "utf-8"
    )
    works.add_config('[factory.inbox.folders.production]\nmode = "replace"\n')
    run(works)
    assert (works.production(), problems(works)) == ([("2027-01-04 07:00", "Food", 7)], [])


def test_half_a_workbook_is_superseded_by_the_whole(works):
    whole = works.xlsx(A=[line.split(",") for line in ROWS.splitlines()]).read_bytes()
    for content, count in ((whole[:2000], 1), (whole, 0)):
        works.drop("production/a.xlsx", content)
        run(works)
        assert len(problems(works)) == count


def subjects(desk, kind):
    return {mail["Subject"]: mail for mail in desk.box.mails() if mail["Subject"].startswith(kind)}


def test_a_report_says_that_a_file_is_rejected_and_is_revised_once_it_is_in(make_works):
    works = make_works(
        lambda text: text.replace('incident_report = "send"', 'incident_report = "skip"'),
        now="2027-10-13T13:52",
    )
    works.drop("incidents/log.csv", "Time,Type,Cost\n2027-10-13 08:00,Cut,much\n")
    run(works)
    run(works)
    ((subject, mail),) = subjects(works, "Incident").items()
    text = mail.get_body("plain").get_content()
    assert subject == "Incident Report 2027-10-13 06:00 (incomplete)"
    assert text.startswith("This report may be incomplete. Not imported: incidents/log.csv (rejected).")
    assert "No incidents have been recorded for this period. No file has been imported yet." in text
    assert (
        "log.csv"
        in load_workbook(works.site.reports / "incident/2027-10-13_0600.xlsx")["Summary"]["A1"].value
    )
    works.drop("incidents/rejected/log.csv", "Time,Type,Cost\n2027-10-13 08:00,Cut,5\n")
    run(works)
    assert "Incident Report 2027-10-13 06:00 (revision 2)" in subjects(works, "Incident")
    assert audit(works.site).differences == []


def test_a_report_waits_for_an_expected_file_but_not_for_ever(make_works):
    works = make_works(
        lambda text: text + '[factory.inbox.folders.production]\nexpect = "2h"\n', now="2027-10-14T05:57"
    )
    run(works)
    assert subjects(works, "Production") == {}
    works.drop("production/day.csv", ROWS.replace("01-04", "10-13"))
    works.box.advance("3m")
    works.box.drain()
    assert (
        "Total quantity: 5"
        in subjects(works, "Production")["Production Report 2027-10-13"].get_body("plain").get_content()
    )
    for now, count in (("07:59", 1), ("08:00", 2)):
        works.box.set_clock(f"2027-10-15T{now}")
        works.box.drain()
        assert len(subjects(works, "Production")) == count
    text = subjects(works, "Production")["Production Report 2027-10-14"].get_body("plain").get_content()
    assert text.startswith("No file has been imported from production since the period ended.")
    assert "The last import was on 2027-10-14 at 06:05." in text
