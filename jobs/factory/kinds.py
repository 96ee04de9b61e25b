"""The kinds of report. What each one says is in the module of `content` that has its name."""

from typing import Literal, NamedTuple

Kind = Literal["incident", "production", "compensation"]
Table = Literal["production", "incidents"]


class ReportKind(NamedTuple):
    table: Table
    settles: bool = False  # closing it pays what is owed, so it is never revised
    has_targets: bool = False


KINDS: dict[Kind, ReportKind] = {
    "incident": ReportKind("incidents"),
    "production": ReportKind("production", has_targets=True),
    "compensation": ReportKind("incidents", settles=True),
}
JOBS = {f"{name}_report": kind for name, kind in KINDS.items()}
