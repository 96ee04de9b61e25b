"""Reading a crontab as cron does."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_VARIABLE = re.compile(r"""(?:"([^"=]+)"|'([^'=]+)'|([^\s=@*][^\s=]*))[ \t]*=[ \t]*(.*)""")
_ENTRY = re.compile(r"(@\w+|[\d*~][^ \t]*(?:[ \t]+[^ \t]+){4})[ \t]+([^ \t].*)")


class Line(NamedTuple):
    number: int
    text: str
    variables: dict[str, str]
    """Those that the crontab has set so far."""
    kind: str
    """`comment`, `variable`, `entry` or `unreadable`. An empty line is a comment."""
    schedule: str = ""
    command: str = ""
    stdin: str = ""


def read(texts: Iterable[str], debian: bool) -> Iterator[Line]:
    variables: dict[str, str] = {}
    for number, whole in enumerate(texts, 1):
        text = whole.removesuffix("\r").lstrip(" \t")
        if not text or text.startswith("#"):
            yield Line(number, text, variables, "comment")
        elif match := _VARIABLE.fullmatch(text):
            value = match[4].rstrip(" \t")
            if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
                value = value[1:-1].rstrip(" \t" if debian else "")  # Whatever Debian's manual says.
            variables = variables | {match[1] or match[2] or match[3]: value}
            yield Line(number, text, variables, "variable")
        elif match := _ENTRY.fullmatch(text):
            schedule = " ".join(match[1].split())
            yield Line(number, text, variables, "entry", schedule, *_split(match[2], debian))
        else:
            yield Line(number, text, variables, "unreadable")


def _split(text: str, debian: bool) -> tuple[str, str]:
    """The first `%` without a backslash ends the command. The rest is its input, with `%` for a newline."""
    end = next((found.start() for found in re.finditer(r"\\.|%", text) if found[0] == "%"), len(text))
    escaped = "%\\" if debian else "%"
    command = re.sub(r"\\(.)", lambda pair: pair[1] if pair[1] in escaped else pair[0], text[:end])
    stdin = re.sub(r"\\%|%", lambda found: "\n" if found[0] == "%" else "%", text[end + 1 :])
    # In deciding on the last newline, cron overlooks backslashes.
    return command, stdin + ("\n" if stdin.rstrip("\\")[-1:] not in ("", "\n") else "")
