"""Who may use a file."""

import sys

if sys.platform == "win32":
    from minutely.system.windows.access import *
else:
    from minutely.system.posix.access import *
