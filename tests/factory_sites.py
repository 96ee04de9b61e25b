"""Factory sites for tests, and short ways to fill and read them."""

from datetime import date

from openpyxl import load_workbook

from jobs.factory.audit import audit
from jobs.factory.batch import changing
from jobs.factory.creation import config_text
from jobs.factory.records import Employee, Incident, Production
from minutely.times import instant

STAFF = [
    Employee("1", "First Worker", birth_date=date(1990, 1, 6)),
    Employee("2", "Second Worker", age=40, age_on=date(2027, 1, 1)),
]


def real_config(*, zone="UTC", since=date(2027, 1, 1), only=None):
    """The default plant as a sandbox. `only` keeps just those kinds of report, to save time."""
    text = config_text(zone, since).replace("sandbox = false", "sandbox = true")
    unwanted = [f"[triggers.{kind}_report]" for kind in ("incident", "production", "compensation")]
    unwanted = [head for head in unwanted if only and not any(kind in head for kind in only)]
    unwanted.append("[triggers.import_inbox]")
    return "\n\n".join(part for part in text.split("\n\n") if not any(head in part for head in unwanted))


class Plant:
    """A sandbox whose triggers have started."""

    def __init__(self, box):
        self.box = box
        box.tick()

    @property
    def site(self):
        return self.box.site

    def run_until(self, when):
        self.box.set_clock(when)
        self.box.drain()

    def change(self, action):
        site = self.site
        with site.transaction() as tx, changing(site, tx, "a test") as batch:
            return action(batch)

    def at(self, when):
        return instant(when, self.site.zone).timestamp()

    def produce(self, when, quantity, product="Food"):
        return self.change(lambda batch: batch.add(Production(self.at(when), product, quantity)))

    def injure(self, when, cost=None, employee="1", kind="Burn", correcting=None):
        incident = Incident(self.at(when), kind, employee, cost)
        if correcting:
            return self.change(lambda batch: batch.correct(correcting, incident))
        return self.change(lambda batch: batch.add(incident))

    def void(self, table, record_id):
        self.change(lambda batch: batch.void(table, record_id))

    def sql(self, statement, *params):
        with self.site.transaction() as tx:
            tx.execute(statement, params)

    def rows(self, statement, *params):
        return [tuple(row) for row in self.site.query(statement, params)]

    def files(self, kind):
        return sorted(path.name for path in (self.site.reports / kind).glob("*"))

    def sheet(self, path, name="Records"):
        return list(load_workbook(self.site.reports / path)[name].values)

    def records(self, path, columns=3):
        return [row[:columns] for row in self.sheet(path)[1:]]

    def summary(self, path):
        return " ".join(str(cell) for row in self.sheet(path, "Summary") for cell in row if cell is not None)

    def mail(self, subject):
        (found,) = [mail for mail in self.box.mails() if mail["Subject"] == subject]
        return found

    def text(self, subject, kind="plain"):
        return self.mail(subject).get_body(kind).get_content()

    def differences(self):
        return audit(self.site).differences


def real_plant(make_site, now="2027-01-04T00:00", edit=str, **options):
    plant = Plant(make_site(edit(real_config(**options)), now=now))
    plant.change(lambda batch: batch.save_employees(STAFF))
    return plant


def simulated_plant(make_site, now, edit=str):
    return Plant(make_site(edit(config_text("UTC", None)), now=now))
