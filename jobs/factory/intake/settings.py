"""How a file is to be read, and the `[factory.inbox]` section."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from minutely import Duration, Settings, UsageError, suggestion

Kind = Literal["employees", "production", "incidents"]

FIELDS: dict[Kind, tuple[str, ...]] = {
    "employees": ("id", "name", "birth_date", "age"),
    "production": ("id", "date", "time", "product", "quantity"),
    "incidents": ("id", "date", "time", "type", "employee", "cost"),
}


class Reading(Settings, frozen=True):
    """The options of one import. Each is needed only where the file itself leaves a doubt."""

    columns: dict[str, str] = {}
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    source: str | None = None


class FolderSettings(Reading, frozen=True):
    """One folder of the inbox. One that is named for a kind of record needs no `kind`."""

    kind: Kind | None = None


class IntakeSettings(Settings, frozen=True):
    path: str = "inbox"
    quiet: Duration = Duration(60)
    folders: dict[str, FolderSettings] = {}

    def __post_init__(self) -> None:
        for name in self.folders:
            if not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(f"{name!r} cannot name a folder. Use a word such as line2.")
        for kind, folder in self.by_kind().values():
            check_columns(kind, folder.columns)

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


def check_columns(kind: Kind, columns: Iterable[str]) -> None:
    for field in columns:
        if field not in FIELDS[kind]:
            raise UsageError(f"{field!r} is not a field of {kind}.{suggestion(field, FIELDS[kind])}")
