"""The dates on which a calendar is closed or specially open, and public holidays."""

import re
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from minutely.errors import UsageError, suggestion

_FAMILIAR = {
    "12-24": "Christmas Eve",
    "12-25": "Christmas Day",
    "12-31": "New Year's Eve",
    "01-01": "New Year's Day",
}
_LEAP_YEAR = "2000-"


class Dates(NamedTuple):
    """A day or a range with both ends included, as ISO text: `12-24` yearly, `2027-08-02` once."""

    first: str
    last: str
    name: str

    @property
    def yearly(self) -> bool:
        return len(self.first) == len("12-24")

    def covers(self, iso_day: str) -> bool:
        day = iso_day[-len(self.first) :]
        if self.first <= self.last:
            return self.first <= day <= self.last
        return day >= self.first or day <= self.last  # a yearly range over New Year

    def reason(self) -> str:
        if self.name:
            return f"for {self.name}"
        days = f"on {self.first}" if self.first == self.last else f"from {self.first} to {self.last}"
        return f"{days} every year" if self.yearly else days


def read_dates(text: object, name: str = "") -> Dates:
    ends = [end.strip() for end in text.split("..")] if isinstance(text, str) else []
    if len(ends) not in (1, 2) or len(ends[0]) != len(ends[-1]) or not all(map(_is_date, ends)):
        raise UsageError(
            f"{text!r} is not a date or a range of dates. "
            "Write it like 12-24 (month first), 2027-08-02 or 2027-08-02..2027-08-13."
        )
    dates = Dates(ends[0], ends[-1], name or _FAMILIAR.get(str(text), ""))
    if dates.first > dates.last and not dates.yearly:
        raise UsageError(f"{text!r} ends before it starts")
    return dates


def check_region(region: str) -> None:
    import holidays

    country, _, subdivision = region.upper().partition("-")
    if not re.fullmatch("[A-Z]{2,3}", country) or not hasattr(holidays, country):
        raise UsageError(f"{region!r} is not a country with known holidays. Write it like NG or DE-BY.")
    try:
        public_holidays(region, 2000)
    except NotImplementedError:
        known = [f"{country}-{code}" for code in holidays.country_holidays(country).subdivisions]
        raise UsageError(f"{country} has no region {subdivision!r}.{suggestion(region, known)}") from None


@lru_cache(maxsize=256)
def public_holidays(region: str, year: int) -> dict[date, str]:
    import holidays

    country, _, subdivision = region.partition("-")
    # Codes are capitals, but some regions go by a name in mixed case.
    subdivision = subdivision.upper() if len(subdivision) <= 3 else subdivision
    return dict(holidays.country_holidays(country.upper(), subdivision or None, year, language="en_US"))


def _is_date(text: str) -> bool:
    if not (match := re.fullmatch(r"([0-9]{4}-)?[0-9]{2}-[0-9]{2}", text)):
        return False
    try:
        date.fromisoformat(text if match[1] else _LEAP_YEAR + text)
    except ValueError:
        return False
    return True
