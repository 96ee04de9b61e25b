"""The examples in the docs do what the docs say."""

import re
from pathlib import Path

import msgspec
import pytest

from minutely.schedule.settings import CalendarSettings, TriggerSettings

DOCS = Path(__file__).parents[2] / "docs"
RECIPES = (DOCS / "recipes.md").read_text(encoding="utf-8").split("\n## ")[1:]
REFERENCE = (DOCS / "schedules.md").read_text(encoding="utf-8")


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
    assert [key for key in keys if f"`{key}`" not in REFERENCE] == []
    [firing] = site_for(make_site, REFERENCE, "handover").site.preview("handover", "2027-01-05T23:00", 1)
    assert firing.due.isoformat() == "2027-01-07T14:15:00+01:00"
