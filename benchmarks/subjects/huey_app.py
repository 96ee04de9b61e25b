import os
import sqlite3

import work
from huey import SqliteHuey


class Connection(sqlite3.Connection):
    """huey's own `fsync` option offers only FULL and OFF."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.execute(f"PRAGMA synchronous = {os.environ['SYNCHRONOUS']}")


huey = SqliteHuey(filename="huey.db", **({"factory": Connection} if "SYNCHRONOUS" in os.environ else {}))
small = huey.task()(work.small)
ping = huey.task()(work.ping)
echo = huey.task()(work.echo)

if __name__ == "__main__":
    import sys

    if sys.argv[1] == "wait":
        work.round_trips(sys.argv[2], lambda n: echo(n).get(blocking=True))
    else:
        work.produce(*sys.argv[1:], small, ping)
