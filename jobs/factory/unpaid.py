"""Incidents that payroll cannot price. Each is stored and reported, and is a problem until it is settled."""

from typing import NamedTuple

from jobs.factory.plant import Reader, settings_of, since
from jobs.factory.settings import folded
from jobs.factory.wording import listed
from minutely import Site, Transaction

PROBLEMS = "factory.unpaid:"
# Its employee is not known, or it has one and no cost.
PENDING = (
    "((employee_id IS NULL AND employee_name IS NOT NULL) OR (employee_id IS NOT NULL AND cost IS NULL))"
)


class Unpaid(NamedTuple):
    id: int
    type: str
    name: str
    employee_id: str | None
    batch: int

    def told(self) -> str:
        cause = (
            f"{self.type!r} has no tariff" if self.employee_id else "no single employee has that id or name"
        )
        return f"Incident {self.id} ({self.type}, {self.name}) is reported and unpaid: {cause}."


def find_unpaid(site: Site, db: Reader) -> list[Unpaid]:
    """All but those that are never paid: history, unpaid types and the incidents of outsiders."""
    settings = settings_of(site)
    outsiders = set(map(folded, settings.outsiders))
    rows = db.query(
        f"""SELECT id, type, employee_name, employee_id, batch FROM incidents
        WHERE {PENDING} AND occurred_at >= ? ORDER BY id""",
        (since(site, db),),
    )
    return [
        Unpaid(*row)
        for row in rows
        if settings.is_paid(row[1]) and (row[3] or folded(row[2]) not in outsiders)
    ]


def report_unpaid(site: Site, tx: Transaction) -> None:
    """A problem may reach the public status page, so it names nobody."""
    unpaid, problems = find_unpaid(site, tx), {}
    if unknown := [str(each.id) for each in unpaid if not each.employee_id]:
        problems[f"{PROBLEMS}employee"] = (
            f"Incidents are unpaid, as they name no single known employee: record {listed(unknown, 10)}.",
            "Add the employee, correct the incident, or list the name in factory.outsiders.",
        )
    if types := sorted({each.type for each in unpaid if each.employee_id}):
        problems[f"{PROBLEMS}tariff"] = (
            f"Incidents are unpaid, as they have no cost and their type has no tariff: {listed(types, 10)}.",
            "Add the type to [factory.tariffs], or to factory.unpaid_types if nothing is owed.",
        )
    set_problems(tx, PROBLEMS, problems)


def set_problems(tx: Transaction, prefix: str, problems: dict[str, tuple[str, str]]) -> None:
    """Make these, each a text and a cure, the only problems whose key starts with `prefix`."""
    standing = tx.problems(prefix)
    for key in standing.keys() - problems.keys():
        tx.clear_problem(key)
    for key, (text, cure) in problems.items():
        if standing.get(key) != f"{text} {cure}":
            tx.report_problem(key, text, cure)
