"""`tick move-database`."""

import sys
from contextlib import closing
from pathlib import Path

import click

from minutely.api.site import Site
from minutely.cli import pass_site, require_good_config, say
from minutely.config.sections import Config
from minutely.errors import UsageError
from minutely.store import opening
from minutely.store.db.database import Database


@click.command("move-database")
@click.option(
    "--from", "source", type=click.Path(dir_okay=False, path_type=Path), help="The file, if it is elsewhere."
)
@pass_site
def move_database(site: Site, source: Path | None) -> None:
    """Copy a stopped site's SQLite database into an empty PostgreSQL one, and verify it.

    The URL is the site's own setting, so that no password is on the command line. The SQLite file is left
    as it is.

    \b
    Example:
      tick stop
      $EDITOR .env        # TICK_DATABASE=postgresql://plant:PASSWORD@db.example.com/plant
      tick move-database
      tick start
    """
    site.require_writable()
    require_good_config(site)
    if not site.stopped:
        raise UsageError("Stop the site first, with `tick stop`.")
    if not site.shared:
        raise UsageError("Name the PostgreSQL database first: put TICK_DATABASE=postgresql://... in .env.")
    configured = Config().database if opening.is_url(site.config.database) else site.config.database
    path = (source or site.root / configured).resolve()
    if not path.is_file():
        raise UsageError("There is no such SQLite file." if source else f"{path} is missing. Give --from.")
    with closing(Database(opening.postgres(site.location, site.host, site.config.lease))) as target:
        from minutely.store.moving import move

        counts = move(path, target, site.plan.apps, _show)
    click.echo(
        f"Moved {sum(counts.values()):,} rows in {len(counts)} tables to {target.name}, and read "
        f"them back alike.\n{path} is unchanged and no longer used. Next: `tick start`."
    )


def _show(table: str) -> None:
    if sys.stderr.isatty():
        say(f"Moving {table}", err=True)
