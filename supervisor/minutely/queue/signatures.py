"""A job function's args and result, converted by its annotations."""

import sys
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Optional, get_type_hints

import msgspec

from minutely.errors import UsageError
from minutely.queue import arguments, values
from minutely.queue.values import FAULTS, Reader
from minutely.site.plan import JobSpec

if TYPE_CHECKING:
    from inspect import Parameter

_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Signature:
    """Annotations are read on first use, when the names in them have been defined."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        self._function = function

    def encode_args(self, spec: JobSpec, positional: tuple[Any, ...], args: dict[str, Any]) -> str:
        """The JSON of a call. It refuses what the job would not receive as it was given."""
        if positional:
            args = self._named(positional, args)
        if args.keys() != spec.accepted:
            arguments.check_names(self._name, spec, args)
        for key, value in args.items():
            if type(value) is not self._unconverted.get(key):
                read = self._reader(key)
                try:
                    stored = args[key] = values.marked(value, read) if self._is_ambiguous else value
                    values.require_intact(value, read(values.write(stored)))
                except FAULTS as error:
                    self._refuse(key, value is None, error)
        try:
            return arguments.within_limit(values.write(args), "The args of {} are", self._name)
        except UnicodeError as error:
            raise UsageError(f"The args of {self._name} are not JSON: {error}.") from None

    def convert_args(self, args: dict[str, Any], data: bytes) -> None:
        """Turn `args`, which were read from `data`, into the types that the function asks for."""
        raw = None
        for key in args if self._readers else ():
            if type(args[key]) is not self._unconverted.get(key):
                raw = raw or _split(data)  # From the text, so that a Decimal passes through no float.
                try:
                    args[key] = self._reader(key)(raw[key])
                except FAULTS as error:
                    self._refuse(key, args[key] is None, error)

    def argument_types(self) -> dict[str, Any]:
        """What each annotated argument may be. That includes None, if it is the default."""
        hints = {key: hint for key, hint in self._hints.items() if key != "return"}
        return {key: Optional[hint] if self._defaults_to_none(key) else hint for key, hint in hints.items()}  # noqa: UP045

    def encode_result(self, result: object) -> str:
        if self._is_ambiguous:
            result = values.marked(result, self._result_reader)
        return arguments.encode_result(self._name, result)

    def decode_result(self, text: str) -> Any:
        try:
            return self._result_reader(text)
        except FAULTS as error:
            raise UsageError(f"{self._name} is done, but its result does not fit: {_cause(error)}.") from None

    def _named(self, positional: tuple[Any, ...], given: dict[str, Any]) -> dict[str, Any]:
        """All arguments of a call, by name."""
        names = self._positions
        args = dict(zip(names, positional, strict=False))
        if len(positional) > len(names):
            raise UsageError(f"{self._name} takes {len(names)} arguments by position, not {len(positional)}.")
        if given:
            if twice := args.keys() & given.keys():
                raise UsageError(f"{self._name} was given the argument {twice.pop()!r} twice.")
            args |= given
        # If a decorator supplies one of them, positions say nothing about names.
        for name in names[len(positional) :]:
            if name not in args and self._parameters[name].default is self._parameters[name].empty:
                raise UsageError(f"{self._name} needs the argument {name!r}.")
        return args

    def _refuse(self, key: str, is_none: bool, error: Exception) -> None:
        """Raise UsageError, unless None was given for a parameter such as `day: date = None`."""
        if not (is_none and self._defaults_to_none(key)):
            raise UsageError(
                f"The argument {key!r:.100} of {self._name} does not fit: {_cause(error)}."
            ) from None

    def _defaults_to_none(self, key: str) -> bool:
        return key in self._parameters and self._parameters[key].default is None

    def _reader(self, key: str) -> Reader:
        is_named = key in self._readers or key in self._parameters
        return self._readers.get(key if is_named else self._rest, values.read_plain)

    @cached_property
    def _unconverted(self) -> dict[str, type]:
        """The annotations whose values JSON holds as they are. Most are such, and need no second look."""
        return {key: hint for key, hint in self._hints.items() if hint in (int, str, bool)}

    @cached_property
    def _is_ambiguous(self) -> bool:
        return any(map(values.is_ambiguous, self._hints.values()))

    @cached_property
    def _rest(self) -> str:
        """The name of its `**` parameter, whose annotation holds for any other argument."""
        return next((p.name for p in self._parameters.values() if p.kind == p.VAR_KEYWORD), "")

    @cached_property
    def _parameters(self) -> "Mapping[str, Parameter]":
        import inspect  # It is slow to import, and most workers get by without it.

        def names_its_own(function: Any) -> bool:
            return isinstance(function, FunctionType) and function.__code__.co_argcount > 0

        function = inspect.unwrap(self._function, stop=names_its_own)
        return inspect.signature(function, follow_wrapped=False).parameters

    @cached_property
    def _positions(self) -> list[str]:
        return [p.name for p in self._parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def _readers(self) -> dict[str, Reader]:
        return {key: values.reader(hint) for key, hint in self._hints.items() if key != "return"}

    @cached_property
    def _result_reader(self) -> Reader:
        return values.reader(self._hints.get("return", Any))

    @cached_property
    def _hints(self) -> dict[str, Any]:
        function: Any = self._function
        while isinstance(function, partial) or hasattr(function, "__wrapped__"):
            function = function.func if isinstance(function, partial) else function.__wrapped__
        if not isinstance(function, FunctionType | MethodType):
            function = getattr(function, "__init__" if isinstance(function, type) else "__call__")
        if sys.version_info >= (3, 14):
            from annotationlib import Format, get_annotations

            written = get_annotations(function, format=Format.FORWARDREF)
        else:
            written = getattr(function, "__annotations__", {})
        return {key: _resolved(hint, getattr(function, "__globals__", {})) for key, hint in written.items()}


def _resolved(hint: Any, names: dict[str, Any]) -> Any:
    try:
        return get_type_hints(SimpleNamespace(__annotations__={"it": hint}), names, include_extras=True)["it"]
    except Exception:  # Such as a name that only a type checker imports. Then only plain JSON is accepted.
        return Any


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")
