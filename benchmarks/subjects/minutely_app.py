import os
import sys
import time

from jobs import work
from minutely import Fail, Site, current, job


@job
def small(n: int) -> None:
    work.small(n)


@job(concurrency_key="{n}")
def keyed(n: int) -> None:
    work.small(n)


@job
def final(n: int) -> None:
    with current().transaction():
        work.small(n)


@job
def nap(ms: int) -> None:
    work.nap(ms)


@job
async def async_nap(ms: int) -> None:
    import asyncio  # Here, so that the other rows' workers do without it.

    await asyncio.sleep(ms / 1000)
    work.end_nap()


@job
def untyped(n):
    work.small(n)


@job
def echo(n: int) -> int:
    return n


@job
def ping(sent: float) -> None:
    work.ping(sent)


@job
def hang() -> None:
    work.note("starts", os.getpid())
    if current().attempt == 1:
        time.sleep(600)


@job
def broken() -> None:
    raise Fail("As intended.")


def produce(action: str, count: str) -> None:
    site = Site(".")
    site.query("SELECT 1")
    if action == "bulk":
        began = time.monotonic()
        site.enqueue_many("small", ({"n": n} for n in reversed(range(int(count)))))
        print(time.monotonic() - began)
    elif action == "typed":
        work.produce(action, count, small.enqueue, ping.enqueue)
    elif action == "untyped":
        work.produce(action, count, lambda n: site.enqueue("untyped", {"n": n}), ping.enqueue)
    elif action == "wait":
        work.round_trips(count, lambda n: echo.enqueue(n).wait())
    else:
        work.produce(
            action,
            count,
            lambda n: site.enqueue("small", {"n": n}),
            lambda t: site.enqueue("ping", {"sent": t}),
        )


if __name__ == "__main__":
    produce(*sys.argv[1:])
