"""Who may use a file."""

import sys

if sys.platform == "win32":
    from minutely.system.windows.access import (
        anyone_can_write,
        belongs_to_another,
        how_to_close,
        others_can_read,
    )
else:
    from minutely.system.posix.access import (
        anyone_can_write,
        belongs_to_another,
        how_to_close,
        others_can_read,
    )

__all__ = ["anyone_can_write", "belongs_to_another", "how_to_close", "others_can_read"]
