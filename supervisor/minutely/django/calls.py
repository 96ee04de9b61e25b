"""A call of a task as a job's args.

Arguments go by name, as a trigger or a plain INSERT gives them. `_positional` says how many of the first
were given by position.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import Parameter, Signature, signature
from typing import Any

POSITIONAL = "_positional"


@cache
def parameters(function: Callable[..., Any], takes_context: bool) -> list[Parameter]:
    return list(signature(function).parameters.values())[takes_context:]


def job_signature(function: Callable[..., Any], takes_context: bool) -> Signature:
    """What the task's job takes. A decorator may supply or rename arguments, so with one it takes any."""
    own, is_wrapped = parameters(function, takes_context), hasattr(function, "__wrapped__")
    named = [each for each in own if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    kept = [
        Parameter(each.name, each.KEYWORD_ONLY, default=each.default)
        for each in named
        if not (is_wrapped and each.default is each.empty)
    ]
    rest = [Parameter("_others", Parameter.VAR_KEYWORD)] if is_wrapped or len(named) < len(own) else []
    return Signature([*kept, Parameter(POSITIONAL, Parameter.KEYWORD_ONLY, default=0), *rest])


def pack(own: Sequence[Parameter], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    packed = {}
    for place, value in enumerate(args):
        has_name = place < len(own) and own[place].kind <= Parameter.POSITIONAL_OR_KEYWORD
        packed[own[place].name if has_name and own[place].name not in kwargs else f"#{place + 1}"] = value
    return {**packed, **kwargs, POSITIONAL: len(args)} if args else dict(kwargs)


def unpack(packed: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    count, items = packed.get(POSITIONAL, 0), [item for item in packed.items() if item[0] != POSITIONAL]
    return [value for _, value in items[:count]], dict(items[count:])
