"""`@job`, and the object that it makes of a function."""

import sys
from collections.abc import Callable, Coroutine, Iterator
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from minutely.api.finding import Named, site_for
from minutely.api.handles import Handle
from minutely.errors import ConfigError, UsageError
from minutely.queue import enqueueing
from minutely.queue.enqueueing import Options
from minutely.queue.signatures import Signature
from minutely.site.declarations import Declaration, Length, declare_job
from minutely.store.db.database import open_scopes, open_transactions

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Job(Generic[P, R]):
    """A function that `@job` has declared. Calling it is still a plain call."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R]

    def __init__(self, declared: Declaration) -> None:
        update_wrapper(self, declared.function)
        self.name = declared.name
        self._file: str | None = getattr(sys.modules.get(declared.module), "__file__", None)
        self._signature = Signature(declared.name, declared.function)
        self._site: Named = None
        self._key: str | None = None
        self._options: Options = {}

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)

    def using(self, *, site: Named = None, key: str | None = None, **options: Unpack[Options]) -> Self:
        """A copy that enqueues with these options of `Site.enqueue`, and to `site`, a Site or its folder."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        copy._site, copy._key = site or self._site, self._key if key is None else key
        if isinstance(after := options.get("after"), Iterator):
            options["after"] = list(after)  # The copy may enqueue more than once.
        copy._options = self._options | options
        return copy

    @overload
    def enqueue(
        self: "Job[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> Handle[T]: ...
    @overload
    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    def enqueue(self, /, *args: Any, **kwargs: Any) -> Handle[Any]:
        """Add a job that makes this call. Inside the caller's transaction on its site, it is part of that."""
        site, options = site_for(self._file, self._site), self._options
        spec = site.spec(self.name)
        try:
            text = self._signature.encode_args(spec, args, kwargs)
        except UsageError:  # An edit may have changed its parameters.
            text = self._signature.encode_args(spec := site.spec(self.name, exact=True), args, kwargs)
        notify = site._notify(site, self.name, options, is_named=site is self._site)
        id = enqueueing.enqueue_encoded(site, self.name, spec, text, self._key, options, notify)
        handle: Handle[Any] = Handle(site, id, self._signature)
        handle._made_in = open_transactions(site.db)
        return handle

    @overload
    async def aenqueue(
        self: "Job[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> Handle[T]: ...
    @overload
    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    async def aenqueue(self, /, *args: Any, **kwargs: Any) -> Handle[Any]:
        """`enqueue` for async code. It waits for the database without holding up the event loop."""
        import asyncio

        call = partial(self.enqueue, *args, **kwargs)
        return call() if open_scopes() else await asyncio.to_thread(call)

    def __repr__(self) -> str:
        return f"<job {self.name}>"

    def __reduce__(self) -> str:
        return self.__qualname__  # Pickled by name, as a function is.

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """With the function's `__code__` and the like, `inspect` knows whether it is async."""
            return getattr(self.__wrapped__, name)


@overload
def job(function: Callable[P, T], /) -> Job[P, T]: ...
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
    alert: bool = ...,
    expires: Length | None = None,
    trigger: object = None,
    catch_up: str | None = None,
) -> Callable[[Callable[P, T]], Job[P, T]]: ...
def job(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Declare a function, plain or async, as a job. It gains `enqueue`, and can still be called directly.

    Declaring touches no site and no database. Durations are seconds, timedeltas, or text such as "90s".

    name: what it is enqueued as. By default, the function's name.
    attempts: how often it is tried before it has failed for good. Default 3.
    timeout: how long one attempt may run. Default "10m".
    backoff: the wait before the first retry, which doubles with each further one. Default "10s".
    queue: the queue that it waits in. Default "default".
    priority: jobs with a higher one run first. Default 0.
    concurrency_key: jobs that share it run one at a time. `{user_id}` stands for that argument.
    alert: False if its failures are routine. They are kept and listed, and leave the site healthy.
    expires: it is cancelled if it has not started this long after it was due. By default, never.
    trigger: a Trigger that enqueues it, or a function that takes the Site and returns one.
    catch_up: which of the trigger's missed firings are made up for: "all", "latest" (default) or "none".
    """

    def declare(function: Callable[..., Any]) -> Job[..., Any]:
        return Job(declare_job(function.__wrapped__ if isinstance(function, Job) else function, **options))

    if function is not None and not callable(function):
        raise ConfigError(f"@job takes only keywords. Write @job(name={function!r}).")
    return declare if function is None else declare(function)
