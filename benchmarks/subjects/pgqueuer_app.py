import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
import pgqueuer
import uvloop
import work
from pgqueuer import AsyncpgDriver, Job, PgQueuer, Queries


@asynccontextmanager
async def create() -> AsyncIterator[PgQueuer]:
    queuer = PgQueuer.from_asyncpg_connection(await asyncpg.connect(os.environ["PGDSN"]))

    @queuer.entrypoint("small")
    async def small(job: Job) -> None:
        work.small(int(job.payload))

    @queuer.entrypoint("ping")
    async def ping(job: Job) -> None:
        work.ping(float(job.payload))

    @queuer.entrypoint("nap")
    async def nap(job: Job) -> None:
        await asyncio.sleep(int(job.payload) / 1000)
        work.end_nap()

    yield queuer


def produce(action: str, count: str) -> None:
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        run = runner.get_loop().run_until_complete
        queries = Queries(AsyncpgDriver(run(asyncpg.connect(os.environ["PGDSN"]))))
        if action == "bulk":
            began = time.monotonic()
            payloads = [b"%d" % n for n in reversed(range(int(count)))]
            run(queries.enqueue(["small"] * len(payloads), payloads, [0] * len(payloads)))
            print(time.monotonic() - began)
        elif action.startswith("nap"):
            run(queries.enqueue(["nap"] * int(count), [action[3:].encode()] * int(count), [0] * int(count)))
            print(0)
        else:
            work.produce(
                action,
                count,
                lambda n: run(queries.enqueue("small", b"%d" % n)),
                lambda sent: run(queries.enqueue("ping", b"%f" % sent)),
            )


if __name__ == "__main__":
    if sys.argv[1:]:
        produce(*sys.argv[1:])
    elif at_once := int(os.environ.get("AT_ONCE", 0)):
        # Its batches may be half as large as its limit at most.
        uvloop.run(pgqueuer.run(create, max_concurrent_tasks=at_once, batch_size=at_once // 5))
    else:
        uvloop.run(pgqueuer.run(create))
