"""Refusing a declaration that a worker could not run as it was written."""

import gc
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, get_args

from minutely.api.jobs import Job
from minutely.config.schedule import CatchUp
from minutely.site.declarations import Declaration

_DEEPEST_WRAPPING = 12
_MOST_SEARCHED = 10_000


def parameters(function: Callable[..., Any], follow_wrapped: bool = True) -> list[inspect.Parameter] | None:
    """None for a function that does not tell, as some of those written in C."""
    try:
        return list(inspect.signature(function, follow_wrapped=follow_wrapped).parameters.values())
    except (ValueError, TypeError):
        return None


def fault(declared: Declaration) -> str | None:
    """What is wrong and what to do about it, worded to follow "the job NAME"."""
    function = declared.hooked or declared.function
    if declared.is_repeated:
        return " twice. Rename one, or give it a name= of its own"
    if any(
        inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, type(function).__call__)
    ):
        return " with a `yield`, so calling it would run none of its code. Make it a plain function"
    if _is_wrapped_afterwards(declared, function):
        ours = "@hook" if declared.hooked else "@job"
        return f" below another decorator, which a worker would skip. Put {ours} on top"
    needed = [each for each in parameters(declared.function, False) or () if each.default is each.empty]
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    if needed and needed[0].name in ("self", "cls") and owner and not owner.endswith("<locals>"):
        return f" in the class {owner}, of which a worker has no instance. Declare a function that makes one"
    if unnamed := [each.name for each in needed if each.kind == each.POSITIONAL_ONLY]:
        return f", whose argument {unnamed[0]!r} cannot be passed by name. Remove the / from its parameters"
    named = [each.name for each in needed if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if declared.trigger is not None and named:
        return f" with a trigger, which cannot give it the argument {named[0]!r}. Give that a default"
    if declared.catch_up not in (None, *get_args(CatchUp)):
        return f' with catch_up={declared.catch_up!r}. Write "all", "latest" or "none"'
    return None


def _is_wrapped_afterwards(declared: Declaration, function: Callable[..., Any]) -> bool:
    """Whether the function's name in its module now stands for something else that holds it."""
    names = vars(sys.modules[declared.module])
    for name in {getattr(function, "__name__", ""), declared.name}:
        outer = names.get(name)
        is_other = outer is not function and not isinstance(outer, Job)
        if is_other and callable(outer) and _holds(outer, function):
            return True
    return False


def _holds(outer: object, inner: object) -> bool:
    """Through closures, attributes and partials, but not through modules and classes."""
    seen, level = {id(vars(each)) for each in list(sys.modules.values()) if type(each) is ModuleType}, [outer]
    for _ in range(_DEEPEST_WRAPPING):
        below: list[object] = []
        for each in level:
            if each is inner:
                return True
            if id(each) not in seen and not issubclass(type(each), type | ModuleType):
                seen.add(id(each))
                below += gc.get_referents(each)
        level = below[:_MOST_SEARCHED]
    return False
