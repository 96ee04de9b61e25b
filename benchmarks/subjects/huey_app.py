import os
import sqlite3
import sys
from itertools import pairwise

import work
from huey import SqliteHuey


class Connection(sqlite3.Connection):
    """huey's own `fsync` option offers only FULL and OFF."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.execute(f"PRAGMA synchronous = {os.environ['SYNCHRONOUS']}")


huey = SqliteHuey(filename="huey.db", **({"factory": Connection} if "SYNCHRONOUS" in os.environ else {}))
sys.setrecursionlimit(100_000)  # huey stores and reads a pipeline by recursion.
small = huey.task()(work.small)
ping = huey.task()(work.ping)
nap = huey.task()(work.nap)
echo = huey.task()(work.echo)

if __name__ == "__main__":
    if sys.argv[1] == "wait":
        work.round_trips(sys.argv[2], lambda n: echo(n).get(blocking=True))
    elif sys.argv[1] == "pipeline":
        steps = [small.s(n) for n in reversed(range(int(sys.argv[2])))]
        for step, following in pairwise(steps):
            step.then(following)
        huey.enqueue(steps[0])
        print(0)
    elif sys.argv[1].startswith("nap"):
        work.produce(*sys.argv[1:], lambda _: nap(int(sys.argv[1][3:])), ping)
    else:
        work.produce(*sys.argv[1:], small, ping)
