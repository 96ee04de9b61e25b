"""What a web framework tells the engine about the program that enqueues."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class OuterTransaction(NamedTuple):
    """A transaction that a framework has open on a connection of its own.

    connection: the driver's. If it is sqlite3's or psycopg's and leads to the site's database, it is used.
    on_commit: takes a function, and calls it once the transaction has committed. After a rollback, never.
    """

    connection: Any
    on_commit: Callable[[Callable[[], object]], object]


class Framework:
    """Subclass it and call `register` on an instance, to have all enqueues of this process follow it."""

    def register(self) -> None:
        FRAMEWORKS.append(self)

    def transactions(self) -> Sequence[OuterTransaction]:
        """Those that the caller has open. A job that it enqueues exists only once all have committed."""
        return ()

    def guard_tests(self) -> None:
        """Called before an enqueue or a mail that no Sandbox would catch. In a test, it can open one."""


FRAMEWORKS: list[Framework] = []
