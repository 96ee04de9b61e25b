"""How a file is to be read, and the `[factory.inbox]` section."""

import re
from typing import Literal

from minutely.settings import Settings
from minutely.times import Duration

Kind = Literal["employees", "production", "incidents"]

FIELDS: dict[Kind, tuple[str, ...]] = {
    "employees": ("id", "name", "birth_date", "age"),
    "production": ("id", "date", "time", "product", "quantity"),
    "incidents": ("id", "date", "time", "type", "employee", "cost"),
}


class Reading(Settings, frozen=True):
    """The options of one import. Each is needed only where the file itself leaves a doubt."""

    columns: dict[str, str] = {}  # noqa: RUF012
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
    folders: dict[str, FolderSettings] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        for name, folder in self.folders.items():
            if not re.fullmatch(r"\w[\w-]*", name) or name.casefold() in ("imported", "rejected"):
                raise ValueError(f"{name!r} cannot name a folder. Use a word such as line2.")
            kind = folder.kind or name
            if kind not in FIELDS:
                raise ValueError(f"folders.{name} needs a kind: {', '.join(FIELDS)}.")
            if unknown := sorted(folder.columns.keys() - FIELDS[kind]):
                fields = ", ".join(FIELDS[kind])
                raise ValueError(
                    f"folders.{name}.columns: {unknown[0]!r} is no field. Choose from: {fields}."
                )
