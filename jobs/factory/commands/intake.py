"""`tick factory import`, `record` and `void`: parse, call, print."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jobs.factory import intake
from jobs.factory.intake.settings import FIELDS, Kind
from minutely import Site, UsageError
from minutely.cli import emit_json, pass_site

if TYPE_CHECKING:
    from jobs.factory.intake.by_hand import Recorded
    from jobs.factory.records import Table


class KindChoice(click.Choice[str]):
    """Singular or plural: one imports `incidents`, and reports on an `incident`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        twins = (kind for kind in self.choices if kind.removesuffix("s") == value.removesuffix("s"))
        return super().convert(next(twins, value), param, ctx)


_source = click.option(
    "--source", metavar="NAME", help="Such as a line. Equal rows of two sources both count."
)


@click.command("import")
@click.argument("kind", type=KindChoice(list(FIELDS)))
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Say what would happen, and store nothing.")
@click.option("--column", "pairs", metavar="FIELD=HEADER", multiple=True, help="The column of a field.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="For dates like 03/04/2027.")
@click.option("--decimal", type=click.Choice(["point", "comma"]), help="For numbers like 1.234.")
@click.option("--encoding", metavar="NAME", help="Of a CSV file that is not UTF-8, such as cp1252.")
@click.option("--sheet", metavar="NAME", help="Where several sheets hold records.")
@_source
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@pass_site
def import_(
    site: Site, kind: Kind, file: Path, pairs: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Import a CSV or xlsx file: all of it, or nothing. Rows that are already known add nothing.

    \b
    The fields, whose headers may be in any case and order:
      employees   id, name, and birth_date or age
      production  date and/or time, product, quantity; optionally id
      incidents   date and/or time, type; optionally employee, cost, id

    \b
    tick factory import employees staff.xlsx
    tick factory import production march.csv --column product=Article --source line2
    """
    import msgspec

    from jobs.factory.plant import settings_of

    columns = {}
    for pair in pairs:
        field, equals, header = pair.partition("=")
        if not equals:
            raise UsageError(f"--column {pair!r} must be FIELD=HEADER, such as product=Article.")
        columns[field.strip().lower()] = header.strip()
    with click.progressbar(
        length=100, label="Importing", file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:

        def progress(share: float) -> None:
            bar.update(max(0, round(share * 100) - bar.pos))

        done = intake.import_file(site, kind, file, columns=columns, progress=progress, **options)
    currency = settings_of(site).money
    if as_json:
        total = currency.major(int(done.total)) if kind == "incidents" else done.total
        emit_json({**msgspec.to_builtins(done), "known": done.known, "total": str(total)})
    else:
        click.echo("\n".join(done.lines(currency)))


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
    return at(own_id(_source(command)))


@record.command()
@click.argument("product")
@click.argument("quantity")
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
    _tell(
        "Production record" if kind == "production" else "Incident",
        *intake.void(site, kind, *numbers, **options),
    )


def _tell(subject: str, *changes: "Recorded") -> None:
    click.echo("\n".join([*(f"{subject} {each.id}: {each.change}." for each in changes), *changes[-1].notes]))
