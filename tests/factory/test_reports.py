from datetime import datetime
from decimal import Decimal

import pytest

from factory_sites import real_config, real_plant
from jobs.factory import reporting
from jobs.factory.records import Production
from minutely import UsageError


@pytest.fixture
def plant(make_site):
    return real_plant(make_site)


def test_a_late_run_covers_its_own_half_open_period(plant):
    for time in ("00:00:00", "03:59:59", "04:00:00", "07:00:00"):
        plant.injure(f"2027-01-04T{time}", cost=150)
    plant.run_until("2027-01-04T09:15")
    assert plant.sheet("incident/2027-01-04_0000.xlsx") == [
        ("Time", "Incident", "Affected Worker", "Age", "Cost to company", "Employee ID", "Record"),
        (datetime(2027, 1, 4), "Burn", "First Worker", 36, 1.5, "1", "1"),
        (datetime(2027, 1, 4, 3, 59, 59), "Burn", "First Worker", 36, 1.5, "1", "2"),
    ]
    plant.run_until("2027-01-04T10:00")
    assert len(plant.records("incident/2027-01-04_0600.xlsx")) == 2


def test_saturday_is_reported_at_its_end_and_sunday_with_monday(make_site):
    plant = real_plant(make_site, "2027-01-09T00:00", only=["production"], zone="Europe/Berlin")
    plant.produce("2027-01-09T23:59", 1)
    plant.produce("2027-01-10T12:00", 0)
    plant.produce("2027-01-11T23:30Z", 3)
    plant.run_until("2027-01-13T00:00")
    assert {name: plant.records(f"production/{name}") for name in plant.files("production")} == {
        "2027-01-09.xlsx": [(datetime(2027, 1, 9, 23, 59), "Food", 1)],
        "2027-01-11.xlsx": [(datetime(2027, 1, 10, 12), "Food", 0)],
        "2027-01-12.xlsx": [(datetime(2027, 1, 12, 0, 30), "Food", 3)],
    }
    assert "Europe/Berlin" in plant.summary("production/2027-01-12.xlsx")


def test_the_mail_has_the_key_figures_and_the_file(make_site):
    plant = real_plant(
        make_site, only=["production"], edit=lambda text: text.replace('# "Food" = 400000', "food = 2000")
    )
    plant.produce("2027-01-04T01:00", 1000)
    plant.produce("2027-01-05T01:00", Decimal("1200.1"))
    plant.produce("2027-01-05T07:00", Decimal("299.9"))
    plant.produce("2027-01-05T11:00", Decimal("0.1"), "<b>Glue</b>")
    plant.run_until("2027-01-06T00:00")
    subject = "Production Report 2027-01-05"
    assert {
        "Total quantity: 1,500.1",
        "Previous period: 1,000",
        "Change: +50.0%",
        "Of target: 75.0%",
        "- night: quantity 1,200.1, share 80.0%",
        "- evening: quantity 0, share 0.0%",
        "- Outside shifts: quantity 0.1, share 0.0%",
    } <= set(plant.text(subject).splitlines())
    html = plant.text(subject, "html")
    assert "1,500.1" in html and "&lt;b&gt;Glue" in html and "<b>" not in html
    (attachment,) = plant.mail(subject).iter_attachments()
    assert attachment.get_filename() == "2027-01-05.xlsx"
    assert attachment.get_content() == (plant.site.reports / "production/2027-01-05.xlsx").read_bytes()


def test_an_empty_period_says_so_and_counts_the_days_since_the_last_incident(plant):
    plant.injure("2027-01-01T03:00")
    plant.run_until("2027-01-04T04:00")
    assert "No incidents have been recorded" in plant.summary("incident/2027-01-04_0000.xlsx")
    text = plant.text("Incident Report 2027-01-04 00:00")
    assert "No incidents have been recorded" in text and "Days since the last: 3" in text


def test_each_report_has_its_own_recipients_and_may_skip_an_empty_mail(make_site):
    def edit(text):
        text = text.replace('incident_report = "send"', 'incident_report = "skip"')
        return text + '[mail.lists.incident_report]\nto = "safety@example.com"\n'

    plant = real_plant(make_site, edit=edit)
    plant.injure("2027-01-04T07:00")
    plant.run_until("2027-01-05T00:00")
    assert sorted((mail["Subject"], mail["To"]) for mail in plant.box.mails()) == [
        ("Incident Report 2027-01-04 06:00", "safety@example.com"),
        ("Production Report 2027-01-04", "manager@example.com"),
    ]
    assert len(plant.files("incident")) == 4
    assert plant.differences() == []


def test_a_thousand_late_rows_make_one_revision_and_leave_the_sent_file(make_site):
    plant = real_plant(make_site, only=["production"])
    wrong, twice = plant.produce("2027-01-04T01:00", 5), plant.produce("2027-01-04T02:00", 6)
    plant.run_until("2027-01-06T00:00")
    sent = (plant.site.reports / "production/2027-01-04.xlsx").read_bytes()
    late = Production(plant.at("2027-01-04T07:00"), "Food", 1)
    plant.change(lambda batch: batch.add_all([late] * 1000))
    plant.box.drain()
    assert "1,000 records added" in plant.text("Production Report 2027-01-04 (revision 2)")

    plant.change(lambda batch: batch.correct(wrong, Production(plant.at("2027-01-04T01:00"), "Food", 50)))
    plant.void("production", twice)
    plant.box.drain()
    assert {
        "This replaces 2027-01-04_r2.xlsx: 1 record corrected, 1 record voided.",
        "Record 1 corrected: 2027-01-04 01:00, Food, 50; was 2027-01-04 01:00, Food, 5.",
        "Record 2 voided: 2027-01-04 02:00, Food, 6.",
        "Total quantity: 1,050",
    } <= set(plant.text("Production Report 2027-01-04 (revision 3)").splitlines())
    assert "REVISION 3" in plant.summary("production/2027-01-04_r3.xlsx")
    assert plant.files("production") == [f"2027-01-0{name}.xlsx" for name in ("4", "4_r2", "4_r3", "5")]
    assert (plant.site.reports / "production/2027-01-04.xlsx").read_bytes() == sent
    assert plant.differences() == []


def test_a_record_that_moves_revises_both_reports(plant):
    moved = plant.injure("2027-01-04T01:00")
    plant.run_until("2027-01-04T10:00")
    plant.injure("2027-01-04T07:00", correcting=moved)
    plant.box.drain()
    assert "1 record moved to another period" in plant.text("Incident Report 2027-01-04 00:00 (revision 2)")
    assert "1 record added" in plant.text("Incident Report 2027-01-04 06:00 (revision 2)")


def test_changes_that_cancel_out_or_were_never_reported_mail_nothing(plant):
    plant.run_until("2027-01-04T04:00")
    plant.void("incidents", plant.injure("2027-01-04T01:00"))
    plant.injure("2025-06-01T01:00")
    plant.injure("2027-01-02T01:00")
    plant.box.drain()
    assert len(plant.box.mails()) == 1
    assert plant.differences() == []


def test_a_retry_builds_the_closed_records_and_a_later_record_is_a_revision(plant, monkeypatch):
    plant.injure("2027-01-04T01:00")
    with monkeypatch.context() as patch:
        patch.setattr(reporting, "_mail", lambda *_: 1 / 0)
        plant.run_until("2027-01-04T04:00")
    path = plant.site.reports / "incident/2027-01-04_0000.xlsx"
    first_try = path.read_bytes()
    assert plant.box.mails() == []
    plant.injure("2027-01-04T02:00")
    plant.run_until("2027-01-04T05:00")
    assert path.read_bytes() == first_try
    assert len(plant.records("incident/2027-01-04_0000_r2.xlsx")) == 2
    assert len(plant.box.mails()) == 2
    assert plant.differences() == []


def test_an_edited_calendar_never_overwrites_a_sent_file(make_site):
    plant = real_plant(make_site, only=["incident"])
    plant.injure("2027-01-04T01:00")
    plant.injure("2027-01-04T04:30")
    plant.run_until("2027-01-04T04:10")
    plant.box.configure(real_config(only=["incident"]).replace("00:00-04:00", "00:00-05:00"))
    plant.box.tick()
    plant.run_until("2027-01-04T10:00")
    assert [plant.records(f"incident/{name}", 1) for name in plant.files("incident")] == [
        [(datetime(2027, 1, 4, 1),)],
        [(datetime(2027, 1, 4, 4, 30),)],
    ]
    assert plant.differences() == []


def test_a_name_that_is_taken_is_not_used_again(make_site):
    second = """
[calendars.late]
shifts = { night = "22:00-02:00" }
[triggers.late]
at = "day end"
calendar = "late"
job = "production_report"
"""
    plant = real_plant(make_site, "2027-01-04T03:00", lambda text: text + second, only=["production"])
    restored = plant.site.reports / "production/2027-01-04.xlsx"
    restored.parent.mkdir()
    restored.write_bytes(b"sent before a restore")
    plant.run_until("2027-01-05T02:00")
    assert plant.files("production") == [f"2027-01-04{part}.xlsx" for part in ("", "_part2", "_part3")]
    assert restored.read_bytes() == b"sent before a restore"


def test_a_job_queued_by_hand_writes_a_preview_and_closes_nothing(plant):
    plant.produce("2027-01-04T00:00", 7)
    plant.site.enqueue("production_report")
    plant.box.drain()
    assert plant.files("production") == ["2027-01-04_preview.xlsx"]
    assert "PREVIEW" in plant.summary("production/2027-01-04_preview.xlsx")
    assert plant.records("production/2027-01-04_preview.xlsx") == [(datetime(2027, 1, 4), "Food", 7)]
    assert (plant.rows("SELECT * FROM reports"), plant.box.mails()) == ([], [])


@pytest.mark.parametrize(
    ("kind", "when", "names"),
    [
        ("incident", "2027-01-04_0000", ["2027-01-04_0000"]),
        ("incident", "2027-01-04T05:00", ["2027-01-04_0600_preview"]),
        ("incident", "2025-03-03", [f"2025-03-03_{hour}00_on-demand" for hour in ("00", "06", "12", "18")]),
        ("production", "2027-01-03", ["2027-01-04_preview"]),
        ("compensation", "2026-12", ["2026-12_on-demand"]),
        ("compensation", "2027-01-20", ["2027-01_preview"]),
    ],
)
def test_any_period_can_be_had_on_demand(plant, kind, when, names):
    plant.run_until("2027-01-04T04:00")
    made = reporting.on_demand(plant.site, kind, when, send=False)
    assert [report.path for report in made] == [f"{kind}/{name}.xlsx" for name in names]
    assert all((plant.site.reports / report.path).is_file() for report in made)


@pytest.mark.parametrize("when", ["yesterday", "2027-13", "0001-01-01", "9999-12", "2027-W53"])
def test_a_wrong_date_is_refused(plant, when):
    with pytest.raises(UsageError, match=when):
        reporting.on_demand(plant.site, "production", when, send=False)


def test_a_revision_keeps_the_shifts_and_targets_of_its_day(make_site):
    def config(text, target):
        return text.replace('# "Food" = 400000', f'"Food" = {target}')

    plant = real_plant(make_site, edit=lambda text: config(text, 100), only=["production"])
    plant.produce("2027-01-04T07:00", 29.5)
    plant.run_until("2027-01-05T00:00")
    edited = real_config(only=["production"]).replace('["mon", ', "[").replace("06:00-10:00", "08:00-10:00")
    plant.box.configure(config(edited, 500))
    plant.produce("2027-01-04T07:30", 20.5)
    plant.box.drain()
    text = plant.text("Production Report 2027-01-04 (revision 2)")
    assert "Total quantity: 50\n" in text and "Of target: 50.0%" in text
    assert "morning: quantity 50," in text and "Outside shifts" not in text


def test_nothing_is_added_up_across_units(make_site):
    plant = real_plant(
        make_site, only=["production"], edit=lambda text: text.replace('# "Food" = 400000', "tea = 1000")
    )
    at = plant.at("2027-01-04T07:00")
    made = [("Tea", 500, "kg"), ("Tea", 100, None), ("Salt", 30, "kg"), ("Oil", 7, "l"), ("Tins", 9000, None)]
    plant.change(lambda batch: batch.add_all(Production(at, *each[:2], unit=each[2]) for each in made))
    plant.run_until("2027-01-05T00:00")
    text, summary = plant.text("Production Report 2027-01-04"), plant.summary("production/2027-01-04.xlsx")
    assert {
        "Total quantity (kg): 630 kg",
        "Total quantity (l): 7 l",
        "Total quantity (no unit): 9,000",
        "Of target (kg): 60.0%",
        "- morning: quantity 7 l, share 100.0%",
    } <= set(text.splitlines())
    assert "By product (kg)" in summary and "9637" not in summary and "9,637" not in text
    assert [row[-1] for row in plant.sheet("production/2027-01-04.xlsx")] == [
        "Unit",
        "kg",
        "kg",
        "kg",
        "l",
        None,
    ]
    assert plant.differences() == []


def test_a_week_gives_one_report_beside_the_week_before(make_site):
    plant = real_plant(make_site, "2027-01-20T00:00", edit=night_shifts, only=["production"])
    for when, quantity in (
        ("04T05:00", 1),
        ("04T07:00", 2),
        ("10T12:00", 4),
        ("11T07:00", 8),
        ("02T07:00", 16),
    ):
        plant.produce(f"2027-01-{when}", quantity)
    (report,) = reporting.on_demand(plant.site, "production", "2027-W01", send=False)
    assert report.path == "production/2027-W01_on-demand.xlsx"
    assert "Total quantity Previous period Change 7 16" in plant.summary(report.path)


def night_shifts(text):
    return text.replace("00:00-04:00", "22:00-06:00")


@pytest.mark.parametrize(
    ("kind", "day", "label"),
    [
        ("production", "2027-01-03", "2027-01-04"),
        ("incident", "2027-01-03", "2027-01-04T06:00"),
        ("compensation", "2026-12-01", "2026-12"),
        ("compensation", "2026-11-30", "2026-11"),
    ],
)
def test_a_date_does_not_give_the_night_shift_that_ran_into_it(make_site, kind, day, label):
    plant = real_plant(make_site, edit=night_shifts)
    assert [report.label for report in reporting.on_demand(plant.site, kind, day, send=False)] == [label]


def test_the_present_month_gives_no_days_that_are_still_to_come(plant):
    made = reporting.on_demand(plant.site, "production", "2027-01", send=False)
    assert [report.filename for report in made] == ["2027-01-02_on-demand.xlsx", "2027-01-04_preview.xlsx"]
