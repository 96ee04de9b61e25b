"""The base of every section of tick.toml, and the check that names a wrong key or value."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from minutely.errors import ConfigError, UsageError, suggestion
from minutely.times import LONGEST, Duration, Interval, Timeout, interval, seconds

T = TypeVar("T")

_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text in quotes",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Subclass it with typed fields and defaults. A `__post_init__` may raise ValueError with a cause."""


class Size(int):
    """Bytes. As the type of a setting, it is read from `512KB`, `200MB` or `1GB`."""


def convert(values: object, kind: type[T], place: str = "") -> T:
    """`values` as `kind`, or a ConfigError that names the key below `place`."""
    try:
        return msgspec.convert(values, kind, dec_hook=read_value)
    except msgspec.ValidationError as error:
        import msgspec.inspect as types

        _explain(values, types.type_info(kind), place)
        cause = _in_plain_words(str(error))
        raise ConfigError(f"{place}: {cause}" if place else cause) from None


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Name the key of tick.toml in a complaint about its value, unless that names one already."""
    try:
        yield
    except ConfigError:
        raise
    except UsageError as error:
        raise ConfigError(f"{place}: {error}") from None


def _in_plain_words(cause: str) -> str:
    """msgspec speaks of JSON's types, and leaves the full stop to us."""
    if match := re.match(r"Expected `([^`]+)`, got `([\w.]+)`( - at)?", cause):
        wanted = " or ".join(_KINDS.get(kind, kind) for kind in match[1].split(" | ") if kind != "null")
        cause = f"{'each item' if match[3] else 'it'} must be {wanted}, not {_KINDS.get(match[2], match[2])}"
    cause = re.sub(r"^Object missing required field (`\w+`)", r"it needs the key \1", cause)
    return cause if cause.endswith((".", "?")) else f"{cause}."


def plain(settings: object) -> Any:
    """Settings as JSON values that `convert` reads back."""
    return msgspec.to_builtins(settings, enc_hook=lambda value: value.real)


def read_value(kind: type, value: Any) -> object:
    """Read a setting of one of our own types, for msgspec."""
    if kind is Duration:
        return Duration(seconds(value))
    if kind is Timeout:
        return Timeout(LONGEST if value == "never" else seconds(value))
    if kind is Interval:
        return Interval(interval(value))
    if kind is not Size:
        raise UsageError(f"no setting can have the type {kind.__name__}. Declare it with a type of TOML's.")
    if isinstance(value, int) and not isinstance(value, bool) and value > 0:
        return Size(value)
    if match := re.fullmatch(r"([1-9][0-9]*) ?([kmg])i?b?", str(value).lower()):
        return Size(int(match[1]) * 1024 ** (1 + "kmg".index(match[2])))
    raise UsageError(f"{value!r} is not a size. Write it like 512KB, 200MB or 1GB.")


def _explain(value: Any, kind: Any, place: str) -> None:
    """Raise for the innermost wrong key. msgspec's own message hides the names of tables."""
    import msgspec.inspect as types

    def below(key: str) -> str:
        return f"{place}.{key}" if place else key

    if isinstance(kind, types.UnionType):
        for member in kind.types:
            _explain(value, member, place)
    elif isinstance(kind, types.Metadata):
        try:
            _explain(value, kind.type, place)
        except ConfigError as error:
            raise ConfigError(
                f"{error} {(kind.extra_json_schema or {}).get('description', '')}".strip()
            ) from None
    elif isinstance(kind, types.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in msgspec.structs.fields(kind.cls)}
        for key, inner in value.items():
            if key not in fields:
                raise ConfigError(f"{below(key)}: unknown key.{suggestion(key, fields)}")
            convert(inner, fields[key], below(key))
    elif isinstance(kind, types.DictType) and isinstance(value, dict):
        for key, inner in value.items():
            if isinstance(kind.value_type, types.StructType | types.CustomType):
                convert(inner, kind.value_type.cls, below(key))
            elif isinstance(kind.value_type, types.StrType):
                convert(inner, str, below(key))
            else:
                _explain(inner, kind.value_type, below(key))
    elif isinstance(kind, types.ListType) and isinstance(value, list):
        for inner in value:
            _explain(inner, kind.item_type, place)
    elif isinstance(kind, types.LiteralType) and value not in kind.values:
        hint = suggestion(str(value), map(str, kind.values))
        raise ConfigError(f"{place}: {value!r} is not allowed.{hint}")
