from contextlib import closing

import pytest

from postgres_support import BRISK, PAYING, Relay, with_ledger


@pytest.fixture
def url(new_database):
    return new_database()


@pytest.fixture
def relay(url):
    with closing(Relay(url)) as made:
        yield made


@pytest.fixture
def make_host(url, relay, make_site):
    """Makes site folders that share a database, each of which stands for a host."""
    made = []

    def make(config=BRISK, jobs=PAYING, now=None, url=url):
        made.append(make_site(config, jobs, now, {"TICK_DATABASE": url}))
        return with_ledger(made[0]) if len(made) == 1 else made[-1]

    yield make
    relay.mend()
