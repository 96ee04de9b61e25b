"""Copying a SQLite database into PostgreSQL, whole, and proving that the two are alike."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from hashlib import blake2b
from itertools import repeat, starmap
from operator import methodcaller
from pathlib import Path
from typing import NamedTuple

import psycopg

from minutely.errors import MinutelyError, UsageError
from minutely.store.db import dialect
from minutely.store.db.connection import Params
from minutely.store.db.database import Database
from minutely.store.db.migrations import ENGINE, Migration, migrate
from minutely.store.schema import MIGRATIONS

Migrations = Mapping[str, Sequence[Migration]]

OF_HOSTS = ("hosts", "told")
"""A stopped site's ticks write to these, and a SQLite site has nothing in them."""
_TYPES = {
    r"\bINTEGER\s+(NOT\s+NULL\s+)?PRIMARY\s+KEY(\s+AUTOINCREMENT)?\b(?!\s*\()": "{id}",
    r"\b(INTEGER|INT)\b": "BIGINT",
    r"\b(REAL|DOUBLE(?!\s+PRECISION))\b": "{time}",
    r"\bBLOB\b": "{blob}",
    r"\)\s*((WITHOUT\s+ROWID|STRICT)\s*,?\s*)+$": ")",
}


class SchemaObject(NamedTuple):
    """A row of sqlite_master."""

    kind: str
    name: str
    sql: str


def move(
    path: Path,
    target: Database,
    apps: Migrations,
    progress: Callable[[str], object],
    replacing: Iterable[str] | None = None,
) -> dict[str, int]:
    """The rows that each table has. It is one transaction, so a failure leaves the target as it was.

    With `replacing`, the target need not be empty: the file's tables are emptied, and those others with them.
    """
    known = {ENGINE: MIGRATIONS, **apps}
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)) as source:
            version = source.execute("PRAGMA data_version").fetchone()
            source.execute("BEGIN")
            _check_release(source, path, known)
            with target.transaction():
                # Checking a table takes as long as it takes.
                target.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
                migrate(target, known)
                objects = _objects(source)
                if replacing is None:
                    _require_empty(target, known)
                else:
                    tables = [_relation(target, each.name) for each in objects if each.kind == "table"]
                    target.execute(f"TRUNCATE {', '.join(filter(None, [*tables, *replacing]))}")
                for each in objects:
                    _create(target, each)
                counts = {}
                for table in (each.name for each in objects if each.kind == "table"):
                    progress(table)
                    counts[table] = _copy(source, target, table)
                source.execute("COMMIT")
                if source.execute("PRAGMA data_version").fetchone() != version:
                    raise MinutelyError(f"A program wrote to {path} meanwhile. Stop it, and move again.")
    except sqlite3.Error as error:
        raise MinutelyError(f"Cannot read {path}: {error}.") from None
    for table in counts:
        target.execute(f"ANALYZE {_relation(target, table)}")
    return counts


def _check_release(source: sqlite3.Connection, path: Path, known: Migrations) -> None:
    applied = set(source.execute("SELECT migration_set, name FROM _sqlite_migrations"))
    ours = {(owner, step.name) for owner, steps in known.items() for step in steps}
    if differing := sorted(applied ^ ours):
        owner, name = differing[0]
        raise UsageError(
            f"{path} and this site differ in the migration {name} of {owner}. List that app in `apps`, "
            "and run `tick status` once on SQLite with this release."
        )


def _objects(source: sqlite3.Connection) -> list[SchemaObject]:
    """In the order in which they were made, so that each comes after what it refers to."""
    sql = """SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL
        AND substr(name, 1, 7) <> 'sqlite_' AND tbl_name <> '_sqlite_migrations' ORDER BY rowid"""
    return [each for each in starmap(SchemaObject, source.execute(sql)) if each.name not in OF_HOSTS]


def _require_empty(target: Database, known: Migrations) -> None:
    """It may hold the tables, and the rows that migrations put there: a tick may have opened it already."""
    with closing(sqlite3.connect(":memory:")) as new:
        for statement in (each for steps in known.values() for step in steps for each in step.statements):
            new.execute(dialect.translate(statement, dialect.SQLITE))
        seeded = {
            each.name.lower(): new.execute(f"SELECT count(*) FROM {quoted(each.name)}").fetchone()[0]
            for each in _objects(new)
            if each.kind == "table"
        }
    tables = target.values("SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1")
    for table in (name for name in tables if name not in (*OF_HOSTS, "_migrations")):
        target.execute(f"LOCK TABLE {quoted(table)} IN EXCLUSIVE MODE")
        seeds = seeded.get(table.lower(), 0)
        if target.query_one(f"SELECT 1 FROM {quoted(table)} LIMIT 1 OFFSET {seeds}"):
            raise UsageError(f"{target.name} is not empty: its table {table} has rows.")
        if seeds:
            target.execute(f"DELETE FROM {quoted(table)}")


def _create(target: Database, each: SchemaObject) -> None:
    """What no migration made is the user's own. Its SQL is tried, with the usual types translated."""
    if each.kind == "trigger":
        raise UsageError(
            f"The SQL trigger {each.name} cannot be moved. Drop it, and write it anew for PostgreSQL."
        )
    if not _relation(target, each.name):
        sql = each.sql
        for pattern, word in _TYPES.items():
            sql = dialect.replace_code(sql, pattern, repeat(dialect.translate(word, target.words)))
        with _blaming(each.kind, each.name, "Create it in PostgreSQL yourself, or drop it"):
            target.execute(sql)


def _copy(source: sqlite3.Connection, target: Database, table: str) -> int:
    relation = _relation(target, table)
    names = [name for (name,) in source.execute("SELECT name FROM pragma_table_info(?)", (table,))]
    attributes = target.query(
        """SELECT attname, pg_get_serial_sequence(?, attname) FROM pg_attribute
        WHERE attrelid = CAST(? AS regclass) AND attnum > 0 AND NOT attisdropped""",
        (relation, relation),
    )
    theirs = {name.lower(): quoted(name) for name, _ in attributes}
    columns = [theirs.get(name.lower(), quoted(name)) for name in names]
    rows = f"SELECT {', '.join(map(quoted, names))} FROM {quoted(table)}"
    with _blaming("table", table, "Mend it, or create the table in PostgreSQL with types that fit"):
        target.use(methodcaller("copy_in", relation, columns, source.execute(rows)))
        digest = _digest(source.execute(rows))
        if digest != _digest(target.stream(f"SELECT {', '.join(columns)} FROM {relation}")):
            raise psycopg.DataError("its values read back differently")
    for name, sequence in attributes:
        if sequence:
            # The rows with the highest ids may have been deleted.
            used = source.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = ?", (table,)).fetchone()
            last = max(used[0] or 0, target.value(f"SELECT max({quoted(name)}) FROM {relation}") or 0)
            target.query("SELECT setval(?, ?, false)", (sequence, last + 1))
    return digest[0]


def _digest(rows: Iterable[Params]) -> tuple[int, int]:
    """A count, and a sum of hashes, which does not depend on the order. 1, 1.0 and true count as one."""
    count = total = 0
    for row in rows:
        values = [int(v) if v is True or v is False or (type(v) is float and v % 1 == 0) else v for v in row]
        total += int.from_bytes(blake2b(repr(values).encode(), digest_size=16).digest())
        count += 1
    return count, total


@contextmanager
def _blaming(kind: str, name: str, cure: str) -> Iterator[None]:
    try:
        yield
    except (psycopg.Error, sqlite3.OperationalError) as error:
        cause = " ".join(str(error).partition("\nLINE ")[0].split())[:300]
        raise UsageError(f"The {kind} {name} cannot be moved: {cause}. {cure}, and move again.") from None


def _relation(target: Database, name: str) -> str:
    """Its name as SQL, or '' if there is none. PostgreSQL folds a name that was not quoted."""
    sql = """SELECT CAST(CAST(pg_class.oid AS regclass) AS TEXT)
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE nspname = current_schema() AND lower(relname) = lower(CAST(? AS name))"""
    return target.value(sql, (name,)) or ""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
