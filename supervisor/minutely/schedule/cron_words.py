"""A cron expression in words."""

from collections.abc import Callable, Sequence
from itertools import groupby

from minutely.schedule.cron_fields import MONTHS, WEEKDAYS, Field

_ORDINALS = ("first", "second", "third", "fourth", "fifth")


def describe(fields: Sequence[Field]) -> str:
    minute, hour, day, month, weekday = fields
    words = [_times(minute.values, hour.values), _days(day, weekday)]
    if len(month.values) < len(MONTHS):
        words.append(f"in {_listed(_runs(month.values, lambda number: MONTHS[number - 1]))}")
    if words[1:] == [""] and len(hour.values) < 24:
        words.append("every day")
    return " ".join(filter(None, words))


def _times(minutes: Sequence[int], hours: Sequence[int]) -> str:
    if len(minutes) * len(hours) <= 6:
        return f"at {_listed([f'{hour:02}:{minute:02}' for hour in hours for minute in minutes])}"
    step = 60 // len(minutes)
    within = "" if len(hours) == 24 else f"hour{'s' * (len(hours) > 1)} {_listed(_runs(hours, str))}"
    if step < 60 and list(minutes) == list(range(0, 60, step)) and 60 % step == 0:
        return ("every minute" if step == 1 else f"every {step} minutes") + (within and f" of {within}")
    return f"at minute{'s' * (len(minutes) > 1)} {_listed(_runs(minutes, str))} of {within or 'every hour'}"


def _days(day: Field, weekday: Field) -> str:
    dates = [f"day {_listed(_runs(day.values, str))}"] if day.values else []
    weekdays = _runs(weekday.values, WEEKDAYS.__getitem__)
    by_date = f"on {_listed(dates + [_special_date(term) for term in day.specials])} of the month"
    by_weekday = _listed(weekdays + [_special_weekday(term) for term in weekday.specials])
    any_date, any_weekday = len(day.values) == 31, len(weekday.values) == 7
    if not (day.starred or weekday.starred):
        return "" if any_date or any_weekday else f"{by_date} and on {by_weekday}"
    if any_date:
        return "" if any_weekday else f"on {by_weekday}"
    return by_date if any_weekday else f"{by_date} if it is {by_weekday.replace(' and ', ' or ')}"


def _special_date(term: str) -> str:
    return {"l": "the last day", "lw": "the last weekday"}.get(term, f"the weekday nearest day {term[:-1]}")


def _special_weekday(term: str) -> str:
    which = "last" if term.endswith("l") else _ORDINALS[int(term[-1]) - 1]
    return f"the month's {which} {WEEKDAYS[int(term[0]) % 7]}"


def _runs(values: Sequence[int], name: Callable[[int], str]) -> list[str]:
    """Each value by name, but three or more in a row as `first to last`."""
    words: list[str] = []
    for _, pairs in groupby(enumerate(values), key=lambda pair: pair[1] - pair[0]):
        run = [name(value) for _, value in pairs]
        words += run if len(run) < 3 else [f"{run[0]} to {run[-1]}"]
    return words


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
