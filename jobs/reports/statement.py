"""A report's query as it is sent: one statement that only reads, with its period filled in."""

import re
from datetime import UTC, datetime

from minutely import Period, UsageError, suggestion

_STRING, _MYSQL_STRING = r"""'[^']*'|"[^"]*\"""", r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# MySQL runs what is in a comment that begins with an exclamation mark.
_COMMENT = r"--[^\n]*|/\*(?!M?!).*?\*/"
_QUOTED = {
    "mysql": (rf"{_MYSQL_STRING}|`[^`]*`", rf"{_COMMENT}|#[^\n]*"),
    "postgresql": (rf"\b[Ee]'(?:[^'\\]|\\.)*'|{_STRING}|(?P<tag>\$\w*\$).*?(?P=tag)", _COMMENT),
}
_OTHERS = rf"{_STRING}|`[^`]*`|\[[^\]]*\]", _COMMENT
_READS = {"select", "with", "values", "table"}
_WRITES = re.compile(r"(?i)(?:into|update|delete|drop|alter|create)\b|insert\b(?!\s*\()")
ONLY_READS = "query: a report only reads, with one SELECT"


def prepare(query: str, period: Period, dialect: str) -> str:
    """The database is opened read-only as well. This also stops what that allows, such as INTO OUTFILE."""
    values, (quoted, comment) = _period_values(period, dialect), _QUOTED.get(dialect, _OTHERS)
    tokens = rf"(?s)(?P<space>\s+|{comment})|{quoted}|::|:(?P<name>[A-Za-z_]\w*)|\.?\w+|."
    parts: list[str] = []
    has_begun = has_ended = False
    for token in re.finditer(tokens, query):
        text = token[0]
        if text == ";" or token["space"]:
            has_ended |= text == ";"
            text = "" if has_ended else text
        elif has_ended:
            raise UsageError(f"{ONLY_READS}, and this has several statements.")
        elif _WRITES.match(query, token.start()) or not (has_begun or text.lower() in {*_READS, "("}):
            raise UsageError(f"{ONLY_READS}, and this has {text[:20]!r}.")
        elif token["name"] and token["name"] not in values:
            hint = suggestion(text, [f":{name}" for name in values]) or " Use :start and :end."
            raise UsageError(f"query: there is no parameter {text}.{hint}")
        else:
            has_begun, text = True, values.get(token["name"], text)
        parts.append(text)
    if not has_begun:
        raise UsageError("query: it is empty.")
    return "".join(parts)


def _period_values(period: Period, dialect: str) -> dict[str, str]:
    """As literals, which take the type of the column that they are compared with. None is a user's text."""

    def literal(moment: datetime) -> str:
        if dialect == "postgresql":  # It heeds the offset for a column with a time zone, and only then.
            return f"'{moment.isoformat(' ')}'"
        text = moment.replace(tzinfo=None).isoformat(" ")
        if dialect == "sqlite":  # It compares text, and "2027-01-04" is less than "2027-01-04 00:00".
            text = text.removesuffix(":00").removesuffix(" 00:00")
        return f"'{text}'"

    values = {}
    for name, moment in ("start", period.start), ("end", period.end):
        values[name], values[f"{name}_utc"] = literal(moment), literal(moment.astimezone(UTC))
        values[f"{name}_unix"] = str(int(moment.timestamp()))
    return values
