"""Waking another process without a port or a signal. The idle gate imports this, so keep it light."""

import sys

if sys.platform == "win32":
    from minutely.system.windows.bell import Bell, ring
else:
    from minutely.system.posix.bell import Bell, ring

__all__ = ["Bell", "ring"]
