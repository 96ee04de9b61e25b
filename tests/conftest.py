import itertools

import pytest

from minutely.testing import Sandbox


@pytest.fixture
def make_site(tmp_path):
    """Makes sandboxes, and ends whatever processes they have left."""
    numbers, made = itertools.count(1), []

    def make(config="", jobs=None, now="2027-01-04T00:00", env=None):
        made.append(Sandbox(tmp_path / f"site{next(numbers)}", config, jobs, now, env))
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.close()
