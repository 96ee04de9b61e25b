"""A record's details: the cells of its row that are no field. A report shows those that it names."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import msgspec

from jobs.factory.settings import folded

Values = tuple[str | None, ...]

# The records of one row of a wide table share its details. This one says what its columns were for.
WIDE_ROW = "(wide row)"

_decode = msgspec.json.Decoder(dict[str, str]).decode
_key = lru_cache(1024)(folded)


def by_name(details: str | None) -> dict[str, str]:
    return {_key(name): text for name, text in _decode(details).items()} if details else {}


def picker(names: Sequence[str]) -> Callable[[str | None], Values]:
    """From a record's details to the texts of these, whatever the case of their names."""
    keys = [folded(name) for name in names]
    return lambda details: tuple(map(by_name(details).get, keys))
