"""Background jobs, calendar-aware schedules and supervised processes from one crontab line.

Names are imported when first used, so that an idle tick pays for none of them.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minutely.api.creation import create_site as create_site
    from minutely.api.creation import host_timezone as host_timezone
    from minutely.api.finding import find_site as find_site
    from minutely.api.handles import Handle as Handle
    from minutely.api.handles import JobFailed as JobFailed
    from minutely.api.jobs import Job as Job
    from minutely.api.jobs import job as job
    from minutely.api.running import RunningJob as RunningJob
    from minutely.api.running import current as current
    from minutely.api.site import Site as Site
    from minutely.api.site import Transaction as Transaction
    from minutely.config.base import Settings as Settings
    from minutely.config.base import Size as Size
    from minutely.config.base import convert as convert
    from minutely.config.sections import Config as Config
    from minutely.errors import ConfigError as ConfigError
    from minutely.errors import FileInUse as FileInUse
    from minutely.errors import MinutelyError as MinutelyError
    from minutely.errors import Unavailable as Unavailable
    from minutely.errors import UsageError as UsageError
    from minutely.errors import suggestion as suggestion
    from minutely.firing.run_time import Schedule as Schedule
    from minutely.mail.message import Attachment as Attachment
    from minutely.queue.progress import Progress as Progress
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
    from minutely.site.declarations import App as App
    from minutely.site.declarations import Fail as Fail
    from minutely.site.declarations import Snooze as Snooze
    from minutely.site.declarations import hook as hook
    from minutely.site.frameworks import Framework as Framework
    from minutely.site.frameworks import OuterTransaction as OuterTransaction
    from minutely.site.services import service as service
    from minutely.site.wrappers import around as around
    from minutely.store.db.connection import Row as Row
    from minutely.store.db.migrations import Migration as Migration
    from minutely.store.events import Event as Event
    from minutely.system.files import put_in_place as put_in_place
    from minutely.times import DAY as DAY
    from minutely.times import HOUR as HOUR
    from minutely.times import MINUTE as MINUTE
    from minutely.times import Duration as Duration
    from minutely.times import find_zone as find_zone
    from minutely.times import instant as instant
    from minutely.times import readable as readable

_NAMES = {
    "api.creation": "create_site host_timezone",
    "api.finding": "find_site",
    "api.handles": "Handle JobFailed",
    "api.jobs": "Job job",
    "api.running": "RunningJob current",
    "api.site": "Site Transaction",
    "config.base": "Settings Size convert",
    "config.sections": "Config",
    "errors": "ConfigError FileInUse MinutelyError Unavailable UsageError suggestion",
    "firing.run_time": "Schedule",
    "mail.message": "Attachment",
    "queue.progress": "Progress",
    "schedule.calendars": "Calendar Shift",
    "schedule.cron": "Cron",
    "schedule.periods": "Firing Period",
    "schedule.protocol": "Trigger",
    "schedule.rules": "At Every",
    "schedule.wrappers": "Between Delayed During Except",
    "site.declarations": "App Fail Snooze hook",
    "site.frameworks": "Framework OuterTransaction",
    "site.services": "service",
    "site.wrappers": "around",
    "store.db.connection": "Row",
    "store.db.migrations": "Migration",
    "store.events": "Event",
    "system.files": "put_in_place",
    "times": "DAY Duration HOUR MINUTE find_zone instant readable",
}

if not TYPE_CHECKING:
    __all__ = [name for names in _NAMES.values() for name in names.split()]

    def __getattr__(name):
        for module, names in _NAMES.items():
            if name in names.split():
                return getattr(__import__(f"minutely.{module}", fromlist=[name]), name)
        raise AttributeError(f"module 'minutely' has no attribute {name!r}")
