"""Writing inside a framework's transaction: as part of it if it is on our database, or else after it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from minutely.site.context import Context
from minutely.site.frameworks import FRAMEWORKS, OuterTransaction

T = TypeVar("T")


def transactions(site: Context) -> list[OuterTransaction]:
    """Those that the caller has open, unless it is inside one of the site's own, which then decides."""
    found = [each for framework in FRAMEWORKS for each in framework.transactions()]
    return found if found and not site.in_transaction else []


def joining(site: Context, outers: Sequence[OuterTransaction], act: Callable[[bool], T]) -> T:
    """Call `act` as part of the one that is on the site's database. It is told whether there is one."""
    if not outers:
        return act(False)
    from minutely.store.db import borrowed

    for outer in outers:
        if connection := borrowed.borrow(site.db, outer.connection):
            result = borrowed.join(site.db, connection, lambda: act(True))
            for action in connection.after_commit:
                outer.on_commit(action)
            return result
    return act(False)


def store(
    site: Context, outers: Sequence[OuterTransaction], write: Callable[[int], int], reserve: Callable[[], int]
) -> int:
    """Have a job, a mail or a schedule written if and when all `outers` commit.

    Where it must wait for that, `reserve` gives the answer in advance, such as the id of a job. `write`
    takes that answer, or 0 if it is called at once.
    """

    def act(is_joined: bool) -> int:
        if not outers or (is_joined and len(outers) == 1):
            return write(0)
        id, left = reserve(), len(outers)

        def committed() -> None:
            nonlocal left
            if not (left := left - 1):
                write(id)

        for outer in outers:
            outer.on_commit(committed)
        return id

    return joining(site, outers, act)
