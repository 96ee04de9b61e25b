from datetime import date
from decimal import Decimal

import pytest

from factory_sites import STAFF, real_config, real_plant, simulated_plant
from jobs.factory.money import find_currency
from jobs.factory.records import Employee, Incident, Production, RecordError
from minutely import ConfigError, UsageError


@pytest.fixture
def plant(make_site):
    return real_plant(make_site)


def test_a_plain_sum_is_right_after_corrections_and_voids(plant):
    first, second, _ = (plant.produce("2027-01-04T01:00", quantity) for quantity in (100, 20, 3))
    plant.change(lambda batch: batch.correct(first, Production(plant.at("2027-01-04T01:00"), "Food", 400)))
    plant.void("production", second)
    assert plant.rows("SELECT sum(quantity) FROM production") == [(403,)]
    assert plant.rows("SELECT id, ending FROM production_history ORDER BY id") == [
        (first, "corrected"),
        (second, "voided"),
    ]
    with pytest.raises(RecordError, match="has been voided"):
        plant.void("production", second)


def test_the_first_spelling_of_a_name_stands(plant):
    for name in ("Sewing ", "SEWING.", " food"):
        plant.produce("2027-01-04T01:00", 1, name)
    assert plant.rows("SELECT product FROM production ORDER BY id") == [("Sewing",), ("Sewing",), ("Food",)]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (Production(0, "Food", Decimal("0.0000001")), "not a quantity"),
        (Production(0, "Food", float("nan")), "not a quantity"),
        (Production(0, "Food", 10**15), "not a quantity"),
        (Production(0, " ", 1), "product is empty"),
        (Production(0, "a\0b", 1), "not text"),
        (Production(1e12, "Food", 1), "between the years"),
        (Incident(1.8e9, "Burn", "9"), "no employee '9'"),
        (Incident(1.8e9, "Burn", "1", -1), "0 or more"),
        (Incident(0, "Burn", "1"), "before First Worker was born"),
    ],
)
def test_a_record_that_cannot_be_stored_is_refused(plant, record, cause):
    with pytest.raises(RecordError, match=cause):
        plant.change(lambda batch: batch.add(record))


def test_cost_and_age_are_as_of_the_incident(plant):
    plant.injure("2027-01-05T23:59")
    plant.injure("2027-01-06T00:00", cost=7)
    plant.injure("2025-01-01", employee="2", kind="machine fault")
    plant.injure("2027-01-05", employee=None)
    assert plant.rows("SELECT cost, age FROM incidents ORDER BY id") == [
        (5_000_000, 36),
        (7, 37),
        (1_000_000, 38),
        (None, None),
    ]


def test_a_new_name_leaves_sent_reports_alone_but_a_new_birth_date_revises_them(plant):
    plant.injure("2027-01-04T01:00")
    plant.injure("2027-01-04T07:00")
    plant.run_until("2027-01-04T04:00")
    plant.change(lambda batch: batch.save_employees([STAFF[0]._replace(name="Renamed")]))
    assert plant.rows("SELECT employee_name FROM incidents ORDER BY id") == [("First Worker",), ("Renamed",)]
    plant.change(lambda batch: batch.save_employees([Employee("1", "Renamed", date(1980, 1, 1))]))
    plant.box.drain()
    assert plant.records("incident/2027-01-04_0000_r2.xlsx", 4)[0][2:] == ("Renamed", 47)
    assert plant.differences() == []


def test_simulated_and_real_records_never_share_a_site(plant, make_site):
    plant.box.configure(real_config().replace("simulate = false", "simulate = true"))
    with pytest.raises(ConfigError, match="records are real"):
        plant.produce("2027-01-04T01:00", 1)
    with pytest.raises(UsageError, match="records are simulated"):
        simulated_plant(make_site, "2027-01-04T00:00").produce("2027-01-04T01:00", 1)


def test_the_number_of_decimals_cannot_change_under_stored_costs(plant):
    plant.injure("2027-01-04T01:00")
    plant.box.configure(real_config().replace('"NGN"', '"JPY"'))
    with pytest.raises(ConfigError, match="every amount would change"):
        plant.injure("2027-01-04T02:00")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"NGN"', '"ngn"', "factory.currency.*Did you mean 'NGN'"),
        ('"Burn" = 50000', '"Burn" = 0.001', "factory.tariffs.Burn.*2 decimals"),
        ('"Burn" = 50000', '"Burn" = -1', "negative"),
        ('"Burn" = 50000', '"Burn" = 1\n"burn" = 2', "one name twice"),
        ('calendar = "plant"\n# An ISO', 'calendar = "plat"\n# An ISO', "factory.calendar"),
    ],
)
def test_a_wrong_setting_is_named(make_site, old, new, cause):
    with pytest.raises(ConfigError, match=cause):
        real_plant(make_site, edit=lambda text: text.replace(old, new))


@pytest.mark.parametrize(
    ("code", "amount", "units", "spelled"),
    [
        ("NGN", "1234.5", 123450, "₦1,234.50"),
        ("JPY", "-50", -50, "-JP¥50"),
        ("KWD", "1.005", 1005, "KWD 1.005"),
    ],
)
def test_each_currency_has_its_own_decimals(code, amount, units, spelled):
    currency = find_currency(code)
    assert (currency.minor(Decimal(amount)), currency.spell(units)) == (units, spelled)
