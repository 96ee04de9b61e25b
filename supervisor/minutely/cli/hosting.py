"""`tick crontab` and `tick doctor`."""

import os
from pathlib import Path

import click

from minutely.cli import emit_json, json_option, open_site, options, printable

_COLOURS = {"ok": "green", "unknown": "cyan", "warning": "yellow", "problem": "red"}


@click.command()
@click.option("--install", is_flag=True, help="Put the line in your crontab, in place of the site's old one.")
@click.option("--remove", is_flag=True, help="Take the site's line out of your crontab.")
@click.option("--every", default="1m", metavar="DURATION", help="For a host with a minimum interval. [1m]")
def crontab(install: bool, remove: bool, every: str) -> None:
    """Print the site's crontab line, or install it.

    Your crontab's other lines are left alone. On Windows it is a scheduled task.

    \b
    Examples:
      tick crontab
      tick crontab --install --every 5m
    """
    from minutely.hosting import crontab
    from minutely.system.scheduler import TERMS

    if install and remove:
        raise click.UsageError("Give --install or --remove, not both.")
    if remove:
        removed = crontab.install(options().site, None)
        said = "Removed. `tick stop` ends what still runs." if removed else "The site has no line to remove."
        click.echo(said, err=True)
        return
    site = open_site()
    line = crontab.line(site.root, every)
    if install:
        said = (
            f"Installed.{TERMS.after_install}"
            if crontab.install(site.root, line)
            else "It was installed already."
        )
    click.echo(os.fsencode(line))
    if install:
        click.echo(f"{said} After three ticks, `tick doctor` shows whether it works.", err=True)


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the site and its host, and name the cure for each fault.

    Exits 1 if there is a problem, and 2 if it is in the config. Warnings do not count.

    \b
    Example:
      tick doctor
    """
    from minutely.hosting.doctor import examine

    found = examine(Path(os.path.abspath(options().site.expanduser())), options().now)
    failed = {finding.check for finding in found if finding.verdict == "problem"}
    if as_json:
        emit_json({"healthy": not failed, "checks": found})
    else:
        for finding in found:
            verdict = click.style(f"{finding.verdict:<9}", fg=_COLOURS[finding.verdict])
            lines = filter(None, [finding.text, finding.cure])
            text = printable(f"\n{'':<22}".join(lines))
            click.echo(f"{verdict}{finding.check:<13}{text}", color=False if os.getenv("NO_COLOR") else None)
    click.get_current_context().exit(2 if "config" in failed else 1 if failed else 0)
