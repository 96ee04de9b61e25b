"""The host's scheduler: cron, or Task Scheduler. A line is a crontab line, or a task's definition."""

import sys

from minutely.system.entries import Entry

if sys.platform == "win32":
    from minutely.system.windows.scheduler import ENVIRONMENT, TERMS, entries, line, replace, starter
else:
    from minutely.system.posix.scheduler import ENVIRONMENT, TERMS, entries, line, replace, starter

__all__ = ["ENVIRONMENT", "TERMS", "Entry", "entries", "line", "replace", "starter"]
