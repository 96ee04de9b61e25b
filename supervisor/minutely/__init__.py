"""Background jobs, calendar-aware schedules and supervised processes from one crontab line.

Names are imported when first used, so that an idle tick pays for none of them.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minutely.config import Config as Config
    from minutely.creation import create_site as create_site
    from minutely.creation import host_timezone as host_timezone
    from minutely.declarations import App as App
    from minutely.declarations import hook as hook
    from minutely.declarations import job as job
    from minutely.errors import ConfigError as ConfigError
    from minutely.errors import FileInUse as FileInUse
    from minutely.errors import MinutelyError as MinutelyError
    from minutely.errors import Unavailable as Unavailable
    from minutely.errors import UsageError as UsageError
    from minutely.errors import suggestion as suggestion
    from minutely.mail.message import Attachment as Attachment
    from minutely.running import Fail as Fail
    from minutely.running import RunningJob as RunningJob
    from minutely.running import Snooze as Snooze
    from minutely.running import current as current
    from minutely.schedule.calendars import Calendar as Calendar
    from minutely.schedule.calendars import Shift as Shift
    from minutely.schedule.cron import Cron as Cron
    from minutely.schedule.periods import Firing as Firing
    from minutely.schedule.periods import Period as Period
    from minutely.schedule.protocol import Trigger as Trigger
    from minutely.schedule.rules import At as At
    from minutely.schedule.rules import Every as Every
    from minutely.schedule.wrappers import Between as Between
    from minutely.schedule.wrappers import Delayed as Delayed
    from minutely.schedule.wrappers import During as During
    from minutely.schedule.wrappers import Except as Except
    from minutely.settings import Settings as Settings
    from minutely.settings import Size as Size
    from minutely.site import Site as Site
    from minutely.store.database import Row as Row
    from minutely.store.events import Event as Event
    from minutely.store.migrations import Migration as Migration
    from minutely.system.files import put_in_place as put_in_place
    from minutely.times import Duration as Duration
    from minutely.transaction import Transaction as Transaction

_NAMES = {
    "config": "Config",
    "creation": "create_site host_timezone",
    "declarations": "App hook job",
    "errors": "ConfigError FileInUse MinutelyError Unavailable UsageError suggestion",
    "mail.message": "Attachment",
    "running": "Fail RunningJob Snooze current",
    "schedule.periods": "Firing Period",
    "schedule.calendars": "Calendar Shift",
    "schedule.cron": "Cron",
    "schedule.protocol": "Trigger",
    "schedule.rules": "At Every",
    "schedule.wrappers": "Between Delayed During Except",
    "settings": "Settings Size",
    "site": "Site",
    "store.database": "Row",
    "store.events": "Event",
    "store.migrations": "Migration",
    "system.files": "put_in_place",
    "times": "Duration",
    "transaction": "Transaction",
}

if not TYPE_CHECKING:
    __all__ = [name for names in _NAMES.values() for name in names.split()]

    def __getattr__(name):
        for module, names in _NAMES.items():
            if name in names.split():
                return getattr(__import__(f"minutely.{module}", fromlist=[name]), name)
        raise AttributeError(f"module 'minutely' has no attribute {name!r}")
