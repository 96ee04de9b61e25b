"""One value to JSON and back, by its annotation."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from enum import Enum
from functools import cache
from math import isfinite
from pathlib import PurePath
from types import GenericAlias
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec

Reader = Callable[[Any], Any]
"""Takes JSON, as text or bytes."""

FAULTS = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)
"""What writing or reading an unfit value raises."""

MARK = "$convert"
"""`{MARK: text}` stands for a value such as a date, where its union would take the bare text as a str."""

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
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


def _scalar(kind: Any, value: Any) -> Any:
    """`value` as a path, or as a subclass of text or of a number."""
    for base in (str, int, float, PurePath):
        if isinstance(kind, type) and issubclass(kind, base):
            plain: Any = msgspec.convert(value, str if base is PurePath else base, strict=False)
            return kind(plain)
    raise _NotData


write = msgspec.json.Encoder(enc_hook=_to_plain).encode
read_plain: Reader = msgspec.json.Decoder().decode


def reader(annotation: Any) -> Reader:
    """What converts JSON to that type, laxly: "7" is an int."""
    if not is_ambiguous(annotation):
        return _by_msgspec(annotation)
    return _best_fit(get_args(annotation)) if "Union" in type(annotation).__name__ else _by_parts(annotation)


def is_ambiguous(annotation: Any) -> bool:
    """Whether msgspec refuses it, as it does a union whose members JSON does not tell apart."""
    try:
        msgspec.json.Decoder(annotation)
    except (TypeError, NameError):
        return True
    return False


def _by_msgspec(annotation: Any) -> Reader:
    has_models = False

    def from_plain(kind: Any, value: Any) -> Any:
        nonlocal has_models
        if not hasattr(kind, "model_validate_json"):
            return _scalar(kind, value)
        has_models = True
        return kind.model_validate_json(write(value))

    strict = msgspec.json.Decoder(annotation, dec_hook=from_plain)
    lax = msgspec.json.Decoder(annotation, dec_hook=from_plain, strict=False)

    def decode(data: Any) -> Any:
        try:
            return strict.decode(data)  # First, or `float | Decimal` would read a Decimal's text as a float.
        except msgspec.ValidationError:
            return lax.decode(data)

    def read(data: Any) -> Any:
        try:
            value = decode(data)
        except _NotData:
            return read_plain(data)
        exact = has_models and _with_exact_decimals(data, value)
        return decode(exact) if exact else value

    return read


def _with_exact_decimals(data: Any, value: Any) -> bytes | None:
    """`data` with quotes around each number that has lost digits as a Decimal of `value`, if any has.

    pydantic reads a JSON number through a float, but text exactly.
    """
    if not re.search(rb"[\d.]{16}", data.encode() if isinstance(data, str) else data):
        return None  # A float holds any 15 digits.
    decimals, quoted = {each for each in _leaves(value) if isinstance(each, Decimal)}, []

    def number(text: str) -> object:
        rounded = Decimal(repr(float(text)))
        if rounded == Decimal(text) or rounded not in decimals:
            return msgspec.Raw(text)
        quoted.append(text)
        return text

    plain = msgspec.json.Decoder(float_hook=number).decode(data)
    return write(plain) if quoted else None


def _by_parts(annotation: Any) -> Reader:
    """For a container or a dataclass that msgspec refuses for something inside it, such as a union."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return reader(inner[0])
    if origin in (list, Sequence, set, frozenset) or (origin is tuple and inner[1:] == (...,)):
        make, item = list if origin is Sequence else origin, reader(inner[0])
        return lambda data: make(map(item, msgspec.json.decode(data, type=list[msgspec.Raw])))
    if origin in (dict, Mapping) and inner[0] in (str, int):
        item, split = reader(inner[1]), msgspec.json.Decoder(GenericAlias(dict, (inner[0], msgspec.Raw)))
        return lambda data: {key: item(raw) for key, raw in split.decode(data).items()}
    if isinstance(annotation, type) and hasattr(annotation, "__dataclass_fields__"):
        from dataclasses import fields

        try:
            hints = get_type_hints(annotation)
        except NameError:
            return read_plain
        names = [field.name for field in fields(annotation) if field.init]
        # Made when first needed, since a field may hold its own class.
        field_reader = cache(lambda name: reader(hints[name]))

        def read(data: Any) -> Any:
            raw = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
            return annotation(**{name: field_reader(name)(raw[name]) for name in names if name in raw})

        return read
    return read_plain


def _best_fit(members: tuple[Any, ...]) -> Reader:
    """For a union that msgspec refuses. Text stays text if a member takes it so, unless it has the MARK.

    A member that would have been written as this very JSON is taken before one that only accepts it.
    """
    readers = [reader(member) for member in sorted(members, key=lambda member: member is str)]

    def read(data: Any) -> Any:
        given = read_plain(data)
        if is_marked := unmarked(given) is not given:
            data = write(given := unmarked(given))
        fits, exact = [], []
        for each in readers:
            with suppress(*FAULTS):
                fits.append(value := each(data))
                if type(value) is str and not is_marked:
                    return value
                if type(value) is not str and read_plain(write(value)) == given:
                    exact.append(value)
        if len(kinds := sorted({type(value).__name__ for value in exact if _fields(value) is not None})) > 1:
            raise ValueError(
                f"JSON cannot tell {' from '.join(kinds)}. Give each a Literal field with a value of its own"
            )
        return (exact or fits or [readers[-1](data)])[0]

    return read


def marked(value: Any, read: Reader) -> Any:
    """What to write for `value`: with the MARK on each part that `read` would take for text, if it helps."""

    def mark(part: Any, back: Any) -> Any:
        if type(back) is str and type(part) is not str:
            return {MARK: part}
        if isinstance(part, set | frozenset):
            return [each if each in back else {MARK: each} for each in part]
        if (parts := _parts(part)) is None or (others := _parts(back)) is None:
            return part
        new = {key: mark(each, others.get(key)) for key, each in parts.items()}
        return list(new.values()) if isinstance(part, list | tuple) else new

    with suppress(*FAULTS):
        candidate = mark(value, read(write(value)))
        if MARK.encode() in (data := write(candidate)):
            require_intact(value, read(data))
            return candidate
    return value


def unmarked(plain: Any) -> Any:
    return plain[MARK] if type(plain) is dict and plain.keys() == {MARK} else plain


def require_intact(value: Any, back: Any, place: str = "") -> None:
    """Raise ValueError unless `back`, which was read from the JSON of `value`, has all that it had."""
    if value == back:
        return
    if isinstance(value, float):
        require_finite(value)
    kind, other_kind = type(value).__name__, type(back).__name__
    if (parts := _parts(value)) is not None and (others := _parts(back)) is not None:
        if isinstance(value, Mapping) and isinstance(back, Mapping) and len(value) == len(back):
            for key, other in zip(value, back, strict=True):
                if key not in back:
                    require_intact(key, other, f"the key {key!r:.60}")
            others = {key: back.get(key, back[other]) for key, other in zip(value, back, strict=True)}
        is_record = _fields(value) is not None
        if not (is_record and isinstance(back, dict | list)):
            for key, part in parts.items():
                if (other := others.get(key, _MISSING)) is _MISSING:
                    raise ValueError(f"its {key!r:.60} would be lost")
                require_intact(part, other, f"its {key!r:.60}" if isinstance(key, str) else place)
            # A generic model has its parameters in its name.
            if not is_record or kind.partition("[")[0] == other_kind.partition("[")[0]:
                return
    elif isinstance(back, set | frozenset):
        # Its items cannot be paired, but one that JSON has changed arrives as text or as None.
        if None not in back and {each for each in back if type(each) is str} <= set(_leaves(value)):
            return
    elif isinstance(value, datetime) and isinstance(back, datetime):
        return  # In the hour that a clock repeats, times of different zones never compare as equal.
    elif isinstance(value, Enum) and isinstance(back, Enum):
        pass
    elif type(back) is not type(value) and type(back) not in (str, bytes, list, dict, type(None)):
        return  # It was converted, as the annotation asks.
    change = "with another value" if kind == other_kind else f"as {other_kind}, not as {kind}"
    raise ValueError(f"{place or 'it'} would arrive {change}")


def require_finite(value: Any) -> None:
    """Raise ValueError for a NaN or an infinity anywhere in `value`, which would be written as null."""
    for each in _leaves(value):
        if isinstance(each, float) and not isfinite(each):
            raise ValueError(f"JSON cannot hold {each}")


def _leaves(value: Any) -> Iterator[Any]:
    """All that is inside `value`, at any depth, and is itself no container or record."""
    parts = _parts(list(value) if isinstance(value, set | frozenset) else value)
    if parts is None:
        yield value
    else:
        for part in parts.values():
            yield from _leaves(part)


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """The items of a container, or the fields of a record."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    names = _fields(value)
    return None if names is None else {name: getattr(value, name, None) for name in names}


def _fields(value: Any) -> Iterable[str] | None:
    """The names of its fields, if it is a record."""
    for attribute in ("__struct_fields__", "__dataclass_fields__", "model_fields"):
        names: Iterable[str] | None = getattr(type(value), attribute, None)
        if names is not None:
            return names
    return None
