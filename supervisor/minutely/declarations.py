"""What a job module declares: jobs, hooks and apps. Declaring touches no site and no database."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Generic, NamedTuple, TypeVar, overload

from minutely.config import Config, JobOptions, check_name
from minutely.errors import ConfigError, suggestion
from minutely.settings import Settings, convert
from minutely.store.events import Event
from minutely.store.migrations import Migration

Function = TypeVar("Function", bound=Callable[..., Any])
Section = TypeVar("Section", bound=Settings)
Length = str | float | timedelta

EVENTS = ("process started", "process timed out", "process finished", "job failed")
HOOK_QUEUE = "hooks"


class Declaration(NamedTuple):
    name: str
    function: Callable[..., Any]
    options: JobOptions
    module: str
    trigger: Any = None
    catch_up: str | None = None
    events: tuple[str, ...] = ()


DECLARED: dict[tuple[str, str], Declaration] = {}
"""By module and name, as the modules were imported."""


@overload
def job(function: Function, /) -> Function: ...
@overload
def job(
    *,
    name: str | None = None,
    attempts: int = ...,
    timeout: Length = ...,
    backoff: Length = ...,
    queue: str = ...,
    priority: int = ...,
    concurrency_key: str | None = None,
    trigger: object = None,
    catch_up: str | None = None,
) -> Callable[[Function], Function]: ...
def job(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    trigger: object = None,
    catch_up: str | None = None,
    **options: Any,
) -> Any:
    """Declare a function, plain or async, as a job. It can still be called directly."""

    def declare(function: Function) -> Function:
        job_name = name or function.__name__
        check_name("job", job_name)
        checked = convert(options, JobOptions, f"@job {job_name}")
        module = function.__module__
        DECLARED[module, job_name] = Declaration(job_name, function, checked, module, trigger, catch_up)
        return function

    if function is not None and not callable(function):
        raise ConfigError(f"@job takes only keywords. Write @job(name={function!r}).")
    return declare if function is None else declare(function)


def hook(*kinds: str) -> Callable[[Function], Function]:
    """Call a function with each Event of these kinds, or of all. Each call is a job with one attempt."""
    for kind in kinds:
        if kind not in EVENTS:
            raise ConfigError(f"@hook(...): {kind!r} is not a kind of event.{suggestion(str(kind), EVENTS)}")

    def declare(function: Function) -> Function:
        name, module = f"hook.{function.__name__}", function.__module__
        DECLARED[module, name] = Declaration(
            name,
            lambda event: function(Event(**event)),
            JobOptions(attempts=1, queue=HOOK_QUEUE),
            module,
            events=kinds or EVENTS,
        )
        return function

    return declare


class App(Generic[Section]):
    """Gives a module listed in `apps` a section of tick.toml, and tables, both under its `name`."""

    def __init__(
        self,
        name: str,
        *,
        settings: type[Section] = Settings,  # type: ignore[assignment]
        migrations: Sequence[Migration] = (),
        check: Callable[[Config, Section], None] | None = None,
    ) -> None:
        check_name("app", name)
        self.name = name
        self.settings = settings
        self.migrations = migrations
        self.check = check
