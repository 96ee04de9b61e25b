"""What commands share, an app's included. Commands are thin: they parse, call and print."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from minutely.system.console import shell_word as shell_word

if TYPE_CHECKING:
    from minutely.api.site import Site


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


def printable(text: object) -> str:
    """Users' text, without the control characters that a terminal would obey."""
    return re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f]", "?", str(text).replace("\r\n", "\n"))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from tabulate import tabulate

    cells = [["" if cell is None else printable(cell) for cell in row] for row in rows]
    click.echo(
        tabulate(cells, headers, tablefmt="simple" if headers else "plain", disable_numparse=bool(cells))
    )


def emit_json(value: Any) -> None:
    """An iterator is printed as a list, in bounded memory."""
    import msgspec

    def text(item: object) -> bytes:
        return msgspec.json.format(msgspec.json.encode(item), indent=2)

    if not isinstance(value, Iterator):
        click.echo(text(value))
        return
    opening = b"["
    for item in value:
        click.echo(opening + text([item])[1:-2], nl=False)
        opening = b","
    click.echo(b"[]" if opening == b"[" else b"\n]")
