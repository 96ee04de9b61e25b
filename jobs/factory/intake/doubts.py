"""The questions that a table's header and first rows leave open."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import time

from jobs.factory.intake.cells import Cell, shown
from jobs.factory.intake.dates import is_date
from jobs.factory.intake.headers import HEADERS, key, split_unit, without_brackets
from jobs.factory.intake.numbers import is_sign
from jobs.factory.intake.questions import answer, question
from jobs.factory.intake.table import Table
from jobs.factory.units import known_unit

_CONSTANTS = {"date": "YYYY-MM-DD", "product": "NAME", "type": "NAME", "quantity": 1}
_OUTPUT = re.compile(
    "(qty|quantity|total|pcs|parts|units)?(actuals?|produced|good|ok|accepted|passed)"
    "(qty|quantity|output|production|count|parts|pieces|pcs|units)?|(qty|quantity)[0-9]+"
)
# Not `Target: 500`, which is one figure beside the records, nor `Planned downtime`.
_PLAN = re.compile(
    r"\b(plan(s|ned|ning)?|forecasts?|targets?|budget|schedule|soll|prognose|\w+splan(ung)?)\b"
    r"(?! (down|stop|maint)|( per \w+)?[:=| ]+(?!20[2-6]\d\b)\d+([.,]\d+)? ?(%|[a-z/]{1,9})?(\||$))"
)


def doubts(table: Table, title: Mapping[str, str]) -> Iterator[str]:
    """Each question, worded to go on from `line 3`. `title` has what the lines above say, by field."""
    header, reading = table.header, table.request.reading
    for field in header.absent:
        text = f"has no column {reading.columns[field]!r}, which was given for {field}."
        yield question(text, *_columns(table, field, candidates(table, field)))
    for field in header.missing:
        yield _missing(table, field, title)
    clocks = table.samples[header.positions["time"]] if "time" in header.positions else []
    has_date = "date" in (*header.positions, *reading.set, header.wide)
    if not has_date and clocks and all(map(_is_clock, clocks)):
        yield _missing(table, "date", title)
    for field, rivals in header.rivals.items():
        if len({key(header.names[at]) for at in rivals}) < len(rivals):
            yield f"has several columns named {header.names[rivals[0]]!r}. Rename all but one."
        else:
            yield question(f"has several columns for {field}.", *_columns(table, field, rivals))
    for field in sorted(reading.set.keys() & header.positions.keys() - {"status"}):
        yield question(
            f"has the column {header.names[header.positions[field]]!r}, and {field} was also set.",
            answer("To pass the column over", columns={field: ""}),
        )
    given = {*header.positions, *header.chosen, *header.missing, *reading.set, header.wide}
    given |= {"employee"} if "last_name" in given else set()
    if any(table.units[at] for at in (table.figure, *table.spread) if at is not None):
        title = {field: value for field, value in title.items() if field != "unit"}
    for field in HEADERS[table.request.kind]:
        if given.isdisjoint([field, f"{field}_id"]) and not header.is_report:
            yield from _passed_over(table, field, title, timed=not given.isdisjoint(["time", "shift"]))
    yield from _misnamed(table)
    yield from _two_rows_of_headers(table)


def title_doubts(table: Table, lines: list[str]) -> Iterator[str]:
    """The questions that the sheet's name or the `lines` above its header raise."""
    texts = [*lines, table.sheet.name]
    return _plan(table, texts) if table.request.kind == "production" else _foreign_currency(table, texts)


def _foreign_currency(table: Table, texts: list[str]) -> Iterator[str]:
    from babel.numbers import is_currency

    if table.figure is None or "cost" in table.header.chosen:
        return
    ours = table.request.currency.code
    for code in re.findall(r"(?:\b[Ii]n |[(\[])([A-Z]{3})\b", "|".join(texts)):
        if code != ours and is_currency(code):
            yield question(
                f"is under a title that names {code}, another currency than the plant's.",
                answer(f"If its costs are in {ours}", columns={"cost": table.header.names[table.figure]}),
            )


def _plan(table: Table, texts: list[str]) -> Iterator[str]:
    figure = "" if table.figure is None else table.header.names[table.figure]
    if "status" in table.request.reading.set or re.search("actual|produced", key(figure)):
        return
    for text in texts:
        words = text.casefold().replace("_", " ")
        if _PLAN.search(words) and not re.search(r"\b(actuals?|vs|versus|against|ist)\b", words):
            yield question(
                f"is under the title {text[:60]!r}. A plan must not be imported as output.",
                answer("If the rows are what was really made", set={"status": "actual"}),
            )
            return


def _is_clock(cell: Cell) -> bool:
    return isinstance(cell, time) or bool(re.fullmatch(r"\d\d?:\d\d(:\d\d)?( ?[AaPp][Mm])?", shown(cell)))


def candidates(table: Table, field: str) -> list[int]:
    """The unused columns whose values would suit a field."""
    filled = [at for at in table.header.unused() if table.samples[at]]
    if field in ("date", "time", "birth_date"):
        return [at for at in filled if table.holds_dates(at)] or filled
    if field in ("quantity", "cost"):
        return [at for at in filled if table.holds_numbers(at)]
    return sorted((at for at in filled if not table.holds_dates(at)), key=table.holds_numbers)


def _columns(table: Table, field: str, found: list[int]) -> list[str]:
    names = [table.header.names[at] for at in found[:12]]
    return [answer(f"If it is {name!r}", columns={field: name}) for name in names]


def _missing(table: Table, field: str, title: Mapping[str, str]) -> str:
    header, numbers = table.header, candidates(table, "quantity")
    found = candidates(table, field)
    answers = []
    dated = any(map(is_date, header.cells))
    if table.request.kind == "production" and (dated or len(numbers) > 1) and not header.wide:
        wide = "date" if dated else "product" if "product" in header.missing else "shift"
        if field in (wide, "quantity") and wide not in header.positions:
            answers.append(answer(f"If each column of numbers is a {wide}", wide=wide))
    if field in title:
        answers.append(answer("If it is as the title says", set={field: title[field]}))
        found = [at for at in found if field != "date" or table.holds_dates(at)]
    answers += _columns(table, field, [at for at in found if not is_date(header.cells[at])])
    if field in _CONSTANTS and field not in title:
        answers.append(answer("If it is the same in every row", set={field: _CONSTANTS[field]}))
    return question(f"has no column for {field}.", *answers)


def _passed_over(table: Table, field: str, title: Mapping[str, str], timed: bool) -> Iterator[str]:
    """A field that need not be there, but that something else in the sheet looks like."""
    header, (kind, _, _, shifts, roster) = table.header, table.request

    def every(test: Callable[[Cell], object]) -> Callable[[int], bool]:
        return lambda at: bool(table.samples[at]) and all(map(test, table.samples[at]))

    def named(pattern: str) -> Callable[[int], object]:
        return lambda at: re.search(pattern, header.names[at].casefold().replace("_", " "))

    def is_staff(at: int) -> object:
        texts = (text for text in map(shown, table.samples[at]) if not text.isdecimal())
        return any(map(roster.find, texts)) or named(r"\b(injured( person)?|victim|^name)$")(at)

    looks: dict[str, Callable[[int], object]] = {
        "cost": named(r"\b(costs?|amount|compensation)\b"),
        "employee": is_staff,
        "unit": every(lambda cell: shown(cell).casefold() != "no" and known_unit(shown(cell))),
    }
    if not timed:
        looks["time"] = every(
            lambda cell: isinstance(cell, time) or re.search(r"\d:\d\d(?<!00:00)", shown(cell))
        )
        shifted = every(lambda cell: not shown(cell).isdecimal() and shifts.find(shown(cell)) is not None)
        looks["shift"] = lambda at: shifted(at) or named(r"^(schicht|turno|ploeg|équipe|poste)$")(at)
    usual = [key(name) for name in HEADERS[kind][field].split(", ")]
    found = [
        at
        for at in header.unused()
        if at not in table.spread
        and (key(without_brackets(header.names[at])) in usual or (field in looks and looks[field](at)))
    ]
    answers = _columns(table, field, found)
    if found and (field in ("time", "shift", "unit") or (field == "cost" and table.holds_numbers(found[0]))):
        header.positions[field] = found[0]  # For now, so that the same refusal can ask about its values.
    if field in title and field in looks:
        answers.append(answer("If it is as the title says", set={field: title[field]}))
    if answers and kind != "employees":
        yield question(f"may give the {field}.", *answers, answer("If it does not", columns={field: ""}))


def _two_rows_of_headers(table: Table) -> Iterator[str]:
    """A wide table's columns that only another row could tell apart, such as a plan and the output."""
    names, figures = table.header.names, [at for at in table.spread if at != table.figure]
    for name, count in Counter(names[at] for at in figures).items():
        if count > 1:
            yield f"has several columns named {name!r}. Give each its own name, or delete all but one."
    for at in range(min(figures, default=0), max(figures, default=0)):
        if not names[at] and table.samples[at] and table.holds_numbers(at):
            yield f"has figures without a header after {names[at - 1]!r}. Give their column a header."


def _misnamed(table: Table) -> Iterator[str]:
    """A column that has a field's header, but may hold something else."""
    header, currency = table.header, table.request.currency
    at = header.positions.get("unit")
    if at is not None and "unit" not in header.chosen and not header.is_report:
        texts = list(map(shown, table.samples[at]))
        if texts and not any(map(known_unit, texts)):
            yield question(
                f"has {header.names[at]!r}, with values like {texts[0]!r}.",
                answer("If that is the quantity's unit", columns={"unit": header.names[at]}),
                answer("If it is not", columns={"unit": ""}),
            )
    for column in table.spread or [table.figure]:
        if column is not None and len(units := sorted(table.stated[column])) > 1:
            cure = "Put the units in a column of their own."
            yield f"shows {header.names[column]!r} in {' and '.join(units)}. {cure}"
    if table.figure is None:
        return
    if table.request.kind == "incidents":
        for sign in sorted(table.sheet.signs.get(table.figure, ())):
            if not is_sign(sign, currency):
                yield f"has costs formatted in {sign}, another currency than the plant's {currency.code}."
    elif "quantity" not in header.chosen and "quantity" not in header.rivals and not header.wide:
        actual = [at for at in candidates(table, "quantity") if _is_output(header.names[at])]
        if actual:
            answers = _columns(table, "quantity", [table.figure, *actual])
            yield question("has several columns for quantity.", *answers)


def _is_output(name: str) -> bool:
    """Whether a header is one like `Good` or `Actual qty (kg)`."""
    return "%" not in name and bool(_OUTPUT.fullmatch(key(split_unit(without_brackets(name))[0])))
