"""`tick factory`: parse, call, print."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from jobs.factory.commands.intake import KindChoice, import_, imports, record, undo, void
from jobs.factory.kinds import KINDS
from minutely import Site, UsageError
from minutely.cli import Group, emit_json, options, pass_site, shell_word, table

if TYPE_CHECKING:
    from jobs.factory.kinds import Kind

T = TypeVar("T")


@click.group(cls=Group, commands=[import_, imports, undo, record, void])
def factory() -> None:
    """A plant's records in, three reports out.

    \b
    tick factory demo
    tick --site plant factory init --timezone Africa/Lagos
    """


@factory.command()
@click.option("--simulate", is_flag=True, help="Make up the records, in a sandbox.")
@click.option("--timezone", metavar="ZONE", help="The plant's zone. The default is this host's.")
@click.option(
    "--since", metavar="DATE", help="Earlier incidents are history, never paid. The default is today."
)
def init(simulate: bool, timezone: str | None, since: str | None) -> None:
    """Make a factory's site, and its folder too.

    \b
    tick --site plant factory init --timezone Africa/Lagos --since 2027-01-01
    tick --site trial factory init --simulate
    """
    from datetime import datetime

    from jobs.factory.creation import create_factory
    from minutely import find_zone, host_timezone, instant

    if simulate and since:
        raise UsageError("A simulated site has no history, so it takes no --since.")
    timezone = timezone or host_timezone()
    zone = find_zone(timezone)
    first_day = None if simulate else instant(since or options().now or datetime.now(zone), zone).date()
    site = create_factory(options().site, timezone, first_day)
    tick = _tick_command(site.root)
    click.echo(f"Made a {'simulated ' if simulate else ''}factory in {site.root}, in the zone {timezone}.")
    if first_day:
        click.echo(f"Incidents before {first_day} are history, and are never paid.")
    click.echo(f"\nNext, check the shifts, currency and mail in {site.root / 'tick.toml'}, then:")
    if not simulate:
        click.echo(f"  {tick} factory import employees FILE")
    click.echo(f"  {tick} schedule\n  {tick} crontab --install")


@factory.command()
@click.argument("folder", metavar="[DIR]", default="demo", type=click.Path(file_okay=False, path_type=Path))
def demo(folder: Path) -> None:
    """Replay a simulated week, with a month end, through real ticks and workers.

    The site is made in DIR, by default ./demo. An earlier demo there is started afresh.

    \b
    tick factory demo
    """
    from collections import Counter

    from jobs.factory import demo as week
    from jobs.factory.reports import find_reports

    site = week.prepare(folder)
    click.echo(f"Replaying {week.WORDS} in {folder}")
    for now in _progress(week.TICKS, "Ticking"):
        week.tick(site.root, "--now", now, "--wait")
    week.check(site)
    reports = find_reports(site)
    counts = Counter(report.kind for report in reports)
    click.echo()
    rows: list[Sequence[object]] = [
        (f"{kind.capitalize()} reports", counts[kind], folder / "reports" / kind) for kind in KINDS
    ]
    mails = sum(report.mail_id is not None for report in reports)
    table(["", "Made", "In"], [*rows, ("Mails, as .eml files", mails, folder / "state" / "outbox")])
    tick = _tick_command(folder)
    click.echo(f"\nOpen {folder / 'reports' / 'compensation' / '2027-01.xlsx'}, then try:")
    for now, words, purpose in week.NEXT:
        click.echo(f"  {tick} --now {now} {words}".ljust(len(tick) + 53) + f"  # {purpose}")


@factory.command()
@click.argument("kind", type=KindChoice(list(KINDS)))
@click.argument("date")
@click.option("--send", is_flag=True, help="Mail it to the report's recipients.")
@pass_site
def report(site: Site, kind: "Kind", date: str, send: bool) -> None:
    """Print the path of the workbook for any period, making it if need be. It settles nothing.

    DATE is a month, a week, a day or a time. A period that was reported gives its latest revision. Any other
    gives a marked copy under another name.

    \b
    tick factory report production 2027-01-09
    tick factory report production 2027-W01
    tick factory report incident 2027-01-09T06:00 --send
    tick factory report compensation 2027-01
    """
    from jobs.factory.reporting import on_demand

    for made in on_demand(site, kind, date, send):
        click.echo(_shown(site.reports / made.path))
    if send:
        click.echo("The mail is queued, and goes with the next tick.", err=True)


@factory.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@pass_site
def audit(site: Site, as_json: bool) -> None:
    """Check that records, workbooks, settlements and mail agree, and name each difference.

    Exits with 1 if there is any.

    \b
    tick factory audit
    """
    from jobs.factory import audit as checks
    from jobs.factory.plant import settings_of
    from jobs.factory.wording import counted

    found = checks.audit(site, lambda reports: _progress(reports, "Auditing"))
    if as_json:
        emit_json({"clean": not found.differences, **found._asdict()})
    else:
        spell = settings_of(site).money.spell
        for difference in found.differences:
            click.echo(difference)
        owing = f", with {spell(found.to_recover)} of it to be recovered" if found.to_recover else ""
        verdict = counted(len(found.differences), "difference") if found.differences else "All agree"
        click.echo(
            f"{verdict}: {counted(found.records, 'record')}, {counted(found.reports, 'report')}, "
            f"{spell(found.paid)} paid{owing}."
        )
    sys.exit(1 if found.differences else 0)


@factory.command()
@pass_site
def fetch(site: Site) -> None:
    """Write the workbooks that reports/ lacks, from the copies in the database.

    \b
    tick factory fetch
    """
    from jobs.factory import reporting
    from jobs.factory.plant import check_plant
    from jobs.factory.reports import find_reports

    check_plant(site, site)
    written = [each.path for each in find_reports(site, "sha256 IS NOT NULL") if reporting.fetch(site, each)]
    click.echo("\n".join(_shown(site.reports / path) for path in written) or "No workbook is missing.")


def _progress(steps: Sequence[T], label: str) -> Iterator[T]:
    with click.progressbar(steps, label=label, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        yield from bar


def _shown(path: Path) -> str:
    """From the current folder, if it is below that."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _tick_command(folder: Path) -> str:
    """How to reach this installation and that site from the user's shell."""
    from shutil import which

    beside = which("tick", path=str(Path(sys.executable).parent))
    if beside is None:
        program = f"{shell_word(sys.executable)} -m minutely"
    elif beside == which("tick"):
        program = "tick"
    else:
        inside = Path(beside).is_relative_to(Path.cwd()) and Path(beside).parent != Path.cwd()
        program = shell_word(Path(beside).relative_to(Path.cwd()) if inside else beside)
    return f"{program} --site {shell_word(folder)}"
