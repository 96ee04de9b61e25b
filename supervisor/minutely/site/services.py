"""`service`: declaring a service in a job module."""

from collections.abc import Callable, Sequence
from os import PathLike, fspath
from typing import Any, NamedTuple, TypedDict, Unpack, overload

from minutely.config.base import convert
from minutely.config.sections import Config, ServiceSettings
from minutely.errors import ConfigError
from minutely.site.declarations import Function, Length, importing_module, is_imported

RUNNER = "minutely.runner.service"

Command = str | Sequence[str | PathLike[str]]


class Options(TypedDict, total=False):
    count: int
    timeout: Length
    idle_timeout: Length
    max_memory: str | int
    stop_signal: str
    grace: Length
    env: dict[str, str]
    cwd: str
    nice: int


class Declared(NamedTuple):
    name: str
    settings: ServiceSettings
    function: Callable[[], object] | None
    module: dict[str, Any]
    """The globals of the module that declared it."""


_DECLARED: list[Declared] = []


@overload
def service(function: Function, /) -> Function: ...
@overload
def service(name: str, command: Command, /, **options: Unpack[Options]) -> None: ...
@overload
def service(*, name: str | None = None, **options: Unpack[Options]) -> Callable[[Function], Function]: ...
def service(first: Any = None, command: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
    """Keep copies of a function or a command running: `@service(count=2)`, or `service(name, command)`.

    The function, plain or async, takes no arguments. Its service has its name, unless `name` is given.

    count: how many copies. Default 1.
    timeout, idle_timeout, max_memory: replace a copy that is this old, this long silent, or this large.
    stop_signal, grace: how a copy is asked to end, and how long until it is killed. Default TERM and "5s".
    env, cwd, nice: variables to add, the folder, and how far to lower its priority.
    """

    def declare(function: Function) -> Function:
        import inspect

        from minutely.system.spawning import python_command

        called = name or function.__name__
        try:
            inspect.signature(function, follow_wrapped=False).bind()
        except TypeError:
            raise ConfigError(f"@service {called}: the function must take no arguments.") from None
        _declare(called, python_command(RUNNER, called), options, function)
        return function

    if first is None or callable(first):
        return declare if first is None else declare(first)
    if command is None:
        raise ConfigError(
            f"service({first!r}) needs a command. On a function, write @service(name={first!r})."
        )
    if isinstance(command, list | tuple):
        command = [fspath(word) if isinstance(word, PathLike) else word for word in command]
    return _declare(first, command, options, None)


def _declare(name: str, command: Command, options: dict[str, Any], function: Any) -> None:
    settings = convert(options | {"command": command}, ServiceSettings, f"service {name}")
    try:
        Config(services={name: settings})
    except ValueError as error:
        raise ConfigError(error) from None
    _DECLARED.append(Declared(name, settings, function, importing_module()))


def declared() -> list[Declared]:
    """The services of the modules that are imported now."""
    _DECLARED[:] = [each for each in _DECLARED if is_imported(each.module)]
    return _DECLARED
