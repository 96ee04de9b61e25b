"""A job's annotations as JSON for the plan, so that args can be checked without importing the job.

An outline is a name with the outlines inside it: `list[int]` is `["list", ["int"]]`. Only annotations that
are made wholly of Python's own types have one.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin
from uuid import UUID

from minutely.queue.signatures import Signature

Outline = list[Any]

_SCALARS = (Any, NoneType, bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal, UUID)
_TYPES: dict[str, Any] = {each.__name__: each for each in (*_SCALARS, list, set, frozenset, dict)}
_TYPES |= {"Literal": Literal, "Union": Union}


def of(name: str, function: Callable[..., Any]) -> dict[str, Outline]:
    """By argument, for those that have one."""
    found = {}
    with suppress(TypeError, ValueError):  # A function written in C may not tell its parameters.
        for key, hint in Signature(name, function).argument_types().items():
            with suppress(LookupError):
                found[key] = _outline(hint)
    return found


def stand_in(outlines: dict[str, Outline]) -> Callable[..., None]:
    """A function that takes any argument, and has these annotations."""

    def function(**_any_other: Any) -> None: ...

    function.__annotations__ = {key: _annotation(outline) for key, outline in outlines.items()}
    return function


def _outline(hint: Any) -> Outline:
    """Raises LookupError if it has none."""
    kind, inner = get_origin(hint) or hint, get_args(hint)
    name = "Union" if kind is UnionType else {id(each): name for name, each in _TYPES.items()}[id(kind)]
    if name != "Literal":
        return [name, *map(_outline, inner)]
    if any(type(value) not in (str, int) for value in inner):
        raise LookupError(hint)
    return [name, *inner]


def _annotation(outline: Outline) -> Any:
    name, *inner = outline
    if not inner:
        return _TYPES[name]
    return _TYPES[name][tuple(inner if name == "Literal" else map(_annotation, inner))]
