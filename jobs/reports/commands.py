"""`tick report`: parse, call, print."""

from pathlib import Path

import click

from minutely import Site
from minutely.cli import pass_site


@click.command()
@click.argument("name")
@click.argument("date", required=False)
@click.option("--send", is_flag=True, help="Mail it to the report's recipients.")
@pass_site
def report(site: Site, name: str, date: str | None, send: bool) -> None:
    """Run the query of [reports.NAME] now, and print the path of its workbook.

    DATE is a month, a week, a day or a time. Without it you get a preview of the present period.

    \b
    tick report sales
    tick report sales 2027-W01 --send
    """
    from jobs.reports import reporting

    built = reporting.on_demand(site, name, date)
    click.echo(built.path.relative_to(Path.cwd()) if built.path.is_relative_to(Path.cwd()) else built.path)
    if send:
        with site.transaction() as tx:
            reporting.mail(tx, built)
        click.echo("The mail is queued, and goes with the next tick.", err=True)
