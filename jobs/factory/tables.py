"""The factory's tables.

`production` and `incidents` hold only what stands today, so a plain sum over them is right. Each row
names the batch of changes that wrote it. A correction or a void moves the old version to the table's
`_history`, with the batch that ended it. A report is therefore fixed by one number, the last batch
before it closed, and its records can be read again at any later time.

The `_versions` views join both: `ended_batch` is NULL for a row that stands, and `ending` is
'corrected' or 'voided' for one that does not.
"""

from collections.abc import Sequence

from minutely import Migration

# What a record says, as opposed to where it came from. A row's seal covers these.
VALUES = {
    "production": {
        "occurred_at": "{time} NOT NULL",
        "product": "TEXT NOT NULL",
        "quantity": "NUMERIC NOT NULL",
    },
    "incidents": {
        "occurred_at": "{time} NOT NULL",
        "type": "TEXT NOT NULL",
        "employee_id": "TEXT",
        "cost": "BIGINT",
        "employee_name": "TEXT",
        "age": "BIGINT",
    },
}
ORIGIN = {
    "source": "TEXT NOT NULL DEFAULT ''",
    "external_id": "TEXT",
    "fingerprint": "TEXT",
    "batch": "BIGINT NOT NULL DEFAULT 0",
    "seal": "BIGINT",
}
# What the first release did not keep. The seal covers these too, where a row has any.
EXTRAS = {"production": ["unit", "details"], "incidents": ["details"]}
FIELDS = {table: [*values, *EXTRAS[table], *ORIGIN] for table, values in VALUES.items()}
COLUMNS = {table: ", ".join(fields) for table, fields in FIELDS.items()}


def insertion(table: str, fields: Sequence[str], rows: int = 1) -> str:
    """The statement that inserts so many rows."""
    marks = f"({', '.join('?' * len(fields))})"
    return f"INSERT INTO {table} ({', '.join(fields)}) VALUES {', '.join([marks] * rows)}"


def _record_tables(table: str, extra: str = "") -> list[str]:
    columns = ", ".join(f"{name} {kind}" for name, kind in (VALUES[table] | ORIGIN).items())
    history = f"{table}_history"
    return [
        f"CREATE TABLE {table} (id {{id}}, {columns}{extra})",
        f"""CREATE TABLE {history} (id BIGINT NOT NULL, {columns},
            ended_batch BIGINT NOT NULL, ending TEXT NOT NULL, reason TEXT NOT NULL)""",
        f"CREATE INDEX {history}_by_id ON {history} (id)",
        *(
            statement
            for name, unique in ((table, "UNIQUE "), (history, ""))
            for statement in (
                f"CREATE INDEX {name}_by_time ON {name} (occurred_at)",
                f"CREATE INDEX {name}_by_fingerprint ON {name} (fingerprint) WHERE fingerprint IS NOT NULL",
                f"""CREATE {unique}INDEX {name}_by_external_id ON {name} (source, external_id)
                    WHERE external_id IS NOT NULL""",
            )
        ),
        _versions_view(table, ", ".join([*VALUES[table], *ORIGIN])),
    ]


def _versions_view(table: str, columns: str) -> str:
    return f"""CREATE VIEW {table}_versions AS
        SELECT id, {columns}, CAST(NULL AS BIGINT) AS ended_batch, CAST(NULL AS TEXT) AS ending
        FROM {table}
        UNION ALL SELECT id, {columns}, ended_batch, ending FROM {table}_history"""


def _add_columns(table: str, *added: str) -> list[str]:
    both = table, f"{table}_history"
    return [
        f"DROP VIEW {table}_versions",
        *(f"ALTER TABLE {name} ADD COLUMN {column} TEXT" for name in both for column in added),
        # Rows are matched by their span of time, and this index took a third of the time to store them.
        *(f"DROP INDEX {name}_by_fingerprint" for name in both),
        _versions_view(table, ", ".join([*VALUES[table], *added, *ORIGIN])),
    ]


def _earlier_imports(table: str) -> str:
    """Their batch's origin was `import of FILE [MARK]`, with a mark of 16 letters."""
    return f"""SELECT b.made_at, b.made_at, '{table}', min(v.source), substr(origin, 11, length(origin) - 29),
        min(v.occurred_at), max(v.occurred_at), b.{table}, b.id, substr(origin, length(origin) - 16, 16)
        FROM batches b JOIN {table}_versions v ON v.batch = b.id
        WHERE substr(origin, 1, 10) = 'import of ' AND substr(origin, length(origin)) = ']'
        GROUP BY b.id, b.made_at, origin, b.{table}"""


_TABLES = [
    # One row: what tick.toml may no longer change once records depend on it.
    """CREATE TABLE plant (
        id BIGINT PRIMARY KEY CHECK (id = 1),
        simulated BIGINT NOT NULL,
        made_on TEXT NOT NULL,
        decimals BIGINT)""",
    # The counts are of rows written, so that the audit notices one that has gone.
    """CREATE TABLE batches (
        id {id},
        made_at {time} NOT NULL,
        origin TEXT NOT NULL,
        production BIGINT NOT NULL DEFAULT 0,
        incidents BIGINT NOT NULL DEFAULT 0,
        employees BIGINT NOT NULL DEFAULT 0)""",
    # The first spelling of each product and incident type.
    "CREATE TABLE spellings (subject TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (subject, name))",
    """CREATE TABLE employees (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        birth_date TEXT,
        age BIGINT,
        age_on TEXT,
        batch BIGINT NOT NULL DEFAULT 0,
        seal BIGINT)""",
    *_record_tables("production"),
    *_record_tables("incidents", ", compensation_id BIGINT"),
    "CREATE INDEX incidents_by_employee ON incidents (employee_id)",
    # A row is written when its period closes. `built_at` and what follows are set once its file exists.
    """CREATE TABLE reports (
        id {id},
        kind TEXT NOT NULL,
        trigger_name TEXT NOT NULL,
        period_start {time} NOT NULL,
        period_end {time} NOT NULL,
        label TEXT NOT NULL,
        timezone TEXT NOT NULL,
        revision BIGINT NOT NULL,
        batch BIGINT NOT NULL,
        since {time},
        rota TEXT,
        path TEXT NOT NULL UNIQUE,
        closed_at {time} NOT NULL,
        built_at {time},
        host TEXT,
        sha256 TEXT,
        records BIGINT,
        records_sha256 TEXT,
        mail_id BIGINT,
        UNIQUE (kind, period_end, period_start, revision))""",
    "CREATE TABLE workbooks (report_id BIGINT PRIMARY KEY, content {blob} NOT NULL)",
    # amount + carried_forward = brought_forward + the sum of its items. Both balances are 0 or less.
    """CREATE TABLE compensations (
        id {id},
        report_id BIGINT NOT NULL,
        employee_id TEXT NOT NULL,
        employee_name TEXT NOT NULL,
        amount BIGINT NOT NULL,
        brought_forward BIGINT NOT NULL,
        carried_forward BIGINT NOT NULL,
        UNIQUE (report_id, employee_id))""",
    """CREATE TABLE compensation_items (
        compensation_id BIGINT NOT NULL,
        incident_id BIGINT NOT NULL,
        occurred_at {time} NOT NULL,
        type TEXT NOT NULL,
        reason TEXT NOT NULL,
        amount BIGINT NOT NULL,
        PRIMARY KEY (compensation_id, incident_id))""",
]

_IMPORTS = [
    *_add_columns("production", "unit", "details"),
    *_add_columns("incidents", "details"),
    *(
        f"CREATE INDEX {name}_by_unit ON {name} (product) WHERE unit IS NOT NULL"
        for name in ("production", "production_history")
    ),
    # The files that were rejected or unread when the report closed, in words.
    "ALTER TABLE reports ADD COLUMN missing TEXT",
    # See imports.Import.
    """CREATE TABLE imports (
        id {id},
        made_at {time} NOT NULL,
        received_at {time} NOT NULL,
        kind TEXT NOT NULL,
        source TEXT NOT NULL,
        file TEXT NOT NULL,
        first_at {time},
        last_at {time},
        added BIGINT NOT NULL,
        corrected BIGINT NOT NULL DEFAULT 0,
        voided BIGINT NOT NULL DEFAULT 0,
        batch BIGINT,
        mark TEXT,
        open_end TEXT,
        undone_at {time},
        undone_batch BIGINT)""",
    f"""INSERT INTO imports (made_at, received_at, kind, source, file, first_at, last_at, added, batch, mark)
        {_earlier_imports("production")} UNION ALL {_earlier_imports("incidents")} ORDER BY 9""",
]

_SHAPES = [
    # See shapes.StoredShape. It is NULL for a report that names nothing.
    "ALTER TABLE reports ADD COLUMN shape TEXT",
    *(
        f"CREATE INDEX {name}_by_type ON {name} (type, occurred_at)"
        for name in ("incidents", "incidents_history")
    ),
]

MIGRATIONS = [
    Migration("0001_tables", _TABLES),
    Migration("0002_imports", _IMPORTS),
    Migration("0003_shapes", _SHAPES),
]
