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

if __name__ == "__main__":
    import sys

    work.produce(*sys.argv[1:], small, ping)
