"""Problems that a job has reported, which stand until one clears them."""

from minutely.problems import Problem
from minutely.store.db.database import Database


def report(db: Database, problem: Problem, now: float) -> None:
    db.execute(
        """INSERT INTO problems (key, text, cure, since) VALUES (?, ?, ?, ?)
        ON CONFLICT (key) DO UPDATE SET text = excluded.text, cure = excluded.cure
        WHERE problems.text <> excluded.text OR problems.cure <> excluded.cure""",
        (problem.key, problem.summary, problem.cure, now),
    )


def clear(db: Database, key: str) -> bool:
    return db.execute("DELETE FROM problems WHERE key = ?", (key,)) > 0


def standing(db: Database, prefix: str = "") -> dict[str, Problem]:
    rows = db.rows(Problem, "SELECT key, text AS cause, cure, '' AS quote FROM problems ORDER BY since, key")
    return {problem.key: problem for problem in rows if problem.key.startswith(prefix)}
