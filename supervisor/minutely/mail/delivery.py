"""What one try at sending came to."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

Kind = Literal[
    "sent",  # the server took it, for everyone but those in `rejections`
    "rejected",  # the server works, but took it for none of its recipients
    "deferred",  # the server cannot take mail now
    "unknown",  # no reply came, so it may or may not have gone
    "blocked",  # nothing can go until someone applies `cure`
    "too large",
    "refused",  # this mail will never be taken
]


class Rejection(NamedTuple):
    """A server's no to one recipient."""

    words: str
    temporary: bool


class Delivery(NamedTuple):
    kind: Kind
    detail: str = ""
    cure: str = ""
    provider_id: str | None = None
    retry_at: float | None = None
    rejections: Mapping[str, Rejection] = MappingProxyType({})

    @property
    def is_complete(self) -> bool:
        return self.kind == "sent" and not self.rejections

    @property
    def words(self) -> str:
        """All that there is to tell the user."""
        rejected = [f"Not accepted for {address}: {no.words}" for address, no in self.rejections.items()]
        parts = [part for part in (self.detail, *rejected, self.cure) if part]
        return " ".join(part if part[-1] in ".?!" else f"{part}." for part in parts)
