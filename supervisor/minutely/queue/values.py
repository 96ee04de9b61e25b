"""One value to JSON and back, by its annotation."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from math import isfinite
from pathlib import PurePath
from typing import Any, get_args

import msgspec

Reader = Callable[[Any], Any]
"""Takes JSON, as text or bytes."""

FAULTS = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)
"""What writing or reading an unfit value raises."""

_SCALARS = (str, int, float)
_MISSING = object()


class _NotData(Exception):
    """The annotation names a class that JSON cannot stand for, so it says nothing about the value."""


def _to_plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _from_plain(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(write(value))
    for base in (*_SCALARS, PurePath):
        if isinstance(kind, type) and issubclass(kind, base):
            plain: Any = msgspec.convert(value, str if base is PurePath else base, strict=False)
            return kind(plain)
    raise _NotData


write = msgspec.json.Encoder(enc_hook=_to_plain).encode
read_plain: Reader = msgspec.json.Decoder().decode


def reader(annotation: Any) -> Reader:
    """What converts JSON to that type, laxly: "7" is an int."""
    try:
        decode = msgspec.json.Decoder(annotation, strict=False, dec_hook=_from_plain).decode
    except (TypeError, NameError):
        is_union = "Union" in type(annotation).__name__
        return _first_that_fits(get_args(annotation)) if is_union else read_plain

    def read(data: Any) -> Any:
        try:
            return decode(data)
        except _NotData:
            return read_plain(data)

    return read


def _first_that_fits(members: tuple[Any, ...]) -> Reader:
    """For a union that msgspec refuses, since JSON does not tell its members apart. Any text is a str."""
    readers = [reader(member) for member in sorted(members, key=lambda member: member is str)]

    def read(data: Any) -> Any:
        for each in readers[:-1]:
            with suppress(*FAULTS):
                return each(data)
        return readers[-1](data)

    return read


def require_intact(value: Any, back: Any) -> None:
    """Raise ValueError unless `back`, which was read from the JSON of `value`, has all that it had."""
    if value == back:
        return
    if isinstance(value, float) and not isfinite(value):
        raise ValueError(f"JSON cannot hold {value}")
    if (parts := _parts(value)) is not None and (others := _parts(back)) is not None:
        if isinstance(value, Mapping) and isinstance(back, Mapping) and len(value) == len(back):
            for key, other in zip(value, back, strict=True):
                if key not in back:
                    require_intact(key, other)
            others = {key: back.get(key, back[other]) for key, other in zip(value, back, strict=True)}
        if isinstance(value, Mapping | list | tuple) or not isinstance(back, dict | list):
            for key, part in parts.items():
                if (other := others.get(key, _MISSING)) is _MISSING:
                    raise ValueError(f"its {key!r:.60} would be lost")
                require_intact(part, other)
            return
    elif isinstance(back, set | frozenset) and None not in back:
        return
    elif isinstance(value, datetime) and isinstance(back, datetime):
        return  # In the hour that a clock repeats, times of different zones never compare as equal.
    elif type(back) is not type(value) and type(back) not in (str, list, dict, type(None)):
        return  # It was converted, as the annotation asks.
    raise ValueError(f"the {type(value).__name__} would arrive changed, as a {type(back).__name__}")


def require_finite(value: Any) -> None:
    """Raise ValueError for a NaN or an infinity anywhere in `value`, which would be written as null."""
    if isinstance(value, float) and not isfinite(value):
        raise ValueError(f"JSON cannot hold {value}")
    for part in value if isinstance(value, set | frozenset) else (_parts(value) or {}).values():
        require_finite(part)


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """The items of a container, or the fields of a record."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    for attribute in ("__struct_fields__", "__dataclass_fields__", "model_fields"):
        if (names := getattr(type(value), attribute, None)) is not None:
            return {name: getattr(value, name, None) for name in names}
    return None
