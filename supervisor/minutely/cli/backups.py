"""`tick backup` and `tick restore`."""

from datetime import UTC
from pathlib import Path

import click

from minutely.api.site import Site
from minutely.cli import open_site, options, pass_site, say, section, shell_word, site_folder
from minutely.errors import MinutelyError
from minutely.store import holds
from minutely.times import readable


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--secrets", is_flag=True, help="Include .env, and the secrets in tick.toml.")
@click.option("-q", "--quiet", is_flag=True, help="Print nothing unless it fails, as suits cron.")
@pass_site
def backup(site: Site, file: Path, secrets: bool, quiet: bool) -> None:
    """Write the database, reports, jobs and config to one zip file.

    The site goes on running. An earlier backup of that name is replaced once the new one is whole.

    \b
    Example:
      tick backup ~/backups/site.zip
    """
    from minutely.hosting.backups.saving import back_up

    saved = back_up(site, file, secrets)
    if not quiet:
        say(f"Wrote {saved.files:,} files to {file} ({file.stat().st_size:,} bytes).")
        if saved.withheld:
            say(f"Left out, unless you give --secrets: {_some(saved.withheld)}.")
        if saved.left_out:
            say(f"Not part of a backup: {_some(saved.left_out)}.")
    if saved.unsaved:
        raise MinutelyError(f"{file} holds all but {_some(saved.unsaved)}.", "Save those with pg_dump.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Stop the site that is there, and keep aside what is replaced.")
def restore(file: Path, force: bool) -> None:
    """Make a site from a backup, and leave it stopped.

    It lists what `tick start` would then fire, run and send.

    \b
    Example:
      tick --site ~/copy restore ~/backups/site.zip
    """
    from minutely.hosting.backups import restoring

    root = site_folder()
    done = restoring.restore(file, root, force, options().now)
    say(f"Restored the backup of {readable(done.manifest.made_at, UTC)} UTC to {root}. The site is stopped.")
    if done.aside:
        say(f"What it replaced is in {done.aside}.")
    if done.moved_from:
        say(f"Its database is now {done.database}, not {done.moved_from}, which may still be in use.")
    if done.manifest.withheld:
        say(f"The backup has no secrets. Put back what is missing: {_some(done.manifest.withheld)}.")
    if done.server:
        say(f"Its database is loaded into {done.server}.")
    elif done.manifest.postgres:
        say(f"No PostgreSQL URL is set, so its database is now {done.database}. See `tick move-database`.")
    for statement in done.failed:
        say(f"PostgreSQL refused this, so run it once what it needs is there: {statement}")
    if not (done.database or done.server):
        say("The backup has no database. Load yours with pg_restore, then see `tick --dry-run`.")
        return
    try:
        _look_ahead(open_site())
    except MinutelyError as error:
        raise MinutelyError(f"The site is restored, but cannot be read on this host yet: {error}") from None


def _look_ahead(site: Site) -> None:
    from minutely.hosting.backups.outlook import outlook
    from minutely.monitor import health

    say(f"\n`tick --site {shell_word(site.root)} start` would:")
    for title, lines in outlook(site):
        section(f"  {title}", lines or ["nothing"], 9)
    say(
        "\nWhatever the original site has done since the backup, these jobs will do, settle and send again.\n"
        "To prevent that, use `tick pause` and `tick cancel` first. Never run both sites."
    )
    if holds.held(site.db, "clock"):
        say(
            f"The backup's last tick is over 35 days before this host's date, {site.now():%Y-%m-%d}. "
            "No trigger fires until `tick start` confirms that date."
        )
    for problem in health.of_modules(site.plan):
        say(problem)


def _some(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10:,} more" if names[10:] else "")
