"""The options of an import, for the command, the inbox and Python alike, and `[factory.inbox]`."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from jobs.factory.intake.cells import shown
from minutely import Duration, Settings, UsageError, suggestion

Kind = Literal["employees", "production", "incidents"]

FIELDS: dict[Kind, tuple[str, ...]] = {
    "employees": ("id", "name", "first_name", "last_name", "birth_date", "age"),
    "production": ("id", "date", "time", "shift", "product", "quantity", "unit", "status"),
    "incidents": ("id", "date", "time", "shift", "type", "employee", "cost", "status"),
}


def source_key(source: str | None) -> str:
    return shown(source or "").casefold()


def _option(usage: str, purpose: str) -> Meta:
    """`usage` is the command's spelling. Without a value in it, it is a flag, or a flag for each choice."""
    return Meta(description=purpose, extra={"usage": usage})


class Reading(Settings, frozen=True):
    """The options of one import. Each is needed only where the file itself leaves a question open."""

    mode: Annotated[
        Literal["replace", "add"] | None,
        _option(
            "--replace|--add",
            "The file is the whole truth for its days: void the stored records that it lacks.|"
            "The file only adds: leave the stored records that it lacks.",
        ),
    ] = None
    source: Annotated[str | None, _option("--source NAME", "Where the file is from, such as a line.")] = None
    columns: Annotated[
        dict[str, str], _option("--column FIELD=HEADER", "The column of a field. FIELD= says it has none.")
    ] = {}
    set: Annotated[
        dict[str, Any], _option("--set FIELD=VALUE", "One value for every row, such as product=Jam.")
    ] = {}
    where: Annotated[
        dict[str, Any], _option("--where HEADER=VALUE", "Only such rows. With !=, only those without.")
    ] = {}
    shifts: Annotated[
        dict[str, str | int], _option("--shift NAME=SHIFT", "The file's name for a shift, such as A=early.")
    ] = {}
    stamped: Annotated[
        Literal["start", "end", "after"] | None,
        _option(
            "--stamped start|end|after",
            "Whether a time at a hand-over starts its shift, ends it, or comes just after its end.",
        ),
    ] = None
    dated: Annotated[
        Literal["calendar", "production"] | None,
        _option(
            "--dated calendar|production", "Whether the date changes at midnight or after the night shift."
        ),
    ] = None
    wide: Annotated[
        Literal["product", "shift", "date"] | None,
        _option("--wide product|shift|date", "Each remaining column of numbers is one of these."),
    ] = None
    totals: Annotated[
        Literal["skip", "keep"] | None,
        _option("--totals skip|keep", "Leave out, or count, the rows that may be totals."),
    ] = None
    fill_down: Annotated[
        bool, _option("--fill-down", "An empty date, shift or product is the same as the one above.")
    ] = False
    sheet: Annotated[str | None, _option("--sheet NAME", "Only this sheet of a workbook.")] = None
    all_sheets: Annotated[bool, _option("--all-sheets", "Every sheet that holds records.")] = False
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, _option("--date-order dmy|mdy|ymd", "For dates like 03/04/2027.")
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, _option("--decimal point|comma", "For numbers like 1.234.")
    ] = None
    encoding: Annotated[
        str | None, _option("--encoding NAME", "Of a CSV file that is not UTF-8, such as cp1252.")
    ] = None

    @property
    def source_key(self) -> str:
        return source_key(self.source)

    def check(self, kind: Kind) -> None:
        for field in (*self.columns, *self.set):
            if field not in FIELDS[kind]:
                raise UsageError(f"{field!r} is not a field of {kind}.{suggestion(field, FIELDS[kind])}")
        if self.sheet is not None and self.all_sheets:
            raise UsageError("Either name a sheet or take all sheets, not both.")
        if self.wide and kind != "production":
            raise UsageError("Only production can be wide.")
        if self.mode == "replace" and kind == "employees":
            raise UsageError("Employees are never removed, so a list of them cannot replace another.")


# The usage and the purpose of each option, by its key.
OPTIONS: dict[str, tuple[str, str]] = {
    key: (hint.__metadata__[0].extra["usage"], hint.__metadata__[0].description)
    for key, hint in Reading.__annotations__.items()
}


class FolderSettings(Reading, frozen=True):
    """One folder of the inbox. One that is named for a kind of record needs no `kind`."""

    kind: Kind | None = None
    expect: Duration | None = None


class IntakeSettings(Settings, frozen=True):
    path: str = "inbox"
    quiet: Duration = Duration(60)
    folders: dict[str, FolderSettings] = {}

    def __post_init__(self) -> None:
        for name in self.folders:
            if not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(f"{name!r} cannot name a folder. Use a word such as line2.")
        for kind, folder in self.by_kind().values():
            folder.check(kind)

    def by_kind(self) -> dict[str, tuple[Kind, FolderSettings]]:
        """Every folder by name, employees first. Each that is not named for its kind is a source."""
        kinds = {str(kind): kind for kind in FIELDS}
        found = {}
        for name, folder in (dict.fromkeys(kinds, FolderSettings()) | self.folders).items():
            if not (kind := folder.kind or kinds.get(name)):
                raise ValueError(f"folders.{name} needs a kind: {', '.join(FIELDS)}.")
            source = name if folder.source is None and name != kind else folder.source
            found[name] = kind, replace(folder, source=source)
        return dict(sorted(found.items(), key=lambda item: item[1][0] != "employees"))
