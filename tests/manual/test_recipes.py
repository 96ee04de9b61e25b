"""The examples in the docs do what the docs say."""

import re
from datetime import date
from pathlib import Path

import msgspec
import pytest

from minutely.config.schedule import CalendarSettings, TriggerSettings

DOCS = Path(__file__).parents[2] / "docs"
RECIPES = (DOCS / "recipes.md").read_text(encoding="utf-8").split("\n## ")[1:]
REFERENCE, CALENDARS, IN_PYTHON, COMMANDS = (
    (DOCS / f"{name}.md").read_text(encoding="utf-8")
    for name in ("schedules", "calendars", "python-triggers", "command-jobs")
)


def blocks(text, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def site_for(make_site, text, job):
    jobs = {
        job: f"from minutely import job\n\n@job\ndef {job}():\n    pass\n",
        "recipe": blocks(text, "python"),
    }
    return make_site('timezone = "Europe/Berlin"\n' + blocks(text, "toml"), jobs=jobs)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.partition("\n")[0])
def test_a_recipe_prints_what_it_shows(make_site, recipe):
    sandbox = site_for(make_site, recipe, "report")
    examples = [example.split("\n", 1) for example in blocks(recipe, "console").split("$ tick ")[1:]]
    assert examples
    for command, shown in examples:
        done = sandbox.command(*command.split())
        assert (done.stdout, done.stderr) == (shown, "")


def test_the_reference_has_every_key_and_its_example_works(make_site):
    keys = [
        field.encode_name
        for kind in (CalendarSettings, TriggerSettings)
        for field in msgspec.structs.fields(kind)
    ]
    assert [key for key in keys if f"`{key}`" not in REFERENCE + CALENDARS + COMMANDS] == []
    [firing] = site_for(make_site, REFERENCE, "handover").site.preview("handover", "2027-01-05T23:00", 1)
    assert firing.due.isoformat() == "2027-01-07T14:15:00+01:00"


def test_the_example_of_a_calendar(make_site):
    calendar = site_for(make_site, CALENDARS, "report").site.calendar("plant")
    days = [date(2027, 1, 6), date(2027, 1, 8), date(2027, 1, 9), date(2027, 1, 16), date(2027, 12, 27)]
    assert [calendar.is_open(day) for day in days] == [False, True, True, False, False]
    assert [shift.end.hour for shift in calendar.shifts(date(2027, 1, 8))] == [12, 6]


def test_the_example_of_a_period(make_site):
    source = blocks((DOCS / "periods.md").read_text(encoding="utf-8"), "python")
    sandbox = make_site('[triggers.daily]\ncron = "0 6 * * *"\njob = "report"', jobs={"report": source})
    sandbox.tick()
    sandbox.set_clock("2027-01-04T07:00")
    sandbox.drain()
    assert sandbox.result(1) == "The report from 2027-01-03 06:00:00+00:00 to 2027-01-04 06:00:00+00:00"


def test_the_example_of_a_trigger_in_python(make_site):
    [firing] = site_for(make_site, IN_PYTHON, "report").site.preview("sync", "2027-01-08T23:30", 1)
    assert firing.due.isoformat() == "2027-01-11T00:00:00+01:00"
