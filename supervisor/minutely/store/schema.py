"""The engine's tables. Times are Unix seconds."""

from minutely.store import hosts, mails, notices, seats, steps, triggers, waits
from minutely.store.db.migrations import Migration

# The checks use OR and BETWEEN because SQLite builds a table for an IN list each time a statement runs.
# BETWEEN also refuses text, which SQLite sorts after every number, and times in milliseconds.
_JOBS = [
    """CREATE TABLE jobs (
    id {id},
    name TEXT NOT NULL,
    args TEXT NOT NULL DEFAULT '{}',
    queue TEXT NOT NULL DEFAULT '',
    priority INTEGER NOT NULL DEFAULT 0
        CONSTRAINT priority_is_a_number CHECK (priority BETWEEN -1000000000 AND 1000000000),
    state TEXT NOT NULL DEFAULT 'waiting' CONSTRAINT state_is_known CHECK (
        state = 'waiting' OR state = 'running' OR state = 'done' OR state = 'failed' OR state = 'cancelled'),
    run_at {time} NOT NULL DEFAULT {now}
        CONSTRAINT run_at_is_unix_seconds CHECK (run_at BETWEEN 0 AND 99999999999),
    attempts INTEGER NOT NULL DEFAULT 0,
    unique_key TEXT,
    concurrency_key TEXT,
    trigger_name TEXT,
    due_at {time},
    period_start {time},
    period_end {time},
    period_label TEXT,
    created_at {time} NOT NULL DEFAULT {now}
        CONSTRAINT created_at_is_unix_seconds CHECK (created_at BETWEEN 0 AND 99999999999),
    started_at {time},
    finished_at {time},
    result TEXT,
    error TEXT,
    host TEXT,
    slot TEXT,
    claim BIGINT,
    committed INTEGER NOT NULL DEFAULT 0,
    cancelling INTEGER NOT NULL DEFAULT 0,
    dismissed INTEGER NOT NULL DEFAULT 0,
    forgiven INTEGER NOT NULL DEFAULT 0
) {churning}""",
    "CREATE INDEX jobs_waiting ON jobs (queue, priority DESC, run_at, id) WHERE state = 'waiting'",
    "CREATE INDEX jobs_running ON jobs (id) WHERE state = 'running'",
    "CREATE INDEX jobs_failed ON jobs (dismissed, name) WHERE state = 'failed'",
    "CREATE INDEX jobs_finished ON jobs (finished_at) WHERE finished_at IS NOT NULL",
    """CREATE UNIQUE INDEX jobs_unique_key ON jobs (unique_key)
    WHERE unique_key IS NOT NULL AND (state = 'waiting' OR state = 'running')""",
    "CREATE UNIQUE INDEX jobs_firing ON jobs (trigger_name, due_at) WHERE trigger_name IS NOT NULL",
    """CREATE TABLE attempts (
    job_id BIGINT NOT NULL,
    claim BIGINT NOT NULL,
    number INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    started_at {time},
    seconds {time},
    error TEXT,
    output TEXT,
    PRIMARY KEY (job_id, claim)
) {clustered}""",
    "CREATE INDEX attempts_postponed ON attempts (outcome) WHERE outcome = 'postponed'",
]

_SITE = [
    """CREATE TABLE events (
    id {id},
    at {time} NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    host TEXT NOT NULL,
    pid BIGINT,
    job_id BIGINT,
    detail TEXT NOT NULL
)""",
    "CREATE INDEX events_at ON events (at)",
    """CREATE TABLE holds (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    since {time} NOT NULL,
    PRIMARY KEY (kind, name)
)""",
    "CREATE TABLE problems (key TEXT PRIMARY KEY, text TEXT NOT NULL, since {time} NOT NULL)",
]

_VIEWS = [
    """CREATE VIEW jobs_readable AS
    SELECT id, name, state, queue, priority, attempts, trigger_name, {readable:run_at} AS run_at_utc,
        {readable:due_at} AS due_utc, {readable:started_at} AS started_utc,
        {readable:finished_at} AS finished_utc, args, result, error
    FROM jobs""",
    """CREATE VIEW attempts_readable AS
    SELECT job_id, jobs.name, number, outcome, {readable:attempts.started_at} AS started_utc, seconds,
        attempts.error, output
    FROM attempts JOIN jobs ON jobs.id = job_id""",
    """CREATE VIEW events_readable AS
    SELECT id, {readable:at} AS at_utc, kind, name, host, pid, job_id, detail FROM events""",
]

MIGRATIONS = [
    Migration("0001_tables", [*_JOBS, *_SITE, *_VIEWS, *triggers.TABLES, *mails.TABLES, *hosts.TABLES]),
    Migration(
        "0002_cures_and_backoffs",
        [
            "ALTER TABLE problems ADD COLUMN cure TEXT NOT NULL DEFAULT ''",
            "ALTER TABLE holds ADD COLUMN until_at {time}",
            "ALTER TABLE holds ADD COLUMN reason TEXT NOT NULL DEFAULT ''",
            """INSERT INTO holds (kind, name, since, until_at, reason)
            SELECT 'backoff', 'mail', retry_at - 30 * failures, retry_at, reason FROM mail_outage""",
            "DROP TABLE mail_outage",
        ],
    ),
    # Mail that 0.1.0 queued for a list without a table was promised the recipients of [mail].
    Migration("0003_strict_lists", ["ALTER TABLE mails ADD COLUMN or_default INTEGER NOT NULL DEFAULT 1"]),
    Migration("0004_notices", notices.TABLES),
    Migration(
        "0005_keys_gather",
        [
            "ALTER TABLE jobs ADD COLUMN once INTEGER NOT NULL DEFAULT 0",
            "DROP INDEX jobs_unique_key",
            """CREATE UNIQUE INDEX jobs_unique_key ON jobs (unique_key, name) WHERE unique_key IS NOT NULL
            AND ((state = 'waiting' AND claim IS NULL)
                OR (once = 1 AND state <> 'failed' AND state <> 'cancelled'))""",
            """CREATE INDEX jobs_started_key ON jobs (unique_key, name) WHERE unique_key IS NOT NULL
            AND claim IS NOT NULL AND (state = 'waiting' OR state = 'running')""",
        ],
    ),
    Migration(
        "0006_rates_and_lanes",
        [
            *seats.TABLES,
            "ALTER TABLE jobs ADD COLUMN lane TEXT NOT NULL DEFAULT ''",
            "DROP INDEX jobs_waiting",
            """CREATE INDEX jobs_waiting ON jobs (queue, priority DESC, lane, run_at, id)
            WHERE state = 'waiting'""",
        ],
    ),
    Migration(
        "0007_steps",
        [
            *waits.TABLES,
            *steps.TABLES,
            "ALTER TABLE jobs ADD COLUMN expires_at {time}",
            """CREATE INDEX jobs_expiring ON jobs (expires_at)
            WHERE expires_at IS NOT NULL AND state = 'waiting' AND earliest_at IS NULL""",
            *triggers.FOR_SCHEDULES,
        ],
    ),
]
