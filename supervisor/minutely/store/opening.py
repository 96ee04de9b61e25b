"""From the `database` setting to an open, up-to-date database."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from minutely.errors import ConfigError
from minutely.store.database import Database
from minutely.store.migrations import ENGINE, Migration, migrate
from minutely.store.schema import MIGRATIONS
from minutely.store.sqlite import Sqlite


def open_database(
    location: str, root: Path, local: bool, apps: Mapping[str, Sequence[Migration]]
) -> Database:
    if "://" in location:
        raise ConfigError("database: give the path of a SQLite file.")
    db = Sqlite((root / location).resolve(), local)
    try:
        migrate(db, {ENGINE: MIGRATIONS, **apps})
    except BaseException:
        db.close()
        raise
    return db
