"""Mail addresses, and the checks that keep users' text from becoming headers."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from minutely.errors import UsageError

LONGEST_ADDRESS = 254
LONGEST_NAME = 128

# The first character is narrow: sendmail reads `-x` as an option, `|x` as a program and `/x` as a file.
_ADDRESS = r"[A-Za-z0-9_+](?:\.?[A-Za-z0-9!#$%&'*+/=?^_`{|}~-])*@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*"
_NAMED = r'(?:"(?P<quoted>(?:[^"\\]|\\.)*)" ?|(?P<bare>[^<>]*))<(?P<address>[^<>]*)>'


class Mailbox(NamedTuple):
    address: str
    name: str = ""

    @property
    def key(self) -> str:
        """Equal for two spellings of one mailbox."""
        return self.address.lower()

    @property
    def domain(self) -> str:
        return self.address.partition("@")[2]


class Recipients(NamedTuple):
    to: tuple[Mailbox, ...] = ()
    cc: tuple[Mailbox, ...] = ()
    bcc: tuple[Mailbox, ...] = ()

    @property
    def everyone(self) -> tuple[Mailbox, ...]:
        return self.to + self.cc + self.bcc


def storable(text: str) -> str:
    """`text` without NULs and lone surrogates, which neither a database nor a mail can hold."""
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)


def one_line(text: str) -> str:
    """`text` with each run of line breaks and control characters as one space."""
    return storable(re.sub("[\0-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)).strip()


def mailbox(text: str) -> Mailbox:
    """Read `ada@example.com` or `Name <ada@example.com>`."""
    if not isinstance(text, str) or len(text) > LONGEST_ADDRESS + 2 * LONGEST_NAME + 5:
        raise UsageError(f"{text!r:.80} is not a mail address.")
    address, name = one_line(text), ""
    if named := re.fullmatch(_NAMED, address):
        bare = named["bare"] or ""
        if not re.search("@.*[,;]", bare):  # else it is a list, and its first address would be lost
            address = named["address"].strip()
            name = (bare or re.sub(r"\\(.)", r"\1", named["quoted"] or "")).strip()
    if len(name) > LONGEST_NAME:
        raise UsageError(f"The name in {text!r} is longer than {LONGEST_NAME} characters.")
    if len(address) <= LONGEST_ADDRESS and re.fullmatch(_ADDRESS, address):
        return Mailbox(address, name)
    if text.count("@") > 1:
        cure = 'Give several as a list: ["a@example.com", "b@example.com"].'
    elif "@" in address and not address.isascii():
        cure = "Only the name may go beyond ASCII. Write an international domain in its xn-- form."
    else:
        cure = "Write it like plant@example.com or Plant <plant@example.com>."
    raise UsageError(f"{text!r} is not a mail address. {cure}")


def mailboxes(texts: str | Iterable[str] | None) -> tuple[Mailbox, ...]:
    return tuple(map(mailbox, [texts] if isinstance(texts, str) else texts or ()))


def distinct(*groups: Recipients, without: Iterable[str] = ()) -> Recipients:
    """Everyone in `groups` once, in the most visible place that names them, but for the keys `without`."""
    seen = set(without)
    fields = []
    for same_field in zip(*groups, strict=True):
        kept = []
        for box in (box for boxes in same_field for box in boxes):
            if box.key not in seen:
                seen.add(box.key)
                kept.append(box)
        fields.append(tuple(kept))
    return Recipients(*fields)
