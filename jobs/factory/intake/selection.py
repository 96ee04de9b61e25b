"""Which rows count: those that `--where` asks for, and a question if some may not."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from jobs.factory.intake.cells import Cell, checked_cell, shown
from jobs.factory.intake.headers import Header, Request, key
from jobs.factory.intake.numbers import is_sign
from jobs.factory.intake.questions import answer, question
from minutely import suggestion

FILTERED = "not chosen by --where"
MOST_VALUES = 12  # a column with more is no status

_WITHDRAWN = {"cancelled", "canceled", "void", "voided", "deleted", "duplicate", "storno", "storniert"}
_REVERSED = {"reversal", "reversed", "cancellation"}
_MARKS = _WITHDRAWN | _REVERSED
# Any of them marks a row as a cell's first word, and the plainest do anywhere.
_MARK = re.compile(rf"^({'|'.join(sorted(_MARKS))})\b|(?<!not )\b(cancell?ed|void(ed)?|storniert)\b")
NOT_DONE = re.compile(
    r"plan(ned)?|targets?|budget|forecast|scrap(ped)?|waste|reject(s|ed)?|nok|draft|test|invalid"
    r"|defect(s|ive)?|soll|ausschuss",
    re.IGNORECASE,
)
_DONE = {"actual", "good", "ok", "produced", "production", "output", "ist"}
# The headers of columns that say whether a row of production counts.
_STATUS = re.compile(r".*status|valid|booked|posted|approved|confirmed")
# And of those that say what kind of figure it is.
_KIND = re.compile(r".*(type|kind|category|class|grade|quality|result)")
_ALL_ROWS = answer("All of them", columns={"status": ""})


class Selection:
    """Is shown each sheet's header and then its rows, and has its `doubts` at the end."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._wanted = {
            name: {shown(checked_cell(one)).casefold() for one in (each if type(each) is list else [each])}
            for name, each in request.reading.where.items()
        }
        self._values: dict[str, dict[str, None]] = {}  # the first few of each column, by its header
        self._marks: dict[str, dict[str, str]] = {}  # by header: each word of _MARKS, and a text that has it
        self._statuses: set[str] = set()
        self._lacking: list[str] = []
        self._names: list[str] = []
        self._rows = self._kept = 0
        self._has_costs = False
        self.filters: dict[int, list[Callable[[str], object]]] = {}  # by column of the present sheet

    def begin(self, header: Header) -> None:
        """Go on to another sheet."""
        self._names, keys = header.names, list(map(key, header.names))
        self.filters = {}
        self._has_costs |= "cost" in header.positions
        for name, values in self._wanted.items():
            if key(name) in keys:
                test = _lacks(values) if name.endswith("!") else values.__contains__
                self.filters.setdefault(keys.index(key(name)), []).append(test)
            else:
                hint = suggestion(name, header.names)
                self._lacking.append(f"it has no column {name!r} to choose rows by.{hint}")
        if self._request.kind == "production":
            self._statuses.update(name for name in header.names if _STATUS.fullmatch(key(name)))
        if "status" in header.positions:
            self._statuses.add(header.names[header.positions["status"]])

    def unwanted(self, texts: Mapping[int, list[str]]) -> set[int]:
        """Of some rows, given by the texts of their details and filtered columns, those to leave out."""
        rows = {
            row
            for at, tests in self.filters.items()
            for is_wanted in tests
            for row, text in enumerate(texts[at])
            if not is_wanted(text.casefold())
        }
        for at, column in texts.items():
            seen = self._values.setdefault(self._names[at], {})
            if len(seen) <= MOST_VALUES or self._names[at] in self._statuses:
                seen |= dict.fromkeys(text for row, text in enumerate(column) if row not in rows)
            if any(map(" ".join(column).casefold().__contains__, _MARKS)):
                marks = {_mark(text): text for row, text in enumerate(column) if row not in rows}
                self._marks[self._names[at]] = marks | self._marks.get(self._names[at], {})
        if self.filters:
            count = len(texts[min(self.filters)])
            self._rows, self._kept = self._rows + count, self._kept + count - len(rows)
        return rows

    def doubts(self, quantities: Iterable[Cell]) -> Iterator[str]:
        yield from self._lacking
        if self._rows and not self._kept:
            wanted = " and ".join(f"{name} {_either(sorted(each))}" for name, each in self._wanted.items())
            yield f"no row has {wanted}. Check the spelling in --where."
        currency = self._request.currency
        for name, values in self._values.items():
            if self._has_costs and key(name) in ("currency", "ccy", "währung"):
                for sign in (value for value in values if value.strip("-") and not is_sign(value, currency)):
                    yield f"it has costs in {sign}, another currency than the plant's {currency.code}."
        if self._request.kind == "employees" or self._request.reading.columns.get("status") == "":
            return
        # A reversal with a minus needs no question. One without would add to the output.
        figures = set(quantities) if self._marks or not _REVERSED.isdisjoint(map(key, self._values)) else ()
        is_signed = any(re.search(r"^[-(\u2212\u2013].|.-$", shown(cell)) for cell in figures)
        withdrawn = _WITHDRAWN if is_signed else _MARKS
        for name, values in self._values.items():
            words = sorted(withdrawn & self._marks.get(name, {}).keys())
            is_chosen = key(name) in map(key, self._wanted)
            if name and not is_chosen and self._is_doubtful(name, values, withdrawn):
                yield _which_values(name, list(values)[:MOST_VALUES], withdrawn)
            elif words and key(name) not in (key(each) for each in self._wanted if not each.endswith("!")):
                yield _which_words(name, self._marks[name][words[0]][:60], words)

    def _is_doubtful(self, name: str, texts: Iterable[str], withdrawn: set[str]) -> bool:
        is_status, is_flag = name in self._statuses, key(name) in withdrawn
        is_kind = self._request.kind == "production" and _KIND.fullmatch(key(name))
        values = set(map(str.casefold, texts))
        if len(values) > MOST_VALUES and not is_status:
            return False
        if not withdrawn.isdisjoint(map(_mark, values)):
            return True
        if any(map(NOT_DONE.fullmatch, values)) and (is_status or is_kind or values & _DONE):
            return True
        if is_flag:
            return bool(values - {"", "no", "n", "false", "0"})
        # An incident counts whether it is open or closed.
        return is_status and self._request.kind == "production" and len(values - {""}) > 1


def _which_values(name: str, values: list[str], withdrawn: set[str]) -> str:
    """The question about a column with a few values, such as a status."""
    header = name.rstrip("!")
    sound = [value for value in values if _mark(value) not in withdrawn and not NOT_DONE.fullmatch(value)]
    answers = [answer(f"Those with {value!r}", where={header: value}) for value in sound]
    if len(values) > len(sound) > 1:
        answers.append(answer(f"Those with {_either(sound)}", where={header: sound}))
    text = f"the column {name!r} has {', '.join(map(repr, values))}. Which rows count?"
    return question(text, *answers, _ALL_ROWS)


def _which_words(name: str, example: str, words: list[str]) -> str:
    """The question about a column of free text, which has such words as `cancelled`."""
    if not name:
        text = f"it has {example!r} in a column without a header. Which rows count? To choose, give it one."
        return question(text, _ALL_ROWS)
    without = answer(f"Those without {_either(words)}", where={f"{name}!": words})
    return question(f"the column {name!r} has {example!r}. Which rows count?", without, _ALL_ROWS)


def _either(values: list[str]) -> str:
    return " or ".join(map(repr, values))


def _mark(text: str) -> str:
    return found[0] if (found := _MARK.search(text.casefold())) else ""


def _lacks(values: set[str]) -> Callable[[str], object]:
    """For `HEADER!=VALUE`: whether a text is none of the values, and has none as a word."""
    words = "|".join(rf"(?<!not )(?<!\w){re.escape(value)}(?!\w)" if value else "^$" for value in values)
    return re.compile(f"(?!.*(?:{words}))").match
