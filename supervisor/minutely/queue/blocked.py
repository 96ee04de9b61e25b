"""Saying what a blocked job waits for."""

from typing import Any

import msgspec

from minutely.site.context import Context
from minutely.store import waits


def awaited(site: Context, id: int, most: int) -> dict[str, Any]:
    """The `count` of its unfinished parents, and the `first` of them."""
    count, first = waits.awaited(site.db, id, most)
    return {"count": count, "first": msgspec.to_builtins(first)}


def in_words(awaited: dict[str, Any]) -> str:
    named = ", ".join(f"job {job['id']} ({job['name']}, {job['state']})" for job in awaited["first"])
    more = awaited["count"] - len(awaited["first"])
    return f"{named} and {more:,} more" if more > 0 else named
