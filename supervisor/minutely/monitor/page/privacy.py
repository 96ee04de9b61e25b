"""What the page may say. It can end up in a web root, and errors tend to quote the data they choked on."""

import re
from collections.abc import Iterator

import msgspec

from minutely.api.site import Site
from minutely.outcomes import first_line
from minutely.problems import Problem

GAP = "…"
LONGEST = 400
_WORD = re.compile(r"[^\W_]+")


def public(site: Site, text: str) -> str:
    """Without secrets, addresses, URLs, or where the site is on its host."""
    text = site.redact(text)
    for folder in sorted({str(site.root), site.plan.root, str(site.state.parent)}, key=len, reverse=True):
        text = text.replace(folder, ".")
    return clipped(re.sub(r"\S+", lambda word: GAP if re.search("@|://", word[0]) else word[0], text))


def public_problem(site: Site, problem: Problem) -> str:
    """Without the words that it quotes."""
    return public(site, f"{problem.cause} {problem.cure}".rstrip())


def public_error(site: Site, error: str | None, args: str) -> str:
    """Its first line, less every word of the job's args. By word, because errors escape and cut values."""
    try:
        given = msgspec.json.decode(args)
        values = list(_leaves(list(given.values()) if isinstance(given, dict) else given))
    except (ValueError, RecursionError):
        values = [args]
    # A value's repr shows a line break as a letter, which joins the next word.
    private = set(_WORD.findall(" ".join([*values, *map(repr, values)]).casefold()))
    line = (error or "").strip().partition("\n")[0]
    if line != first_line(line):
        line = first_line(site.redact(line)).rpartition(" ")[0] + f" {GAP}"  # Half a word would not be known.
    text = _WORD.sub(lambda word: GAP if word[0].casefold() in private else word[0], public(site, line))
    return re.sub(f"{GAP}(?:\\W?{GAP})+", GAP, text)


def clipped(text: str, limit: int = LONGEST) -> str:
    return text if len(text) <= limit else text[:limit] + GAP


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _leaves(inner)
    elif value is not None:
        yield str(value)
