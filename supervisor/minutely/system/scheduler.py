"""The host's scheduler: cron, or Task Scheduler. A line is a crontab line, or a task's definition."""

import sys

if sys.platform == "win32":
    from minutely.system.windows.scheduler import *
else:
    from minutely.system.posix.scheduler import *
