"""A PostgreSQL schema as SQLite files, for backups, and the way back. No client program is needed.

The tables that migrations made go into a database like any SQLite site's. The user's own tables may have
types that SQLite lacks, so they go into a second file, as COPY's text beside the SQL that makes them.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psycopg

from minutely.errors import MinutelyError
from minutely.store import moving, opening
from minutely.store.db.database import Database
from minutely.store.moving import OF_HOSTS, Migrations, quoted

_HERE = "(SELECT oid FROM pg_namespace WHERE nspname = current_schema())"
# With whether each can be made again from its columns alone, and its name as SQL.
_RELATIONS = f"""SELECT relname, CAST(CAST(c.oid AS regclass) AS TEXT), c.oid, relkind = 'v',
    relkind IN ('r', 'v') AND NOT relispartition AND NOT EXISTS (
        SELECT 1 FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid WHERE attrelid = c.oid AND (
            attgenerated <> '' OR typnamespace <> CAST('pg_catalog' AS regnamespace)))
    FROM pg_class c WHERE relnamespace = {_HERE} AND relkind IN ('r', 'v', 'p', 'm', 'f') ORDER BY c.oid"""
_COLUMNS = """SELECT attname, format_type(atttypid, atttypmod), attnotnull, pg_get_expr(adbin, adrelid),
    attidentity = 'a', pg_get_serial_sequence(CAST(CAST(attrelid AS regclass) AS TEXT), attname)
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
# In the order in which they can be added. A foreign key needs the other table's unique index.
_RULES = """SELECT CASE contype WHEN 'f' THEN 2 ELSE 1 END, format('ALTER TABLE %s ADD CONSTRAINT %I %s',
        CAST(conrelid AS regclass), conname, pg_get_constraintdef(oid, true))
    FROM pg_constraint WHERE conrelid = $1 AND contype IN ('c', 'f', 'p', 'u', 'x')
    UNION ALL SELECT 1, pg_get_indexdef(indexrelid, 0, true) FROM pg_index WHERE indrelid = $1
    AND NOT EXISTS (SELECT 1 FROM pg_constraint WHERE conindid = indexrelid AND contype <> 'f')"""
_CODE = f"""SELECT 'the function ' || proname FROM pg_proc WHERE pronamespace = {_HERE}
    AND NOT EXISTS (SELECT 1 FROM pg_depend WHERE objid = pg_proc.oid AND deptype = 'e')
    UNION SELECT 'the SQL trigger ' || tgname FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
    WHERE relnamespace = {_HERE} AND NOT tgisinternal
    UNION SELECT 'the policy ' || policyname FROM pg_policies WHERE schemaname = current_schema()"""
# Those that belong to no column or extension.
_SEQUENCES = f"""SELECT CAST(CAST(c.oid AS regclass) AS TEXT) FROM pg_class c WHERE relnamespace = {_HERE}
    AND relkind = 'S' AND NOT EXISTS (SELECT 1 FROM pg_depend WHERE objid = c.oid AND deptype <> 'n')"""
_COUNTING = """SELECT format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s%s', seqincrement, seqmin, seqmax,
        CASE WHEN seqcycle AND next > seqmax THEN seqmin WHEN seqcycle AND next < seqmin THEN seqmax
        ELSE next END, CASE WHEN seqcycle THEN ' CYCLE' END)
    FROM pg_sequence, {}, LATERAL (SELECT last_value + CAST(is_called AS INT) * seqincrement AS next) AS n
    WHERE seqrelid = CAST(CAST($1 AS TEXT) AS regclass)"""
_OWN_FILE = """CREATE TABLE tables (name TEXT, sql TEXT, columns TEXT);
    CREATE TABLE lines (name TEXT, line BLOB); CREATE INDEX lines_of ON lines (name);
    CREATE TABLE rules (name TEXT, rank INTEGER, sql TEXT)"""
_SAME_TEXT = (
    "SET LOCAL datestyle = 'ISO'; SET LOCAL intervalstyle = 'postgres'; SET LOCAL extra_float_digits = 3"
)


def dump(db: Database, apps: Migrations, path: Path, own_path: Path) -> list[str]:
    """As of one instant. `own_path` is made only if it is needed. Gives what had to be left out."""
    opening.up_to_date(Database(opening.sqlite(path, local=False)), apps).close()
    with (
        _failing("The database cannot be saved"),
        closing(db.new_connection().connect()) as server,  # Closing it rolls back.
        closing(sqlite3.connect(path)) as ours,
        closing(sqlite3.connect(own_path)) as own,
    ):
        server.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        server.execute(f"SET LOCAL idle_in_transaction_session_timeout = 0; {_SAME_TEXT}")
        own.executescript(_OWN_FILE)
        known = {name.lower(): kind for name, kind in ours.execute("SELECT name, type FROM sqlite_master")}
        left_out = [name for (name,) in server.execute(_CODE)]
        for (sequence,) in server.execute(_SEQUENCES).fetchall():
            create = f"CREATE SEQUENCE IF NOT EXISTS {sequence} {_counting(server, sequence)}"
            own.execute("INSERT INTO rules VALUES ('', -1, ?)", (create,))
        for name, relation, oid, is_view, is_plain in server.execute(_RELATIONS).fetchall():
            if name in (*OF_HOSTS, "_migrations") or known.get(name.lower()) == "view":
                continue
            if name.lower() in known:
                _dump_ours(server, ours, name, relation, oid)
            elif not is_plain:
                left_out.append(f"the table {name}")
            elif is_view:
                (query,) = server.execute("SELECT pg_get_viewdef(CAST($1 AS oid), true)", (oid,)).fetchone()
                own.execute(
                    "INSERT INTO rules VALUES ('', 3, ?)", (f"CREATE OR REPLACE VIEW {relation} AS {query}",)
                )
            else:
                _dump_own(server, own, relation, oid)
        ours.commit()
        is_needed = own.total_changes > 0
        own.commit()
    if not is_needed:
        own_path.unlink()
    return left_out


def _dump_ours(server: Any, file: sqlite3.Connection, table: str, relation: str, oid: int) -> None:
    columns = server.execute(_COLUMNS, (oid,)).fetchall()
    names = ", ".join(quoted(column[0]) for column in columns)
    insert = f"INSERT INTO {quoted(table)} ({names}) VALUES ({', '.join('?' * len(columns))})"
    file.execute(f"DELETE FROM {quoted(table)}")  # A migration may have put rows there.
    server.execute(f"DECLARE saved NO SCROLL CURSOR FOR SELECT {names} FROM {relation}")
    count = 10 if any(column[1] == "bytea" for column in columns) else 2000
    while rows := server.execute(f"FETCH {count} FROM saved").fetchall():
        file.executemany(insert, map(tuple, rows))
    server.execute("CLOSE saved")
    for *_, sequence in columns:
        if sequence:
            file.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
            file.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, _last_id(server, sequence)))


def _dump_own(server: Any, file: sqlite3.Connection, relation: str, oid: int) -> None:
    columns, rules, definitions = server.execute(_COLUMNS, (oid,)).fetchall(), [], []
    for name, kind, required, default, always, sequence in columns:
        definitions.append(f"{quoted(name)} {kind}{' NOT NULL' if required else ''}")
        if sequence:
            when = "ALWAYS" if always else "BY DEFAULT"
            definitions[-1] += f" GENERATED {when} AS IDENTITY ({_counting(server, sequence)})"
        elif default:
            rules.append((0, f"ALTER TABLE {relation} ALTER {quoted(name)} SET DEFAULT {default}"))
    rules += server.execute(_RULES, (oid,)).fetchall()
    names = ", ".join(quoted(column[0]) for column in columns)
    create = f"CREATE TABLE {relation} ({', '.join(definitions)})"
    file.execute("INSERT INTO tables VALUES (?, ?, ?)", (relation, create, names))
    file.executemany("INSERT INTO rules VALUES (?, ?, ?)", [(relation, *rule) for rule in rules])
    with server.cursor().copy(f"COPY {relation} TO STDOUT") as lines:
        file.executemany("INSERT INTO lines VALUES (?, ?)", ((relation, bytes(line)) for line in lines))


def _counting(server: Any, sequence: str) -> str:
    """The options of a sequence that goes on where this one stands."""
    return str(server.execute(_COUNTING.format(sequence), (sequence,)).fetchone()[0])


def _last_id(server: Any, sequence: str) -> int:
    last, is_used = server.execute(f"SELECT last_value, is_called FROM {sequence}").fetchone()
    return int(last if is_used else last - 1)


def load(target: Database, apps: Migrations, path: Path, own_path: Path, replace: bool) -> list[str]:
    """In one transaction. Unless we are to `replace` its rows, the target must be empty.

    Gives the statements for the user's own tables that failed, as one does that needs a missing function.
    """
    with (
        _failing("The database cannot be restored"),
        closing(sqlite3.connect(own_path if own_path.exists() else ":memory:")) as own,
        target.transaction(),
    ):
        if not own_path.exists():
            own.executescript(_OWN_FILE)
        tables = own.execute("SELECT name, sql, columns FROM tables").fetchall()
        there = {name for name, *_ in tables if target.value("SELECT to_regclass(?) IS NOT NULL", (name,))}
        moving.move(path, target, apps, lambda _: None, there if replace else None)
        target.execute(_SAME_TEXT)
        for name, create, columns in tables:
            if name not in there:
                target.execute(create)
            _load_own(target, own, name, columns)
        rules = own.execute("SELECT name, sql FROM rules ORDER BY rank, rowid")
        return [sql for name, sql in rules if name not in there and not _works(target, sql)]


def _load_own(target: Database, own: sqlite3.Connection, name: str, columns: str) -> None:
    lines = (line for (line,) in own.execute("SELECT line FROM lines WHERE name = ? ORDER BY rowid", (name,)))
    target.use(lambda connection: connection.copy_in(name, [columns], lines))  # type: ignore[attr-defined]
    for column, *_, sequence in target.query(_COLUMNS.replace("$1", "CAST(? AS regclass)"), (name,)):
        if sequence:  # A table that was there already has a counter of its own.
            highest = f"(SELECT max({quoted(column)}) + 1 FROM {name})"
            target.query(f"SELECT setval(?, GREATEST(nextval(?), {highest}), false)", (sequence, sequence))


def _works(target: Database, sql: str) -> bool:
    try:
        with target.transaction():
            target.execute(sql)
    except psycopg.Error:
        return False
    return True


@contextmanager
def _failing(what: str) -> Iterator[None]:
    try:
        yield
    except (psycopg.Error, sqlite3.Error) as error:
        raise MinutelyError(f"{what}: {str(error).splitlines()[0].rstrip('.')}.") from None
