"""Details, targets, trends and unpaid types in the reports."""

import json
import re

import pytest

from factory_sites import real_config, real_plant, simulated_plant
from jobs.factory import reporting
from jobs.factory.records import Incident, Production
from minutely import ConfigError

SHAPE = """
[factory.reports.production_report]
columns = ["Line", "Scrap"]
sums = ["scrap"]
group_by = ["Line"]
""".replace('["scrap"]', '["Scrap"]')
DAY = "Production Report 2027-01-04"


def shaped(make_site, shape=SHAPE, only=("production",), **options):
    return real_plant(make_site, edit=lambda text: text + shape, only=only, **options)


def output(plant, when, quantity, product="Food", **details):
    return Production(plant.at(when), product, quantity, details=json.dumps(details))


def produce(plant, *given, **details):
    return plant.change(lambda batch: batch.add(output(plant, *given, **details)))


def lines(plant, subject):
    return set(plant.text(subject).splitlines())


def test_named_details_are_shown_summed_and_grouped_and_no_others(make_site):
    plant = shaped(make_site)
    produce(plant, "2027-01-04T01:00", 100, LINE="A", Scrap="1,5", Operator="Private Person")
    produce(plant, "2027-01-04T07:00", 200, "Textile", Line="a", Scrap="2")
    produce(plant, "2027-01-04T07:00", 50)
    plant.run_until("2027-01-05T00:00")
    path = "production/2027-01-04.xlsx"
    assert [row[4:] for row in plant.sheet(path)] == [("Line", "Scrap"), ("A", 1.5), ("a", 2), (None, None)]
    assert {
        "Scrap: 3.5",
        "- A: quantity 300, scrap 3.5",
        "- Not given: quantity 50, scrap 0",
        "- Food: night 100, morning 50, afternoon 0, evening 0",
    } <= lines(plant, DAY)
    assert "Private" not in plant.summary(path) + plant.text(DAY) + plant.text(DAY, "html")
    assert plant.differences() == [] and plant.site.problems() == {}


def test_a_sum_is_not_labelled_as_if_it_had_its_products_unit(make_site):
    plant = shaped(make_site)
    at = plant.at("2027-01-04T07:00")
    made = [
        Production(at, product, 10, unit=unit, details=json.dumps({"Scrap": scrap}))
        for product, unit, scrap in [("Jam", "kg", "2"), ("Tins", None, "3")]
    ]
    plant.change(lambda batch: batch.add_all(made))
    plant.run_until("2027-01-05T00:00")
    assert {"Scrap (products in kg): 2", "Scrap (products with no unit): 3"} <= lines(plant, DAY)


@pytest.mark.parametrize(
    ("scrap", "told"), [("some", "not all of it is numbers: 'some'"), ("1,234", "decimal")]
)
def test_a_sum_is_never_guessed(make_site, scrap, told):
    plant = shaped(make_site)
    produce(plant, "2027-01-04T01:00", 100, Line="A", Scrap=scrap)
    produce(plant, "2027-01-04T02:00", 100, Line="A", Scrap="3")
    plant.run_until("2027-01-05T00:00")
    assert told in plant.text(DAY) and "Scrap:" not in plant.text(DAY)
    assert plant.sheet("production/2027-01-04.xlsx")[1][-1] == scrap


def test_a_wide_rows_details_count_once_and_a_corrected_one_makes_a_revision(make_site):
    plant = shaped(make_site)
    table = "Date,Product,night,morning,afternoon,evening,Scrap,Line\n2027-01-04,Food,1,2,3,4,{},A\n"
    plant.box.set_clock("2027-01-04T23:00")
    for scrap, subject in (5, DAY), (6, f"{DAY} (revision 2)"):
        (plant.box.root / "log.csv").write_text(table.format(scrap) + "2027-01-04,Textile,,2,3,4,5,A\n")
        plant.box.command("factory", "import", "production", plant.box.root / "log.csv", "--replace")
        plant.run_until("2027-01-05T00:00")
        assert {"Total quantity: 19", f"Scrap: {scrap + 5}"} <= lines(plant, subject)
    assert plant.differences() == []


def test_wide_rows_with_equal_details_each_count_once_whatever_their_units(make_site):
    plant = shaped(make_site)
    rows = "2027-01-04,1,2,5,A\n2027-01-04,3,4,5,A\n2027-01-04,,6,5,B\n"
    (plant.box.root / "log.csv").write_text("Date,Jam (kg),Oil (l),Scrap,Press\n" + rows)
    plant.box.set_clock("2027-01-04T23:00")
    plant.box.command("factory", "import", "production", plant.box.root / "log.csv", "--wide", "product")
    plant.run_until("2027-01-05T00:00")
    assert {"Scrap (products in kg): 10", "Scrap (products in l): 5"} <= lines(plant, DAY)


def test_only_a_change_to_what_was_shown_makes_a_revision(make_site):
    def correct(**details):
        record = output(plant, "2027-01-04T01:00", 100, **details)
        plant.change(lambda batch: batch.correct(1, record, revise=False))
        plant.box.drain()
        assert plant.differences() == []
        return len(plant.files("production"))

    plant = shaped(make_site, "")
    produce(plant, "2027-01-04T01:00", 100, Line="A", Scrap="1")
    plant.run_until("2027-01-05T00:00")
    plant.box.configure(real_config(only=["production"]) + SHAPE)
    assert correct(Line="A", Scrap="2") == 1
    produce(plant, "2027-01-04T02:00", 1)
    assert correct(Line="A", Scrap="2", Operator="B") == 2
    assert correct(Line="A", Scrap="2", Operator="C") == 2
    assert correct(Line="A", Scrap="3", Operator="C") == 3
    assert "100, Line A, Scrap 3; was 2027-01-04 01:00, Food, 100, Line A, Scrap 2." in plant.text(
        f"{DAY} (revision 3)"
    )
    plant.box.configure(real_config(only=["production"]))
    assert correct(Line="B") == 3


def test_a_name_that_no_record_or_trigger_has_is_told(make_site):
    plant = shaped(make_site)
    produce(plant, "2027-01-04T01:00", 100, Line="A", Scraps="1")
    plant.run_until("2027-01-05T00:00")
    assert "No record of this period has Scrap." in lines(plant, DAY)
    assert "'Scrap', which no record has" in plant.site.problems()["factory.detail:production_report"]
    produce(plant, "2027-01-05T01:00", 100, Scrap="1")
    plant.run_until("2027-01-06T00:00")
    assert plant.site.problems() == {}
    with pytest.raises(ConfigError, match="Did you mean 'production_report'"):
        shaped(make_site, SHAPE.replace("production_report", "production"))


def test_overtime_counts_for_the_month_and_not_for_the_next_day(make_site):
    plant = real_plant(
        make_site,
        "2027-01-09T00:00",
        lambda text: text.replace('# "Food" = 400000', "Food = 100"),
        only=["production"],
    )
    for when, quantity in ("2026-12-30", 999), ("2027-01-09", 450), ("2027-01-10", 60), ("2027-01-11", 90):
        plant.produce(f"{when}T07:00", quantity)
    plant.run_until("2027-01-12T00:00")
    assert {
        "Total quantity: 150",
        "Of target: 90.0%",
        "- Closed days: quantity 60, share 40.0%",
        "Month to date, of target: 75.0%",  # Eight days are open from the 1st to the 11th.
        "- Food: quantity 600, of target 75.0%",
    } <= lines(plant, "Production Report 2027-01-11")


def test_the_weekly_and_monthly_reports_that_init_offers(make_site):
    def edit(text):
        text = re.sub(r"(?m)^# (\[triggers\.|at =|calendar =|job =)", r"\1", text)
        return text + '[mail.lists.weekly_incident]\nto = "safety@example.com"\n'

    plant = real_plant(make_site, "2027-01-31T12:00", edit)
    plant.produce("2027-01-26T07:00", 5)
    plant.produce("2027-01-18T07:00", 4)
    plant.injure("2027-01-27T07:00", cost=100)
    plant.run_until("2027-02-01T00:00")
    assert {"- Mon 25 Jan: 0", "- Tue 26 Jan: 5", "Previous period: 4"} <= lines(
        plant, "Production Report 2027-W04"
    )
    assert {"- Mon 18 Jan: 4", "Total quantity: 9"} <= lines(plant, "Production Report 2027-01")
    assert "- Wed 27 Jan: incidents 1, cost to company ₦1.00" in lines(plant, "Incident Report 2027-01")
    assert plant.mail("Incident Report 2027-W04")["To"] == "safety@example.com"
    assert [each.path for each in reporting.on_demand(plant.site, "production", "2027-01", False)] == [
        "production/2027-01.xlsx"
    ]
    assert plant.differences() == []


def unpaid(*types):
    return lambda text: text.replace('# unpaid_types = ["Near miss"]', f"unpaid_types = {list(types)}")


def test_a_near_miss_resets_only_its_own_days(make_site):
    plant = real_plant(make_site, "2027-01-12T00:00", unpaid("near miss"), only=["incident"])
    plant.injure("2027-01-02T01:00")
    plant.injure("2027-01-12T01:00", kind="Near miss")
    plant.run_until("2027-01-12T04:00")
    said = lines(plant, "Incident Report 2027-01-12 00:00")
    assert {"Days since the last, unpaid types aside: 10", "- Burn: 10", "- Near miss: 0"} <= said
    assert plant.site.problems() == {} and not any("tariff" in line for line in said)


def test_unpaid_types_and_the_incidents_behind_each_amount(make_site):
    plant = real_plant(make_site, "2027-01-30T00:00", only=["compensation"])
    plant.injure("2027-01-05T01:00", 100, kind="Machine Fault")
    burn = Incident(plant.at("2027-01-06T01:00"), "Burn", "1", 700, external_id="HSE-7")
    plant.change(lambda batch: batch.add(burn))
    plant.run_until("2027-02-01T00:00")
    plant.box.configure(unpaid("Machine Fault")(real_config(only=["compensation"])))
    plant.injure("2027-02-05T01:00", 900, kind="Machine Fault")
    plant.injure("2027-02-06T01:00", 200)
    plant.change(lambda batch: batch.correct(2, burn._replace(type="Machine Fault")))
    plant.run_until("2027-03-01T00:00")
    path = "compensation/2027-02.xlsx"
    assert [(row[2], *row[4:7]) for row in plant.sheet(path, "Incidents")[1:]] == [
        ("HSE-7", "Burn", -7, "voided or moved"),
        (None, "Burn", 2, None),
    ]
    assert plant.sheet(path)[1][6] == -5 and "Carried forward -5" in plant.summary(path)
    assert plant.differences() == []


def test_the_simulated_plant_shows_lines_scrap_and_severity(make_site):
    plant = simulated_plant(make_site, "2027-01-04T18:00")
    plant.run_until("2027-01-05T00:00")
    assert {"By Line"} <= lines(plant, f"{DAY} (simulated)")
    assert plant.sheet("production/2027-01-04.xlsx")[0][-2:] == ("Line", "Scrap")
    assert re.search(
        r"04 Jan \S+ · .+ · Line: Line . · Severity: ", plant.summary("incident/2027-01-04_1800.xlsx")
    )
    assert "By Severity" in plant.summary("incident/2027-01-04_1800.xlsx")
