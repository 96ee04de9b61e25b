"""Bringing a database up to date, safely when several processes start at once."""

from collections.abc import Mapping, Sequence
from operator import methodcaller
from typing import NamedTuple

from minutely.errors import MinutelyError
from minutely.store.db.connection import LOCK_TIMEOUT
from minutely.store.db.database import Database, lock_timeout

ENGINE = "minutely"


class TooNew(MinutelyError):
    """The database was written by a newer release."""

    problem_key: str = "release"


class Migration(NamedTuple):
    """SQL statements that run once per database, together. Once released it is never edited."""

    name: str
    statements: Sequence[str]


def migrate(db: Database, known: Mapping[str, Sequence[Migration]]) -> None:
    """Apply what is missing of each owner's migrations. A newer database is refused, unchanged."""
    if _pending(db, known):
        with lock_timeout(LOCK_TIMEOUT), db.transaction():
            db.lock("migrations")
            for owner, migration in _pending(db, known):
                db.use(methodcaller("apply_migration", owner, *migration))
    with lock_timeout(LOCK_TIMEOUT):
        db.use(lambda connection: connection.prepare(len(known[ENGINE])))


def _pending(db: Database, known: Mapping[str, Sequence[Migration]]) -> list[tuple[str, Migration]]:
    applied = db.use(lambda connection: connection.applied_migrations())
    ours = {(owner, step.name): step for owner, steps in known.items() for step in steps}
    unknown = [
        f"migration {name} of {owner}" for owner, name in sorted(applied - ours.keys()) if owner in known
    ]
    if (version := db.use(lambda connection: connection.format_version())) > len(known[ENGINE]):
        unknown.append(f"format version {version}")
    if unknown:
        raise TooNew(
            f"The database was written by a newer release (it has {unknown[0]}), and was left unchanged.",
            "Upgrade, or restore a backup made by this release.",
        )
    return [(key[0], step) for key, step in ours.items() if key not in applied]
