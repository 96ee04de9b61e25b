"""`tick crontab` and `tick doctor`."""

import os
from typing import BinaryIO

import click

from minutely.cli import emit_json, json_option, open_site, options, printable, say, site_folder
from minutely.errors import UsageError

_COLOURS = {"ok": "green", "unknown": "cyan", "warning": "yellow", "problem": "red"}


@click.command()
@click.option("--install", is_flag=True, help="Put the line in your crontab, in place of the site's old one.")
@click.option("--remove", is_flag=True, help="Take the site's line out of your crontab.")
@click.option("--every", default="1m", metavar="DURATION", help="For a host with a minimum interval. [1m]")
@click.option("--import", "importing", is_flag=True, help="Print your crontab, or FILE, as triggers.")
@click.argument("file", required=False, type=click.File("rb"))
def crontab(install: bool, remove: bool, every: str, importing: bool, file: BinaryIO | None) -> None:
    """Print the site's crontab line, install it, or import the other lines.

    Your crontab's other lines are left alone. On Windows it is a scheduled task.

    \b
    Examples:
      tick crontab
      tick crontab --install --every 5m
      tick crontab --import >> tick.toml
    """
    from minutely.hosting import crontab
    from minutely.system.scheduler import TERMS

    if install + remove + importing > 1 or (file and not importing):
        raise click.UsageError(
            "Give only one of --install, --remove and --import, and FILE only with --import."
        )
    if importing:
        return _import(file)
    if remove:
        removed = crontab.install(site_folder(), None)
        said = "Removed. `tick stop` ends what still runs." if removed else "The site has no line to remove."
        click.echo(said, err=True)
        return
    site = open_site()
    line = crontab.line(site.root, every)
    is_new = install and crontab.install(site.root, line)
    click.echo(os.fsencode(line))
    if install:
        said = f"Installed.{TERMS.after_install}" if is_new else "It was installed already."
        click.echo(f"{said} After three ticks, `tick doctor` shows whether it works.", err=True)


def _import(file: BinaryIO | None) -> None:
    from minutely.hosting.importer import LARGEST, Import
    from minutely.system import scheduler

    if file is None:
        lines = scheduler.listing()
    elif len(data := file.read(LARGEST + 1)) > LARGEST or b"\0" in data:
        raise UsageError(f"{file.name} is not a crontab, which is UTF-8 text of at most 1 MB.")
    else:
        lines = data.decode("utf-8-sig", errors="surrogateescape").split("\n")
    is_site = (site_folder() / "tick.toml").exists()
    imported = Import(lines, open_site().plan if is_site else None)
    click.echo(imported.toml.encode(), nl=False)
    say("\n".join(imported.advice), err=True)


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

    found = examine(site_folder(), options().now)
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
