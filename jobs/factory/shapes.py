"""How each report is shaped by `[factory.reports]`, and names there that no record has."""

from jobs.factory.details import WIDE_ROW, by_name
from jobs.factory.kinds import JOBS, KINDS, Kind
from jobs.factory.plant import settings_of
from jobs.factory.settings import Shape, folded
from jobs.factory.wording import listed
from minutely import Site, suggestion

PROBLEMS = "factory.detail:"


class StoredShape(Shape, frozen=True, omit_defaults=True):
    """Kept with a report when it closes, so that the audit reads it as it was written."""

    unpaid_types: list[str] = []


def shape_of(site: Site, kind: Kind, trigger: str | None) -> StoredShape:
    settings = settings_of(site)
    named = settings.reports.get(trigger or f"{kind}_report", Shape())
    unpaid = settings.unpaid_types if KINDS[kind].table == "incidents" else []
    return StoredShape(named.columns, named.sums, named.group_by, named.decimal, unpaid)


def named_details(site: Site, table: str) -> list[str]:
    """Those that any report of a table's records shows."""
    return [name for _, holds, shape in _shaped(site) if holds == table for name in shape.names]


def unknown_names(site: Site) -> dict[str, tuple[str, str]]:
    """A problem for each report that names a detail which none of the stored records has."""
    problems = {}
    for trigger, table, shape in _shaped(site):
        wanted, seen = {folded(name): name for name in shape.names}, set[str]()
        # In steps, since the newest record nearly always has them all.
        for limit in ("LIMIT 20", ""):
            newest = f"SELECT details FROM {table} ORDER BY id DESC {limit}"
            for (details,) in site.stream(newest) if wanted.keys() - seen else ():
                seen |= {"", *by_name(details)}
        if seen and (unknown := [name for key, name in wanted.items() if key not in seen]):
            hint = suggestion(folded(unknown[0]), seen - {WIDE_ROW})
            names = listed(list(map(repr, unknown)), 5)
            problems[PROBLEMS + trigger] = (
                f"factory.reports.{trigger} names {names}, which no record has.",
                f"Name it as the header of the imported file does.{hint} The next report looks again.",
            )
    return problems


def _shaped(site: Site) -> list[tuple[str, str, Shape]]:
    triggers = site.config.triggers
    return [
        (name, JOBS[(triggers[name].job or "") if name in triggers else name].table, shape)
        for name, shape in settings_of(site).reports.items()
    ]
