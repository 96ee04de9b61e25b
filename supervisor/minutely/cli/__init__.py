"""What commands share, an app's included. Commands are thin: they parse, call and print."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from minutely.errors import ConfigError
from minutely.system.console import shell_word as shell_word

if TYPE_CHECKING:
    from minutely.api.site import Site

TABLE_ROWS = 1000
"""A table's columns are fitted to so many rows at a time, which bounds the memory."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Group(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Each command's whole first sentence, which click would cut at the margin."""
        commands = {name: self.get_command(ctx, name) for name in self.list_commands(ctx)}
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, each.get_short_help_str(200)) for name, each in commands.items() if each]
            )


class Options(NamedTuple):
    """What was given before the command's name."""

    site: Path
    now: str | None


def options() -> Options:
    given: Options = click.get_current_context().find_root().obj
    return given


def site_folder() -> Path:
    """The folder that the options name, for a command that works even if no site can be opened there."""
    return Path(os.path.abspath(os.path.expanduser(options().site)))


def open_site() -> "Site":
    """The site that the options name, closed when the command ends."""
    from minutely.api.site import Site

    return click.get_current_context().with_resource(Site(*options()))


def pass_site(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the site as its first argument."""

    @wraps(command)
    def with_site(*args: Any, **kwargs: Any) -> None:
        command(open_site(), *args, **kwargs)

    return with_site


def require_good_config(site: "Site") -> None:
    """For a command that checks an edit, and so must not fall back on the last good tick.toml."""
    if site.plan.config_error:
        raise ConfigError(site.plan.config_error)


def printable(text: object) -> str:
    """Users' text, without the control characters that a terminal would obey, or bytes that are no text."""
    return re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", str(text).replace("\r\n", "\n"))


def say(text: object, err: bool = False) -> None:
    """Print a line that may hold users' text."""
    click.echo(printable(text), err=err)


def section(title: str, lines: Iterable[str], indent: int) -> None:
    """Print lines below each other, with the title beside the first."""
    for number, line in enumerate(lines):
        say(f"{'' if number else title:<{indent}}{line}")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A long one repeats its headers."""
    from tabulate import tabulate

    cells = (["" if cell is None else printable(cell) for cell in row] for row in rows)
    titles, style = list(map(printable, headers)), "simple" if headers else "plain"
    first = list(islice(cells, TABLE_ROWS))
    click.echo(tabulate(first, titles, style, disable_numparse=bool(first)))
    while more := list(islice(cells, TABLE_ROWS)):
        click.echo("\n" + tabulate(more, titles, style, disable_numparse=True))


def printable_json(encoded: bytes) -> bytes:
    """Escapes the control characters that JSON lets stand as they are, and a terminal would obey."""
    return re.sub(rb"\x7f|\xc2[\x80-\x9f]", lambda found: b"\\u%04x" % found[0][-1], encoded)


def emit_json(value: Any) -> None:
    """Print JSON. An iterator is printed as a list, in bounded memory."""
    import msgspec

    def text(item: object) -> bytes:
        return printable_json(msgspec.json.format(msgspec.json.encode(item), indent=2))

    if not isinstance(value, Iterator):
        click.echo(text(value))
        return
    opening = b"["
    while items := list(islice(value, 100)):
        click.echo(opening + text(items)[1:-2], nl=False)
        opening = b","
    click.echo(b"[]" if opening == b"[" else b"\n]")
