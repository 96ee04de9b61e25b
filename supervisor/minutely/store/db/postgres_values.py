"""Making PostgreSQL's rows and values look as SQLite's do."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar

import msgspec
import psycopg
from psycopg.adapt import AdaptersMap, Buffer, Dumper, Loader


class Row(tuple[Any, ...]):
    """Indexed by position or by column name. Each list of columns has a subclass."""

    __slots__ = ()
    names: ClassVar[list[str]]
    places: ClassVar[dict[str, int]]

    def __getitem__(self, key: Any) -> Any:
        return tuple.__getitem__(self, self.places[key.lower()] if type(key) is str else key)

    def keys(self) -> list[str]:
        return list(self.names)


def rows(cursor: psycopg.Cursor[Any]) -> type[Row]:
    """psycopg's row factory."""
    result = cursor.pgresult
    return _row_class(tuple(map(result.fname, range(result.nfields))) if result else ())


@lru_cache(maxsize=256)
def _row_class(columns: tuple[bytes | None, ...]) -> type[Row]:
    names = [(column or b"").decode() for column in columns]  # Those of a COPY have none.
    places = {name.lower(): place for place, name in reversed(list(enumerate(names)))}
    return type("Row", (Row,), {"__slots__": (), "names": names, "places": places})


def array(kind: type, values: Sequence[Any]) -> str:
    """The text of an array. psycopg makes it too, but would take longer over it than the jobs do."""
    if kind is not str:
        return f"{{{msgspec.json.encode(values)[1:-1].decode()}}}"
    quoted = [
        "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        for text in values
    ]
    return f"{{{','.join(quoted)}}}"


class _Number(Loader):
    """NUMERIC, which is also the type of a sum of integers."""

    def load(self, data: Buffer) -> int | float:
        whole, _, fraction = bytes(data).partition(b".")
        return int(whole) if whole[-1:].isdigit() and not fraction.strip(b"0") else float(bytes(data))


class _Bit(Dumper):
    """Of no stated type, so that it suits an integer column as well as a boolean one."""

    def dump(self, obj: bool) -> bytes:
        return b"1" if obj else b"0"


ADAPTERS = AdaptersMap(psycopg.adapters)
ADAPTERS.register_loader("numeric", _Number)
ADAPTERS.register_dumper(bool, _Bit)
