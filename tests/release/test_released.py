"""Users' databases have run the released migrations, so an edit to one would never reach them."""

from hashlib import sha256

import pytest

from jobs.factory import tables
from minutely.store import schema


@pytest.mark.parametrize(
    ("migrations", "released"),
    [
        (schema.MIGRATIONS, [("0001_tables", "e66ebb0b6d4c9943")]),
        (tables.MIGRATIONS, [("0001_tables", "80a1c3a0841c029b")]),
    ],
)
def test_a_released_migration_is_never_edited(migrations, released):
    texts = [(name, " ".join(" ".join(statements).split())) for name, statements in migrations]
    assert [
        (name, sha256(text.encode()).hexdigest()[:16]) for name, text in texts[: len(released)]
    ] == released
