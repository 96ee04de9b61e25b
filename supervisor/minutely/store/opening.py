"""From the `database` setting to connections, and to a database that is up to date."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from minutely.errors import ConfigError
from minutely.store import hosts
from minutely.store.db.connection import LOCK_TIMEOUT
from minutely.store.db.database import Database, lock_timeout
from minutely.store.db.migrations import ENGINE, Migration, migrate
from minutely.store.db.sqlite import Sqlite
from minutely.store.schema import MIGRATIONS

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


def up_to_date(db: Database, apps: Mapping[str, Sequence[Migration]]) -> Database:
    """Apply the missing migrations, even if the site may change nothing else."""
    reason, db.read_only_reason = db.read_only_reason, None
    try:
        with lock_timeout(LOCK_TIMEOUT):
            migrate(db, {ENGINE: MIGRATIONS, **apps})
    except BaseException:
        db.close()
        raise
    db.read_only_reason = reason
    return db
