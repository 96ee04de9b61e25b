from datetime import date

import pytest
from openpyxl import Workbook

from jobs.factory.creation import config_text
from jobs.factory.intake import Refused, import_file
from minutely.times import readable

STAFF = """id,name,birth_date
E1,First Worker,1990-01-06
007,Same Name,1980-05-05
E3,Same Name,1970-05-05
"""


class Desk:
    """A real plant in Berlin, on 1 November 2027, and short ways to give it files."""

    def __init__(self, box, folder):
        self.box, self.folder = box, folder

    @property
    def site(self):
        return self.box.site

    def csv(self, text, name="export.csv"):
        (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return self.folder / name

    def xlsx(self, edit=lambda book: None, **sheets):
        book = Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        edit(book)
        book.save(self.folder / "export.xlsx")
        return self.folder / "export.xlsx"

    def load(self, kind, file, **options):
        path = self.csv(file) if isinstance(file, str | bytes) else file
        return import_file(self.site, kind, path, **options)

    def counts(self, kind, file, **options):
        done = self.load(kind, file, **options)
        return done.added, done.corrected, done.known

    def refusal(self, kind, file, **options):
        before = self.rows(f"SELECT * FROM {kind}")
        with pytest.raises(Refused) as caught:
            self.load(kind, file, **options)
        assert self.rows(f"SELECT * FROM {kind}") == before
        return str(caught.value)

    def rows(self, sql):
        return [tuple(row) for row in self.site.query(sql)]

    def production(self):
        rows = self.rows("SELECT occurred_at, product, quantity FROM production ORDER BY occurred_at, id")
        return [(readable(at, self.site.zone)[:16], product, float(number)) for at, product, number in rows]

    def costs(self):
        return [cost for (cost,) in self.rows("SELECT cost FROM incidents ORDER BY id")]


@pytest.fixture
def make_desk(make_site, tmp_path):
    def make(edit=str, now="2027-11-01T12:00"):
        (folder := tmp_path / "files").mkdir(exist_ok=True)
        config = config_text("Europe/Berlin", date(2027, 1, 1)).replace("sandbox = false", "sandbox = true")
        desk = Desk(make_site(edit(config), now=now), folder)
        desk.load("employees", STAFF)
        return desk

    return make


@pytest.fixture
def desk(make_desk):
    return make_desk()
