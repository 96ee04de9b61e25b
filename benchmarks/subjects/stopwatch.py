"""Run a command, and add a line to its output: seconds, peak KiB and exit status.

A process inherits its parent's peak memory, so the parent has to be as small as this one.
"""

import os
import sys
import time

began = time.perf_counter()
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\n{time.perf_counter() - began} {used.ru_maxrss} {os.waitstatus_to_exitcode(status)}")
