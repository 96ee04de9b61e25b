"""The factory: a plant's records in, three reports out."""

from jobs.factory.settings import FactorySettings
from jobs.factory.tables import MIGRATIONS
from minutely import App

app = App("factory", settings=FactorySettings, migrations=MIGRATIONS)
