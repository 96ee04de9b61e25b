"""Making, stopping and pausing a site."""

from pathlib import Path

import click

from minutely import times
from minutely.api import creation
from minutely.api.site import Site
from minutely.cli import open_site, options, pass_site, say, site_folder
from minutely.errors import ConfigError, UsageError
from minutely.state.files import SLOTS, STOPPED
from minutely.store.holds import PAUSES
from minutely.ticking import control

_kind = click.option("--kind", type=click.Choice(PAUSES), help="Which, if the name is used twice.")


def _refuse_name(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    if name and not ctx.resilient_parsing:
        raise UsageError(
            f"`tick {ctx.info_name}` acts on the whole site. "
            f"For one part of it, there are `tick pause {name}` and `tick resume {name}`."
        )


_no_name = click.argument("part", required=False, metavar="", expose_value=False, callback=_refuse_name)
_drain = click.option(
    "--drain",
    is_flag=False,
    flag_value="10m",
    metavar="[DURATION]",
    help="First let running jobs finish, for up to this long. [10m]",
)


def _let_jobs_finish(site: Site, drain: str | None, hold: bool) -> None:
    if drain is not None and not control.drain(site, times.seconds(drain), hold):
        click.echo("Some jobs did not finish in that time. They are ended, and will run again.", err=True)


@click.command()
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--timezone", metavar="ZONE", help="Such as Europe/Berlin. By default, this host's.")
def init(folder: Path | None, timezone: str | None) -> None:
    """Make a site, in this folder or in FOLDER.

    \b
    Example:
      tick init ~/mysite --timezone Europe/Berlin
    """
    zone = times.find_zone(timezone or creation.host_timezone())
    with creation.create_site(folder or options().site, creation.CONFIG.format(timezone=zone)) as site:
        click.echo(f"Made a site in {site.root}, in the zone {zone}.")
    click.echo("Next: write a job in jobs/*.py, `tick enqueue` it, and run `tick crontab --install`.")


@click.command()
@_drain
@_no_name
def stop(drain: str | None) -> None:
    """End all processes, and hold the site until `tick start`.

    A job that is ended runs again later, without having used up an attempt.

    \b
    Example:
      tick stop --drain 10m && ./migrate.sh && tick start
    """
    try:
        site = open_site()
        site.config  # noqa: B018  (after an edit, it is read only now)
    except ConfigError as error:  # Only a site that has never ticked has no good config to go by.
        state = site_folder() / "state"
        if not (site_folder() / "tick.toml").is_file() or any(state.glob(f"{SLOTS}/*.json")):
            raise
        (state / STOPPED).touch()
        say(error, err=True)
    else:
        _let_jobs_finish(site, drain, hold=True)
        control.stop(site)
    click.echo("Stopped. Nothing fires or runs until `tick start`.")


@click.command()
@click.option("--take-over", is_flag=True, help="Treat the processes of the site's earlier host as dead.")
@_no_name
@pass_site
def start(site: Site, take_over: bool) -> None:
    """Lift the hold of `tick stop`, or confirm a clock that has jumped.

    \b
    Example:
      tick start
    """
    if control.start(site, take_over):
        click.echo(f"The date is confirmed as {site.now():%Y-%m-%d}.")
    click.echo("Started. The next tick takes up the work.")


@click.command()
@_drain
@_no_name
@pass_site
def restart(site: Site, drain: str | None) -> None:
    """End all processes, and start afresh those that are needed.

    \b
    Example:
      git pull && tick restart --drain
    """
    _let_jobs_finish(site, drain, hold=False)
    click.echo("Restarted." if control.restart(site) else "The site stays stopped. See `tick start`.")


@click.command()
@click.argument("name")
@_kind
@pass_site
def pause(site: Site, name: str, kind: str | None) -> None:
    """Pause a trigger, a queue or a service.

    A trigger's firings are skipped, a queue's jobs wait, and a service's copies are ended.

    \b
    Example:
      tick pause cleanup
    """
    click.echo(f"Paused the {control.set_paused(site, name, kind, True)} {name}.")


@click.command()
@click.argument("name")
@_kind
@pass_site
def resume(site: Site, name: str, kind: str | None) -> None:
    """Resume what was paused. A trigger does not fire for the pause.

    \b
    Example:
      tick resume cleanup
    """
    click.echo(f"Resumed the {control.set_paused(site, name, kind, False)} {name}.")
