"""Which rows count: those that `--where` asks for, and a question if some may not."""

import re
from collections.abc import Iterable, Iterator, Mapping

from jobs.factory.intake.cells import Cell, checked_cell, shown
from jobs.factory.intake.headers import Header, Request, key
from jobs.factory.intake.questions import answer, question
from minutely import suggestion

FILTERED = "not chosen by --where"
MOST_VALUES = 12  # a column with more is no status

_WITHDRAWN = {"cancelled", "canceled", "void", "voided", "deleted", "duplicate", "storno", "storniert"}
_REVERSED = {"reversal", "reversed", "cancellation"}
NOT_DONE = re.compile(
    r"plan(ned)?|targets?|budget|forecast|scrap(ped)?|waste|reject(s|ed)?|nok|draft|test|invalid",
    re.IGNORECASE,
)
_DONE = {"actual", "good", "ok", "produced", "production", "output"}
# The headers of columns that say whether a row of production counts.
_STATUS = re.compile(r".*status|valid|booked|posted|approved|confirmed")


class Selection:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._wanted = {
            name: {shown(checked_cell(one)).casefold() for one in (each if type(each) is list else [each])}
            for name, each in request.reading.where.items()
        }
        self._values: dict[str, dict[str, None]] = {}  # the first few of each column, by its header
        self._statuses: set[str] = set()
        self._lacking: list[str] = []
        self._names: list[str] = []
        self._rows = self._kept = 0
        self.filters: dict[int, set[str]] = {}  # the values that are wanted in the present sheet's columns

    def begin(self, header: Header) -> None:
        """Go on to another sheet."""
        self._names, keys = header.names, list(map(key, header.names))
        self.filters = {
            keys.index(key(name)): each for name, each in self._wanted.items() if key(name) in keys
        }
        for name in self._wanted:
            if key(name) not in keys:
                self._lacking.append(
                    f"it has no column {name!r} to choose rows by.{suggestion(name, header.names)}"
                )
        if self._request.kind == "production":
            self._statuses.update(name for name in header.names if _STATUS.fullmatch(key(name)))
        if "status" in header.positions:
            self._statuses.add(header.names[header.positions["status"]])

    def unwanted(self, texts: Mapping[int, list[str]]) -> set[int]:
        """Of some rows, given by the texts of their details and filtered columns, those to leave out."""
        rows = {
            row
            for at, wanted in self.filters.items()
            for row, text in enumerate(texts[at])
            if text.casefold() not in wanted
        }
        for at, column in texts.items():
            seen = self._values.setdefault(self._names[at], {})
            if len(seen) <= MOST_VALUES or self._names[at] in self._statuses:
                seen |= dict.fromkeys(text for row, text in enumerate(column) if row not in rows)
        for at in list(self.filters)[:1]:
            self._rows, self._kept = self._rows + len(texts[at]), self._kept + len(texts[at]) - len(rows)
        return rows

    def doubts(self, quantities: Iterable[Cell]) -> Iterator[str]:
        yield from self._lacking
        if self._rows and not self._kept:
            wanted = " and ".join(
                f"{name} {' or '.join(map(repr, sorted(each)))}" for name, each in self._wanted.items()
            )
            yield f"no row has {wanted}. Check the spelling in --where."
        if self._request.kind == "employees" or self._request.reading.columns.get("status") == "":
            return
        # A reversal with a minus needs no question. One without would add to the output.
        is_signed = any(re.search(r"^[-(\u2212\u2013].|.-$", shown(cell)) for cell in set(quantities))
        withdrawn = _WITHDRAWN if is_signed else _WITHDRAWN | _REVERSED
        for name, values in self._values.items():
            if key(name) not in map(key, self._wanted) and self._is_doubtful(name, values, withdrawn):
                first = list(values)[:MOST_VALUES]
                sound = [v for v in first if _first_word(v) not in withdrawn and not NOT_DONE.fullmatch(v)]
                choices = [[value] for value in sound] + [sound] * (len(first) > len(sound) > 1)
                yield question(
                    f"the column {name!r} has {', '.join(map(repr, first))}. Which rows count?",
                    *(
                        answer(
                            f"Those with {' or '.join(map(repr, each))}",
                            where={name: each if each[1:] else each[0]},
                        )
                        for each in choices
                    ),
                    answer("All of them", columns={"status": ""}),
                )

    def _is_doubtful(self, name: str, texts: Iterable[str], withdrawn: set[str]) -> bool:
        is_status, is_flag = name in self._statuses, key(name) in withdrawn
        values = set(map(str.casefold, texts))
        if len(values) > MOST_VALUES and not is_status:
            return False
        if not withdrawn.isdisjoint(map(_first_word, values)):
            return True
        if any(map(NOT_DONE.fullmatch, values)) and (is_status or values & _DONE):
            return True
        if is_flag:
            return bool(values - {"", "no", "n", "false", "0"})
        # An incident counts whether it is open or closed.
        return is_status and self._request.kind == "production" and len(values - {""}) > 1


def _first_word(text: str) -> str:
    return re.split(r"\W", text.casefold())[0]
