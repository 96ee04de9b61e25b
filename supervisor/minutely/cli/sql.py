"""`tick sql`."""

import csv
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import click
import msgspec

from minutely.api.site import Site
from minutely.cli import json_option, pass_site, printable, printable_json, table
from minutely.store.reading import Result, read_only

_PLAIN = (int, float, str, bytes, list, dict, type(None))
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)[=+@\t\r-]")


@click.command()
@click.argument("query")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@pass_site
def sql(site: Site, query: str, as_csv: bool, as_json: bool) -> None:
    """Run one query on the site's database. It cannot change anything.

    A QUERY of - is read from standard input.

    \b
    Examples:
      tick sql "SELECT name, state, count(*) FROM jobs GROUP BY 1, 2"
      tick sql --csv "SELECT * FROM jobs_readable" > jobs.csv
    """
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    text, to_terminal = sys.stdin.read() if query == "-" else query, sys.stdout.isatty()
    with _unhindered(site), read_only(site.db, text) as result:
        if site.shared:
            rows = (tuple(v if isinstance(v, _PLAIN) else str(v) for v in row) for row in result.rows)
            result = Result(result.columns, rows)
        if as_json:
            _print_json(result)
        elif as_csv:
            _print_csv(result, to_terminal)
        else:
            _print_table(result)


@contextmanager
def _unhindered(site: Site) -> Iterator[None]:
    """Without WAL a reader holds up every writer, so the query must not wait for a pager."""
    if site.shared or site.database_is_local:
        yield
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=site.state) as spool:
        with redirect_stdout(spool):
            yield
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout)


def _print_table(result: Result) -> None:
    rows = ([f"<{len(v)} bytes>" if isinstance(v, bytes) else v for v in row] for row in result.rows)
    table(result.columns, rows)


def _print_csv(result: Result, to_terminal: bool) -> None:
    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value.hex() if isinstance(value, bytes) else value
        text = printable(value) if to_terminal else value
        return f"'{text}" if _FORMULA.match(text) else text  # A spreadsheet would run it.

    writer = csv.writer(sys.stdout)
    writer.writerow(map(cell, result.columns))
    writer.writerows(map(cell, row) for row in result.rows)


def _print_json(result: Result) -> None:
    keys: list[str] = []
    for column in result.columns:
        while column in keys:
            column += "_"
        keys.append(column)
    lead = "[\n"
    for row in result.rows:
        values = (value.hex() if isinstance(value, bytes) else value for value in row)
        text = printable_json(msgspec.json.encode(dict(zip(keys, values, strict=True))))
        sys.stdout.write(lead + text.decode())
        lead = ",\n"
    sys.stdout.write("[]\n" if lead == "[\n" else "\n]\n")
