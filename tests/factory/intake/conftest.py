import os
import re
import time
from contextlib import contextmanager, suppress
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

    @contextmanager
    def trial(self):
        """What is stored inside is rolled back, so that one site serves many files."""
        with suppress(InterruptedError), self.site.transaction():
            yield
            raise InterruptedError

    def stored(self, file, **options):
        """What a file of production would store, each record as a line like `10-13 06:00 Jam 5 kg`."""
        with self.trial():
            self.load("production", file, **options)
            rows = self.rows("SELECT occurred_at, product, quantity, unit FROM production ORDER BY 1, id")
        return [
            f"{readable(at, self.site.zone)[5:16]} {product} {float(number):g} {unit or ''}".strip()
            for at, product, number, unit in rows
        ]

    def drop(self, name, text, age=3600):
        path = self.box.root / "inbox" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        os.utime(path, (time.time() - age,) * 2)
        return path

    def add_config(self, text):
        self.box.configure((self.box.root / "tick.toml").read_text("utf-8") + text)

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


@pytest.fixture
def make_works(make_desk):
    """Three shifts round the clock from 06:00, every day, and costs in euros."""

    def three_shifts(config):
        shifts = 'shifts = { early = "06:00-14:00", late = "14:00-22:00", night = "22:00-06:00" }'
        config = re.sub("(?m)^shifts = .*", shifts, config).replace('"sat"]', '"sat", "sun"]')
        return config.replace('"NGN"', '"EUR"').replace("since = 2027", "since = 2026")

    return lambda edit=str, **options: make_desk(lambda config: edit(three_shifts(config)), **options)


@pytest.fixture
def works(make_works):
    return make_works()
