"""Finding the employee whom an incident names."""

import re
from collections.abc import Mapping

from jobs.factory.settings import folded


def id_key(text: str) -> str:
    """A spreadsheet turns 007 into 7, so they are one id."""
    return text.lstrip("0") or "0" if text.isdecimal() else text


class Roster:
    def __init__(self, names: Mapping[str, str]) -> None:
        """`names` has each employee's name by id."""
        self._by_id = {id_key(folded(own_id)): own_id for own_id in names}
        self._by_name: dict[str, list[str]] = {}
        for own_id, name in names.items():
            self._by_name.setdefault(folded(name), []).append(own_id)

    def with_id(self, text: str) -> str | None:
        return self._by_id.get(id_key(folded(text)))

    def find(self, text: str) -> str | None:
        """The id of the one employee that an id, a name, `Last, First` or `Name (id)` stands for."""
        if own_id := self.with_id(text):
            return own_id
        last, _, first = text.partition(",")
        if named := self._by_name.get(folded(text)) or self._by_name.get(folded(f"{first} {last}")):
            return named[0] if len(named) == 1 else None
        if (both := re.fullmatch(r"(.*) \((.*)\)", text)) and (own_id := self.with_id(both[2])):
            # A name that is another employee's shows that one of the two is a slip.
            return own_id if own_id in self._by_name.get(folded(both[1]), [own_id]) else None
        return None
