"""The kinds of report. What each one says is in the module of `content` that it names."""

from typing import Literal, NamedTuple

Kind = Literal["incident", "production", "compensation"]
Table = Literal["production", "incidents"]


class ReportKind(NamedTuple):
    table: Table
    content: str
    settles: bool = (
        False  # closing it pays what is owed, so it is never revised and its periods need not tile
    )
    has_targets: bool = False


KINDS: dict[Kind, ReportKind] = {
    "incident": ReportKind("incidents", "incidents"),
    "production": ReportKind("production", "production", has_targets=True),
    "compensation": ReportKind("incidents", "compensation", settles=True),
}
JOBS = {f"{name}_report": kind for name, kind in KINDS.items()}
