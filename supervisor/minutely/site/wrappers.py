"""`@around`: code that the worker runs before and after each job."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import GeneratorType
from typing import Any, TypeVar

from minutely.errors import ConfigError, MinutelyError
from minutely.site.declarations import Snooze, importing_module, is_imported

Wrapper = Callable[[Any], Iterator[None]]
Marked = TypeVar("Marked", bound=Wrapper)

_MARKED: list[tuple[dict[str, Any], Wrapper]] = []
"""Each with the globals of the module that marked it."""


def around(function: Marked) -> Marked:
    """Mark a generator that wraps each Python job. It takes the RunningJob, which runs at its one `yield`.

    The job's own exception is raised at the `yield`, and fails the attempt even if it is caught there.
    A Snooze or a stop is not raised there. The first to be marked is the outermost.
    """
    import inspect

    if not inspect.isgeneratorfunction(inspect.unwrap(function)):
        name = getattr(function, "__name__", function)
        raise ConfigError(f"@around {name}: it must be a plain `def` that takes the job, with one `yield`.")
    _MARKED.append((importing_module(), function))
    return function


def in_force() -> list[Wrapper]:
    """The wrappers of the modules that are imported now."""
    _MARKED[:] = [(names, function) for names, function in _MARKED if is_imported(names)]
    return [function for _, function in _MARKED]


@contextmanager
def within(wrappers: Sequence[Wrapper], job: object) -> Iterator[None]:
    """Run the block at the `yield` of each wrapper, the first outermost."""
    if not wrappers:
        yield
        return
    steps = wrappers[0](job)
    if not isinstance(steps, GeneratorType) or not _yields(steps.__next__):
        raise MinutelyError(f"@around {wrappers[0].__name__} did not yield, so the job was not run.")
    try:
        with within(wrappers[1:], job):
            yield
    except BaseException as error:
        failure = error
        is_own = isinstance(error, Exception) and not isinstance(error, Snooze)
        _finish(steps, (lambda: steps.throw(failure)) if is_own else steps.__next__)
        raise
    _finish(steps, steps.__next__)


def _finish(steps: "GeneratorType[None, None, None]", resume: Callable[[], object]) -> None:
    if _yields(resume):
        steps.close()
        raise MinutelyError(f"@around {steps.__name__} yielded twice. It must yield once.")


def _yields(resume: Callable[[], object]) -> bool:
    try:
        resume()
    except StopIteration:
        return False
    return True
