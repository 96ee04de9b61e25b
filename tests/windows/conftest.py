import sys

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("windows_only") and sys.platform != "win32":
        pytest.skip("it needs Windows: see `make test-windows`")
