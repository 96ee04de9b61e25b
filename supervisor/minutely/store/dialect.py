"""The few words that SQLite and PostgreSQL spell differently. `{word:column}` passes a column."""

import re
from collections.abc import Mapping

SQLITE = {
    "id": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "time": "REAL",
    "blob": "BLOB",
    "now": "((julianday('now') - 2440587.5) * 86400.0)",
    "clustered": "WITHOUT ROWID",
    "readable": "datetime({}, 'unixepoch')",
    "bytes": "CAST({} AS BLOB)",
    "for_update": "",
    "skip_locked": "",
}


def translate(sql: str, words: Mapping[str, str]) -> str:
    return re.sub(
        r"\{(\w+)(?::([\w.]+))?\}",
        lambda match: words[match[1]].format(match[2]) if match[1] in words else match[0],
        sql,
    )
