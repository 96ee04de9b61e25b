#!/usr/bin/env python3
"""The `tick` command, with this file's folder as the default site."""

import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, os.path.join(folder, "supervisor"))

from minutely.gate import main  # noqa: E402

sys.exit(main(default_site=folder))
