"""`tick factory import`, `imports`, `undo`, `record` and `void`: parse, call, print."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jobs.factory import intake
from jobs.factory.intake.settings import FIELDS, OPTIONS, Kind
from minutely import Site, UsageError, readable
from minutely.cli import emit_json, pass_site, table

if TYPE_CHECKING:
    from jobs.factory.intake.by_hand import Recorded
    from jobs.factory.kinds import Table


class KindChoice(click.Choice[str]):
    """Singular or plural: one imports `incidents`, and reports on an `incident`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        twins = (kind for kind in self.choices if kind.removesuffix("s") == value.removesuffix("s"))
        return super().convert(next(twins, value), param, ctx)


def _reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command each option of `Reading`."""
    for key, (usage, purpose) in reversed(OPTIONS.items()):
        flag, _, value = usage.partition(" ")
        if not value:
            for each, text in reversed(list(zip(flag.split("|"), purpose.split("|"), strict=True))):
                command = click.option(each, is_flag=True, help=text)(command)
        elif "|" in value:
            command = click.option(flag, key, type=click.Choice(value.split("|")), help=purpose)(command)
        else:
            command = click.option(flag, key, metavar=value, multiple="=" in value, help=purpose)(command)
    return command


def _as_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """The command's options as `import_file` takes them."""
    modes = [mode for mode in ("replace", "add") if options.pop(mode)]
    if len(modes) > 1:
        raise UsageError("Give --replace or --add, not both.")
    for key, (usage, _) in OPTIONS.items():
        if "=" in usage:
            values: dict[str, list[str]] = {}
            for pair in options[key]:
                name, equals, value = map(str.strip, pair.partition("="))
                if not equals:
                    raise UsageError(f"{usage.split()[0]} {pair!r} must be {usage.split()[1]}.")
                values.setdefault(name.lower() if "FIELD" in usage else name, []).append(value)
            options[key] = {name: each if key == "where" else each[-1] for name, each in values.items()}
    return options | {"mode": modes[0] if modes else None}


@click.command("import")
@click.argument("kind", type=KindChoice(list(FIELDS)))
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Say what would happen, and store nothing.")
@_reading_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@pass_site
def import_(site: Site, kind: Kind, file: Path, as_json: bool, **options: Any) -> None:
    """Import a CSV file or a workbook: all of it, or nothing. Rows that are already known add nothing.

    Try it without options. It asks about anything that could change a total, and names the options that
    answer.

    \b
    The fields, whose headers may be in any case and order:
      employees   id, name; optionally birth_date or age
      production  date and/or time, product, quantity; optionally shift, unit, id
      incidents   date and/or time, type; optionally employee, cost, shift, id

    \b
    tick factory import employees staff.xlsx
    tick factory import production march.csv --column product=Article --replace
    """
    import msgspec

    from jobs.factory.plant import settings_of

    with click.progressbar(
        length=100, label="Importing", file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:

        def progress(share: float) -> None:
            bar.update(max(0, round(share * 100) - bar.pos))

        done = intake.import_file(site, kind, file, progress=progress, **_as_keywords(options))
    currency = settings_of(site).money
    if as_json:
        totals = {
            unit: str(currency.major(int(total)) if kind == "incidents" else total)
            for unit, total in (done.totals or {"": 0}).items()
        }
        total = None if done.total is None else next(iter(totals.values()))
        emit_json({**msgspec.to_builtins(done), "known": done.known, "total": total, "totals": totals})
    else:
        click.echo("\n".join(done.lines(currency)))


@click.command()
@click.option("--limit", type=click.IntRange(1, 2**31), default=50, help="How many. The default is 50.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@pass_site
def imports(site: Site, limit: int, as_json: bool) -> None:
    """List the latest imports, each with the number that `undo` takes.

    \b
    tick factory imports
    """
    from jobs.factory.imports import find_imports
    from jobs.factory.plant import settings_of

    settings_of(site)
    keys = ["number", "time", "kind", "source", "file", "added", "corrected", "voided", "undone"]
    rows = []
    for each in find_imports(site, last=limit):
        made, undone = (at and readable(at, site.zone)[:16] for at in (each.made_at, each.undone_at))
        counts = each.added, each.corrected, each.voided
        rows.append([each.id, made, each.kind, each.source, each.file, *counts, undone])
    if as_json:
        emit_json([dict(zip(keys, row, strict=True)) for row in rows])
    elif rows:
        table([key.capitalize() for key in keys], rows)
    else:
        click.echo("Nothing has been imported.")


@click.command()
@click.argument("number", type=int)
@pass_site
def undo(site: Site, number: int) -> None:
    """Take an import back: void what it added, and restore what it corrected or voided.

    NUMBER is from `tick factory imports`. Reports are revised, and the file can be imported again.

    \b
    tick factory undo 12
    """
    from jobs.factory.wording import counted, listed

    done = intake.undo(site, number)
    click.echo(
        f"Import {number}, {done.file}, is undone: "
        f"{counted(done.voided, 'record')} voided, {done.restored:,} restored."
    )
    if done.revised:
        click.echo(f"To be revised by the next tick: {listed(done.revised, 5)}.")


@click.group()
def record() -> None:
    """Add or correct one record by hand.

    \b
    tick factory record production Food 1200
    tick factory record incident Burn --employee E001 --at "2027-01-04 07:40"
    tick factory record employee E004 "Sample Fitter" --birth-date 1990-05-17
    """


def _occurrence(command: Callable[..., None]) -> Callable[..., None]:
    at = click.option("--at", metavar="TIME", help="Such as 2027-01-04T07:40, or a day. The default is now.")
    own_id = click.option("--id", help="Your own id for it. A known one makes this a correction.")
    source = click.option(
        "--source", metavar="NAME", help="Such as a line. Equal rows of two sources both count."
    )
    return at(own_id(source(command)))


# So that -20, a reversal, is not taken for an option.
@record.command(context_settings={"ignore_unknown_options": True})
@click.argument("product")
@click.argument("quantity")
@click.option("--unit", help="Such as kg. The default is the product's own.")
@_occurrence
@pass_site
def production(site: Site, product: str, quantity: str, **options: Any) -> None:
    """Record a quantity of a product. Decimals follow a point.

    \b
    tick factory record production Food 1200 --at 2027-01-04T07:00
    """
    _tell("Production record", intake.record_production(site, product, quantity, **options))


@record.command()
@click.argument("type")
@click.option("--employee", metavar="WHO", help="An id or a unique name. Without one, nobody is compensated.")
@click.option("--cost", metavar="AMOUNT", help="Such as 1250.50. The default is the type's tariff.")
@_occurrence
@pass_site
def incident(site: Site, type: str, **options: Any) -> None:
    """Record an incident.

    \b
    tick factory record incident Burn --employee E001 --cost 62500.50 --id I-17
    """
    _tell("Incident", intake.record_incident(site, type, **options))


@record.command()
@click.argument("id")
@click.argument("name")
@click.option("--birth-date", metavar="DATE", help="Such as 1990-05-17.")
@click.option("--age", metavar="YEARS", help="Today, in place of a birth date.")
@pass_site
def employee(site: Site, id: str, name: str, **options: Any) -> None:
    """Add an employee, or change one's details.

    \b
    tick factory record employee E004 "Sample Fitter" --birth-date 1990-05-17
    """
    _tell("Employee", intake.record_employee(site, id, name, **options))


@click.command()
@click.argument("kind", type=KindChoice(["production", "incidents"]))
@click.argument("numbers", metavar="[NUMBER]...", type=int, nargs=-1)
@click.option("--id", help="The record's own id, in place of a number.")
@click.option("--source", metavar="NAME", help="The source of that id.")
@click.option("--reason", default="", help="Kept with the record's history.")
@pass_site
def void(site: Site, kind: "Table", numbers: tuple[int, ...], **options: Any) -> None:
    """Withdraw records. No import brings them back.

    NUMBER is in a report's Record column, and is the `id` in the database.

    \b
    tick factory void production 17 18 --reason "entered twice"
    tick factory void incidents --id I-17
    """
    subject = "Production record" if kind == "production" else "Incident"
    _tell(subject, *intake.void(site, kind, *numbers, **options))


def _tell(subject: str, *changes: "Recorded") -> None:
    click.echo("\n".join([*(f"{subject} {each.id}: {each.change}." for each in changes), *changes[-1].notes]))
