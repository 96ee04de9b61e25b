"""Problems that a job has reported, which stand until one clears them."""

from minutely.store.database import Database


def report(db: Database, key: str, text: str, now: float) -> None:
    db.execute(
        """INSERT INTO problems (key, text, since) VALUES (?, ?, ?)
        ON CONFLICT (key) DO UPDATE SET text = excluded.text WHERE problems.text <> excluded.text""",
        (key, text, now),
    )


def clear(db: Database, key: str) -> bool:
    return db.execute("DELETE FROM problems WHERE key = ?", (key,)) > 0


def standing(db: Database, prefix: str = "") -> dict[str, str]:
    rows = db.query("SELECT key, text FROM problems ORDER BY since, key")
    return {key: text for key, text in rows if key.startswith(prefix)}
