"""The plant of a site: its settings, held to what the database already knows of it."""

from datetime import date, datetime, time
from math import inf

from jobs.factory import app
from jobs.factory.settings import FactorySettings
from minutely import ConfigError, Site, Transaction

Reader = Site | Transaction


def settings_of(site: Site) -> FactorySettings:
    if "jobs.factory" not in site.config.apps:
        raise ConfigError(f"{site.root} is not a factory's site. Make one with `tick factory init`.")
    settings: FactorySettings = site.settings(app)
    return settings


def check_plant(site: Site, db: Reader) -> FactorySettings:
    """The settings, unless they would change the meaning of what is stored."""
    settings = settings_of(site)
    row = db.query_one("SELECT simulated, decimals FROM plant")
    if row and bool(row["simulated"]) != settings.simulate:
        nature, value = ("simulated", "true") if row["simulated"] else ("real", "false")
        raise ConfigError(
            f"factory.simulate: this site's records are {nature}, and simulated and real records never "
            f"share a site. Set it back to {value}, and make another site with `tick factory init`."
        )
    if row and row["decimals"] not in (None, settings.money.decimals):
        raise ConfigError(
            f"factory.currency: the stored costs have {row['decimals']} decimals and {settings.currency} "
            f"has {settings.money.decimals}, so every amount would change. Set the currency back, or add "
            f"decimals = {row['decimals']} to [factory]."
        )
    return settings


def lock_plant(site: Site, tx: Transaction) -> FactorySettings:
    """Begin a change: wait for other writers of factory tables, on any host, and check the settings."""
    settings = settings_of(site)
    tx.lock("factory")
    tx.execute(
        "INSERT INTO plant (id, simulated, made_on) VALUES (1, ?, ?) ON CONFLICT (id) DO NOTHING",
        (int(settings.simulate), site.now().date().isoformat()),
    )
    return check_plant(site, tx)


def since(site: Site, db: Reader) -> float:
    """The instant before which incidents are history and are never paid."""
    settings = settings_of(site)
    if settings.simulate:
        return -inf
    if (day := settings.since) is None:
        row = db.query_one("SELECT made_on FROM plant")
        day = date.fromisoformat(row["made_on"]) if row else site.now().date()
    return datetime.combine(day, time(), site.zone).timestamp()
