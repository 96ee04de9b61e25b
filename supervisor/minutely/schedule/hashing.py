"""Choices that look random and are the same on every tick and host."""

from _blake2 import blake2b  # hashlib's own, without the OpenSSL that would swell the supervisor


def pick(choices: int, *seed: object) -> int:
    """A number from 0 to `choices` - 1. Changing this function would move every user's hashed firings."""
    digest = blake2b(" ".join(map(str, seed)).encode("utf-8"), digest_size=8).digest()
    return int.from_bytes(digest) % choices
