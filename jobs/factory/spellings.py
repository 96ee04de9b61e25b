"""The one spelling of each product and incident type: that of tick.toml, or else the first to be stored."""

from jobs.factory.kinds import Table
from jobs.factory.plant import Reader
from jobs.factory.records import checked_name
from jobs.factory.settings import FactorySettings, folded


class Spellings:
    def __init__(self, db: Reader, settings: FactorySettings, table: Table) -> None:
        self._field = "product" if table == "production" else "type"
        listed = settings.products if table == "production" else settings.tariffs
        stored = [row[0] for row in db.query("SELECT name FROM spellings WHERE subject = ?", (table,))]
        names = [name.strip() for name in (*listed, *stored)]
        # A full stop after a name makes no other name, unless the site already has both.
        self._known = {folded(name).rstrip("."): name for name in names}
        self._known |= {folded(name): name for name in names}
        self.new: list[str] = []

    def of(self, name: str) -> str:
        """The name as this site spells it. One that was not seen before joins `new`."""
        key = folded(name)
        if (spelled := self._known.get(key) or self._known.get(key.rstrip("."))) is None:
            spelled = self._known[key.rstrip(".")] = checked_name(self._field, name)
            self.new.append(spelled)
        return spelled
