"""Which rows count: those that `--where` asks for, and a question if some may not."""

from collections.abc import Iterator, Mapping

from jobs.factory.intake.cells import checked_cell, shown
from jobs.factory.intake.headers import Header, Request, key
from jobs.factory.intake.questions import answer, question
from minutely import suggestion

FILTERED = "not chosen by --where"
MOST_VALUES = 12  # a column with more is no status

_WITHDRAWN = {"cancelled", "canceled", "void", "voided", "deleted", "duplicate", "storno", "storniert"}
_NOT_DONE = {
    "plan",
    "planned",
    "target",
    "forecast",
    "scrap",
    "scrapped",
    "rejected",
    "draft",
    "test",
    "invalid",
}
_DONE = {"actual", "good"}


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

    def doubts(self) -> Iterator[str]:
        yield from self._lacking
        if self._rows and not self._kept:
            wanted = " and ".join(
                f"{name} {' or '.join(map(repr, sorted(each)))}" for name, each in self._wanted.items()
            )
            yield f"no row has {wanted}. Check the spelling in --where."
        if self._request.kind == "employees" or self._request.reading.columns.get("status") == "":
            return
        for name, values in self._values.items():
            if key(name) not in map(key, self._wanted) and self._is_doubtful(
                name, set(map(str.casefold, values))
            ):
                first = list(values)[:MOST_VALUES]
                sound = [value for value in first if value.casefold() not in _WITHDRAWN | _NOT_DONE]
                choices: list[str | list[str]] = [*sound, sound] if len(first) > len(sound) > 1 else [*sound]
                yield question(
                    f"the column {name!r} has {', '.join(map(repr, first))}. Which rows count?",
                    *(answer(f"Those with {each!r}", where={name: each}) for each in choices),
                    answer("All of them", columns={"status": ""}),
                )

    def _is_doubtful(self, name: str, values: set[str]) -> bool:
        is_status, is_flag = name in self._statuses, key(name) in _WITHDRAWN
        if len(values) > MOST_VALUES and not is_status:
            return False
        if values & _WITHDRAWN or (values & _NOT_DONE and (is_status or values & _DONE)):
            return True
        if is_flag:
            return bool(values - {"", "no", "n", "false", "0"})
        # An incident counts whether it is open or closed.
        return is_status and self._request.kind == "production" and len(values - {""}) > 1
