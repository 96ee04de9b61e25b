"""Each trigger's cursor, its earlier rules, its skips, and the spans in which no tick ran."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from minutely.store.db.connection import Row
from minutely.store.db.database import Database, columns
from minutely.store.jobs import Job

KEPT_RULES = 20
KEPT_SKIPS = 100
KEPT_SILENCES = 500
_NAMES_AT_ONCE = 500

TABLES = [
    """CREATE TABLE triggers (
    name TEXT PRIMARY KEY,
    next_due_at {time},
    next_at {time},
    cursor_at {time} NOT NULL,
    known_since {time} NOT NULL,
    last_due_at {time},
    last_label TEXT NOT NULL,
    timing TEXT NOT NULL,
    error TEXT,
    covered TEXT NOT NULL
)""",
    "CREATE INDEX triggers_due ON triggers (next_due_at)",
    """CREATE TABLE trigger_rules (
    name TEXT NOT NULL,
    until_at {time} NOT NULL,
    timing TEXT NOT NULL,
    PRIMARY KEY (name, until_at)
)""",
    """CREATE TABLE trigger_skips (
    name TEXT NOT NULL,
    first_at {time} NOT NULL,
    last_at {time} NOT NULL,
    count BIGINT,
    reason TEXT NOT NULL,
    PRIMARY KEY (name, last_at)
)""",
    "CREATE TABLE trigger_silences (started_at {time} PRIMARY KEY, ended_at {time} NOT NULL)",
    "CREATE TABLE trigger_state (version BIGINT NOT NULL, digest TEXT NOT NULL, written_at {time})",
    "INSERT INTO trigger_state (version, digest) VALUES (0, '')",
    """CREATE VIEW triggers_readable AS
    SELECT name, {readable:next_due_at} AS next_due_utc, {readable:last_due_at} AS last_due_utc,
        {readable:cursor_at} AS cursor_utc, error
    FROM triggers""",
    """CREATE VIEW trigger_skips_readable AS
    SELECT name, {readable:first_at} AS first_utc, {readable:last_at} AS last_utc, count, reason
    FROM trigger_skips""",
]
FOR_SCHEDULES = [
    "ALTER TABLE triggers ADD COLUMN schedule TEXT",
    "ALTER TABLE triggers ADD COLUMN revision BIGINT NOT NULL DEFAULT 0",
    "CREATE INDEX triggers_declared ON triggers (name) WHERE revision = 0",
    "CREATE INDEX triggers_broken ON triggers (name) WHERE error IS NOT NULL",
    "CREATE INDEX triggers_cursor ON triggers (cursor_at) WHERE next_due_at IS NOT NULL",
]


class TriggerRow(msgspec.Struct):
    """A row of `triggers`: how far one trigger has come."""

    name: str
    cursor_at: float  # every instant up to here has been fired or skipped
    known_since: float  # `tick why` can tell nothing of the time before
    next_at: float | None = None  # the first instant after the cursor
    next_due_at: float | None = None  # the same with delay and jitter, or when to try a broken one again
    last_due_at: float | None = None
    last_label: str = ""
    timing: str = ""  # JSON; empty for a Python trigger
    error: str | None = None
    schedule: str | None = None  # JSON; the definition of one that was made at run time
    revision: int = 0  # differs each time that is stored; 0 once tick.toml or the code has had the name
    # The spans that jobs' periods cover, in order. The next job's period starts where the last ends.
    covered: list[tuple[float, float]] = msgspec.field(default_factory=list)


class Rule(msgspec.Struct):
    """A rule that a trigger had before an edit."""

    until_at: float
    timing: str


class Skip(NamedTuple):
    """A run of instants that were skipped for one reason. `number` is None if too many to count."""

    name: str
    first_at: float
    last_at: float
    number: int | None
    reason: str


class State(NamedTuple):
    version: int  # raised by every write to these tables
    digest: str  # of the definitions that the rows were last synced with
    written_at: float | None
    next_due_at: float | None


_COLUMNS = TriggerRow.__struct_fields__
_ROWS = f"SELECT {', '.join(_COLUMNS)} FROM triggers"
_INSERT = f"INSERT INTO triggers ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' for _ in _COLUMNS)})"
_SKIPS = "SELECT name, first_at, last_at, count, reason FROM trigger_skips WHERE name = ?"
_JOBS = f"SELECT {columns(Job)} FROM jobs WHERE trigger_name = ?"


def state(db: Database) -> State:
    soonest = "SELECT MIN(next_due_at) FROM triggers"
    return State(*db.query(f"SELECT version, digest, written_at, ({soonest}) FROM trigger_state")[0])


def advance(db: Database, version: int, digest: str, now: float) -> bool:
    """Take the right to write what was decided at `version`. False if someone else has written since."""
    sql = "UPDATE trigger_state SET version = version + 1, digest = ?, written_at = ? WHERE version = ?"
    return db.execute(sql, (digest, now, version)) > 0


def due(db: Database, now: float, limit: int) -> dict[str, TriggerRow]:
    return _rows(db, "next_due_at <= ? ORDER BY next_due_at LIMIT ?", now, limit)


def rows(db: Database, with_schedules: bool) -> dict[str, TriggerRow]:
    """Those of tick.toml and the code, past and present, and perhaps those made at run time."""
    return _rows(db, "1 = 1" if with_schedules else "revision = 0")


def in_use(db: Database, since: float, first: Collection[str], limit: int) -> tuple[list[TriggerRow], int]:
    """Some of those that have a next firing or had one `since`, and how many there are in all.

    Those named `first` come first, and then the declared before those made at run time.
    """
    where, marks = "(next_due_at IS NOT NULL OR last_due_at >= ?)", ", ".join("?" * (len(first) + 1))
    order = f"name NOT IN ({marks}), schedule IS NOT NULL, name"
    found = _rows(db, f"{where} ORDER BY {order} LIMIT ?", since, "", *first, limit)
    return [*found.values()], db.value(f"SELECT count(*) FROM triggers WHERE {where}", (since,))


def _rows(db: Database, where: str, *params: object) -> dict[str, TriggerRow]:
    found = {}
    for *fields, covered in db.query(f"{_ROWS} WHERE {where}", params):
        each = TriggerRow(*fields)
        each.covered = msgspec.json.decode(covered, type=list[tuple[float, float]])
        found[each.name] = each
    return found


def _values(of: TriggerRow) -> tuple[object, ...]:
    return *msgspec.structs.astuple(of)[:-1], msgspec.json.encode(of.covered).decode()


def revisions(db: Database, names: Sequence[str]) -> dict[str, int]:
    """Of those rows that exist. They stay as they are until this transaction ends."""
    sql = "SELECT name, revision FROM triggers WHERE name IN ({}) ORDER BY name " + db.words["for_update"]
    return dict(map(tuple, _for_names(db, sql, names)))


def _for_names(db: Database, sql: str, names: Sequence[str]) -> Iterator[Row]:
    """Run a query with `names` in place of its `{}`, a few hundred at a time."""
    for start in range(0, len(names), _NAMES_AT_ONCE):
        some = names[start : start + _NAMES_AT_ONCE]
        yield from db.query(sql.format(", ".join("?" * len(some))), some)


def row(db: Database, name: str, locking: bool = False) -> TriggerRow | None:
    return _rows(db, f"name = ? {db.words['for_update'] if locking else ''}", name).get(name)


def add(db: Database, new: TriggerRow) -> bool:
    """Insert a row. False if there is one of that name."""
    return db.execute(f"{_INSERT} ON CONFLICT (name) DO NOTHING", _values(new)) > 0


def save(db: Database, changed: Iterable[TriggerRow]) -> None:
    """Insert or replace rows."""
    replacing = ", ".join(f"{name} = excluded.{name}" for name in _COLUMNS[1:])
    db.execute_many(f"{_INSERT} ON CONFLICT (name) DO UPDATE SET {replacing}", list(map(_values, changed)))


def upcoming(db: Database, count: int, before: float = 1e18) -> list[tuple[str, float]]:
    """The soonest due times of the triggers that are not paused."""
    sql = """SELECT name, next_due_at FROM triggers WHERE next_due_at < ?
        AND name NOT IN (SELECT name FROM holds WHERE kind = 'trigger') ORDER BY next_due_at LIMIT ?"""
    return [(name, due) for name, due in db.query(sql, (before, count))]


def errors(db: Database) -> list[tuple[str, str, bool]]:
    """The name and error of each broken trigger, and whether it was made at run time."""
    sql = "SELECT name, error, schedule IS NOT NULL FROM triggers WHERE error IS NOT NULL ORDER BY name"
    return [(name, error, bool(is_schedule)) for name, error, is_schedule in db.query(sql)]


def furthest_cursor(db: Database) -> float | None:
    cursor: float | None = db.value("SELECT MAX(cursor_at) FROM triggers WHERE next_due_at IS NOT NULL")
    return cursor


def still_waiting(db: Database, names: Sequence[str]) -> set[str]:
    """Those of these triggers whose last job has yet to start, or to be tried again."""
    sql = """SELECT name FROM triggers WHERE name IN ({}) AND 'waiting' =
        (SELECT state FROM jobs WHERE trigger_name = triggers.name AND due_at = triggers.last_due_at)"""
    return {name for (name,) in _for_names(db, sql, names)}


def schedules_among(db: Database, names: Sequence[str]) -> list[str]:
    """Those of these names that have a schedule that was made at run time."""
    sql = "SELECT name FROM triggers WHERE name IN ({}) AND schedule IS NOT NULL"
    return [name for (name,) in _for_names(db, sql, names)]


def job_due(db: Database, name: str, due: float) -> Job | None:
    return db.row(Job, f"{_JOBS} AND due_at = ?", (name, due))


def job_reaching(db: Database, name: str, instant: float) -> Job | None:
    """The trigger's first job whose period ends at or after `instant`."""
    sql = f"{_JOBS} AND due_at >= ? AND period_end >= ? ORDER BY due_at LIMIT 1"
    return db.row(Job, sql, (name, instant, instant))


def earlier_rules(db: Database, name: str) -> list[Rule]:
    """Oldest first."""
    sql = "SELECT until_at, timing FROM trigger_rules WHERE name = ? ORDER BY until_at"
    return db.rows(Rule, sql, (name,))


def unfinished_rules(db: Database, names: Sequence[str]) -> dict[str, list[Rule]]:
    """By trigger, the earlier rules that may still owe something."""
    found: dict[str, list[Rule]] = {}
    sql = """SELECT r.name, until_at, r.timing FROM trigger_rules r JOIN triggers t ON t.name = r.name
        WHERE r.name IN ({}) AND until_at > cursor_at ORDER BY until_at"""
    for name, until, timing in _for_names(db, sql, names):
        found.setdefault(name, []).append(Rule(until, timing))
    return found


def retire_rule(db: Database, of: TriggerRow, rule: Rule) -> None:
    """Keep a rule that was edited. The oldest are forgotten, and with them what can be told of their time."""
    db.execute(
        """INSERT INTO trigger_rules (name, until_at, timing) VALUES (?, ?, ?)
        ON CONFLICT (name, until_at) DO NOTHING""",
        (of.name, rule.until_at, rule.timing),
    )
    oldest = earlier_rules(db, of.name)[:-KEPT_RULES]
    if spent := [each.until_at for each in oldest if each.until_at <= of.cursor_at]:
        db.execute("DELETE FROM trigger_rules WHERE name = ? AND until_at <= ?", (of.name, spent[-1]))
        of.known_since = max(of.known_since, spent[-1])


def add_skip(db: Database, skip: Skip, previous_instant: float) -> None:
    """Lengthen the run that ends at `previous_instant` if its reason is the same, or else start one."""
    sql = """UPDATE trigger_skips SET last_at = ?, count = count + ?
        WHERE name = ? AND last_at = ? AND reason = ?"""
    if db.execute(sql, (skip.last_at, skip.number, skip.name, previous_instant, skip.reason)):
        return
    db.execute(
        "INSERT INTO trigger_skips (name, first_at, last_at, count, reason) VALUES (?, ?, ?, ?, ?)", skip
    )
    rows = db.query(f"{_SKIPS} ORDER BY last_at DESC LIMIT 2 OFFSET {KEPT_SKIPS - 1}", (skip.name,))
    if len(rows) == 2:
        older, oldest = Skip(*rows[0]), Skip(*rows[1])
        db.execute("DELETE FROM trigger_skips WHERE name = ? AND last_at = ?", (skip.name, oldest.last_at))
        db.execute(
            """UPDATE trigger_skips SET first_at = ?, count = count + ?, reason = 'folded'
            WHERE name = ? AND last_at = ?""",
            (oldest.first_at, oldest.number, skip.name, older.last_at),
        )


def skip_reaching(db: Database, name: str, instant: float) -> Skip | None:
    """The first run of skips that ends at or after `instant`."""
    row = db.query_one(f"{_SKIPS} AND last_at >= ? ORDER BY last_at LIMIT 1", (name, instant))
    return None if row is None else Skip(*row)


def add_silence(db: Database, started_at: float, ended_at: float) -> None:
    sql = """INSERT INTO trigger_silences (started_at, ended_at) VALUES (?, ?)
        ON CONFLICT (started_at) DO NOTHING"""
    db.execute(sql, (started_at, ended_at))
    db.execute(
        f"""DELETE FROM trigger_silences WHERE started_at <=
        (SELECT started_at FROM trigger_silences ORDER BY started_at DESC LIMIT 1 OFFSET {KEPT_SILENCES})"""
    )


def silence_around(db: Database, moment: float) -> tuple[float, float] | None:
    sql = "SELECT started_at, ended_at FROM trigger_silences WHERE started_at < ? AND ended_at > ?"
    return next(((start, end) for start, end in db.query(sql, (moment, moment))), None)
