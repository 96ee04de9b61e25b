"""What is paused. The kinds are trigger, queue, service and clock."""

from minutely.store.database import Database


def held(db: Database, kind: str) -> dict[str, float]:
    """Since when each name of that kind is held."""
    return dict(map(tuple, db.query("SELECT name, since FROM holds WHERE kind = ?", (kind,))))


def every(db: Database) -> set[tuple[str, str]]:
    return {(row[0], row[1]) for row in db.query("SELECT kind, name FROM holds")}


def hold(db: Database, kind: str, name: str, now: float) -> None:
    db.execute(
        "INSERT INTO holds (kind, name, since) VALUES (?, ?, ?) ON CONFLICT (kind, name) DO NOTHING",
        (kind, name, now),
    )


def lift(db: Database, kind: str, name: str) -> bool:
    return db.execute("DELETE FROM holds WHERE kind = ? AND name = ?", (kind, name)) > 0
