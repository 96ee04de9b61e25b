"""The factory: a plant's records in, three reports out.

This module only declares the app and its jobs. Each job imports its work when it runs.
"""

from typing import TYPE_CHECKING

from jobs.factory.kinds import JOBS
from jobs.factory.settings import FactorySettings
from jobs.factory.tables import MIGRATIONS
from minutely import App, ConfigError, UsageError, job, suggestion

if TYPE_CHECKING:
    from minutely import Config

Result = dict[str, object]


def _check(config: "Config", settings: FactorySettings) -> None:
    if settings.calendar not in config.calendars:
        raise ConfigError(f"factory.calendar: there is no [calendars.{settings.calendar}] in tick.toml.")
    triggers = {name for name, trigger in config.triggers.items() if trigger.job in JOBS}
    reports = triggers | (JOBS.keys() - config.triggers.keys())
    for name in sorted(settings.reports.keys() - reports):
        raise ConfigError(
            f"factory.reports.{name}: no report's trigger has this name.{suggestion(name, reports)}"
        )
    _check_lists(config, triggers | JOBS.keys())
    key = "currency"
    try:
        currency = settings.money
        for name, amount in settings.tariffs.items():
            key = f"tariffs.{name}"
            if currency.minor(amount) < 0:
                raise UsageError("a tariff cannot be negative.")
    except UsageError as error:
        raise ConfigError(f"factory.{key}: {error}") from None


def _check_lists(config: "Config", reports: set[str]) -> None:
    """A misspelt list would send its report, injuries and all, to the general recipients."""
    from difflib import get_close_matches

    for name in config.mail.lists.keys() - reports - config.triggers.keys():
        for report in sorted(reports - config.mail.lists.keys()):
            if get_close_matches(name.lower(), [report, report.removesuffix("_report")], cutoff=0.8):
                raise ConfigError(f"mail.lists.{name}: no report has this name. Did you mean {report!r}?")


app = App("factory", settings=FactorySettings, migrations=MIGRATIONS, check=_check)


@job(queue="factory")
def simulate_production() -> Result:
    from jobs.factory import simulation

    return simulation.run("production")


@job(queue="factory")
def simulate_incidents() -> Result:
    from jobs.factory import simulation

    return simulation.run("incidents")


# With backoff, ten attempts outlast most passing faults.
@job(queue="factory", attempts=10)
def incident_report() -> Result:
    from jobs.factory import reporting

    return reporting.run("incident")


@job(queue="factory", attempts=10)
def production_report() -> Result:
    from jobs.factory import reporting

    return reporting.run("production")


@job(queue="factory", attempts=10)
def compensation_report() -> Result:
    from jobs.factory import reporting

    return reporting.run("compensation")


@job(queue="factory", timeout="1h", concurrency_key="import_inbox")
def import_inbox() -> Result:
    from jobs.factory.intake.inbox import empty_inbox
    from minutely import current

    return empty_inbox(current().site)


@job(queue="factory", attempts=10)
def revise_report(report_id: int) -> Result:
    from jobs.factory import reporting

    return reporting.revise(report_id)
