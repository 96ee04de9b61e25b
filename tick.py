#!/usr/bin/env python3
"""The `tick` command, with this file's folder as the default site."""

import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))
# In place of this folder, whose files must not hide the standard library.
sys.path[: 0 if getattr(sys.flags, "safe_path", False) else 1] = [os.path.join(folder, "supervisor")]

from minutely.gate import main  # noqa: E402

sys.exit(main(default_site=folder))
