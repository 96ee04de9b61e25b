"""Making a factory's site."""

import json
from datetime import date
from pathlib import Path

from jinja2 import StrictUndefined, Template

from jobs.factory import simulation
from jobs.factory.batch import changing
from jobs.factory.intake.folders import make_folders
from jobs.factory.settings import FactorySettings
from minutely import Site, create_site


def config_text(timezone: str, since: date | None) -> str:
    """The tick.toml of the default plant: a real one from the day `since`, or else a simulated one."""
    settings = FactorySettings()
    text = Path(__file__).with_name("tick.toml.jinja").read_text("utf-8")
    template: Template = Template(
        text, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    return template.render(
        settings=settings,
        simulated=since is None,
        since=since,
        # These JSON values are TOML too.
        simulate=json.dumps(since is None),
        timezone=json.dumps(timezone),
        products=json.dumps(settings.products),
    )


def create_factory(path: Path, timezone: str, since: date | None) -> Site:
    site = create_site(path, config_text(timezone, since))
    # Even an empty batch stores whether the site is simulated.
    with site.transaction() as tx, changing(site, tx, "tick factory init", simulated=since is None) as batch:
        if since is None:
            simulation.hire(batch)
    if since is not None:
        make_folders(site)
    return site
