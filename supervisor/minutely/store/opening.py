"""From the `database` setting to an open, up-to-date database."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from minutely.errors import ConfigError
from minutely.store.database import Database
from minutely.store.migrations import ENGINE, Migration, migrate
from minutely.store.schema import MIGRATIONS
from minutely.store.sqlite import Sqlite

if TYPE_CHECKING:
    from minutely.store.postgres import Postgres


def is_url(location: str) -> bool:
    return "://" in location


def postgres(url: str, host: str, lease: float) -> "Postgres":
    """It connects when it is first used."""
    if not url.startswith(("postgresql://", "postgres://")):
        raise ConfigError(
            "database: give the path of a SQLite file, or a URL that starts with postgresql://."
        )
    if find_spec("psycopg") is None:
        raise ConfigError(
            "database: PostgreSQL needs the extra `postgres`. Install it: pip install 'psycopg[binary]'"
        )
    from minutely.store.postgres import Postgres

    return Postgres(url, host, lease)


def open_database(path: str, root: Path, local: bool, apps: Mapping[str, Sequence[Migration]]) -> Database:
    """A SQLite file."""
    return up_to_date(Sqlite((root / path).resolve(), local), apps)


def up_to_date(db: Database, apps: Mapping[str, Sequence[Migration]]) -> Database:
    try:
        migrate(db, {ENGINE: MIGRATIONS, **apps})
    except BaseException:
        db.close()
        raise
    return db
