"""From the `database` setting to connections, and to a database that is up to date."""

import os
from binascii import crc32
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from minutely.errors import ConfigError
from minutely.state.files import DATABASES, TIDIED
from minutely.store import hosts
from minutely.store.db.connection import lost
from minutely.store.db.database import Database
from minutely.store.db.migrations import ENGINE, Migration, migrate
from minutely.store.db.sqlite import Sqlite
from minutely.store.schema import MIGRATIONS
from minutely.system.files import open_private

if TYPE_CHECKING:
    from minutely.store.db.postgres import Postgres


def is_url(location: str) -> bool:
    return "://" in location


def postgres(url: str, host: str, lease: float) -> Callable[[], "Postgres"]:
    """What makes connections to the server, for that host."""
    if not url.startswith(("postgresql://", "postgres://")):
        raise ConfigError(
            "database: give the path of a SQLite file, or a URL that starts with postgresql://."
        )
    if find_spec("psycopg") is None:
        raise ConfigError(
            "database: PostgreSQL needs the extra `postgres`. Install it: pip install 'psycopg[binary]'"
        )
    from minutely.store.db.postgres import Postgres

    return partial(Postgres, url, hosts.session_name(host), lease)


def sqlite(path: Path, local: bool) -> Callable[[], Sqlite]:
    """What makes connections to the file. `local` is whether its disk can have a WAL."""
    return partial(Sqlite, path.resolve(), local)


def of_site(db: Database, apps: Mapping[str, Sequence[Migration]], state: Path, location: str) -> Database:
    """`up_to_date`, but a database is made only if this state folder has never had one at `location`."""
    digest = b"%08x\n" % crc32(location.encode(errors="replace"))
    try:
        had = noted = digest in (state / DATABASES).read_bytes()
    except FileNotFoundError:
        # Release 0.1.0 kept no list. It left these only after it had written to its database.
        traces = [state / TIDIED, *([] if db.shared else [state / f"{Path(db.name).name}-turn"])]
        had, noted = any(trace.exists() for trace in traces) and not (state / DATABASES).exists(), False
        if not had:
            _append(state / DATABASES, b"")
    if had and not _has_tables(db):
        db.close()
        raise lost(db.name)
    up_to_date(db, apps)
    if not noted:
        _append(state / DATABASES, digest)
    return db


def stamp(db: Database) -> object:
    """Equal to an earlier one only if nobody else has committed since. A server does not tell that."""
    if db.shared:
        return object()
    return db.use(lambda connection: (connection, *connection.query("PRAGMA data_version", ())[0]))


def _has_tables(db: Database) -> bool:
    # SQLite would make a missing file, and delete the WAL of an empty one.
    if not (db.shared or (os.path.exists(db.name) and os.path.getsize(db.name))):
        return False
    return bool(db.use(lambda connection: connection.applied_migrations()))


def _append(path: Path, content: bytes) -> None:
    with suppress(OSError), open(open_private(path, os.O_WRONLY | os.O_APPEND), "ab", buffering=0) as file:
        file.write(content)


def up_to_date(db: Database, apps: Mapping[str, Sequence[Migration]]) -> Database:
    """Apply the missing migrations, even if the site may change nothing else."""
    reason, db.read_only_reason = db.read_only_reason, None
    try:
        migrate(db, {ENGINE: MIGRATIONS, **apps})
    except BaseException:
        db.close()
        raise
    db.read_only_reason = reason
    return db
