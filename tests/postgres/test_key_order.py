"""A claim takes several statements, and between any two of them another worker may free a key."""

from itertools import count

import pytest

from minutely import Unavailable
from minutely.outcomes import AttemptResult
from minutely.queue import dispatching
from minutely.queue.settling import settle
from minutely.store import claims, lanes
from minutely.store.db.database import lock_timeout


@pytest.mark.parametrize("is_set_aside", [True, False])
def test_no_job_overtakes_one_that_is_handed_back_during_the_claim(make_host, monkeypatch, is_set_aside):
    one, two = make_host().site, make_host().site
    use, statements_left = two.db.use, -1

    def hand_back_when_due(*args, **options):
        nonlocal statements_left
        if (statements_left := statements_left - 1) == 0:
            settle(one, [AttemptResult(ids[0], 1, 1, "unstarted")])
        return use(*args, **options)

    monkeypatch.setattr(two.db, "use", hand_back_when_due)
    firsts = set()
    for moment in count(1):
        one.db.execute("DELETE FROM jobs")
        ids = one.enqueue_many("quick", [{}] * 3, concurrency_key="k")
        claims.claim(one.db, ids[:1], 1, one.host, "worker-1", one.time())
        other = one.enqueue("quick", concurrency_key="other")
        one.db.execute("UPDATE jobs SET lane = concurrency_key WHERE id >= ?", (ids[not is_set_aside],))
        if not is_set_aside:
            one.db.execute("UPDATE jobs SET lane = '' WHERE id = ?", (other,))
        with two.db.transaction():
            statements_left = moment
            found = [job.id for job in dispatching.reserve(two, 2) if job.id != other]
            if statements_left > 0:
                break
        assert found == ids[: len(found)]
        firsts.add(bool(found))
    assert firsts == {True, False}


def test_a_backlog_is_not_moved_during_a_claim(make_host, monkeypatch):
    monkeypatch.setattr(lanes, "CROWD", 2)
    one, two = make_host().site, make_host().site
    ids = one.enqueue_many("quick", [{}] * 5, concurrency_key="k")
    claims.claim(one.db, ids[:1], 1, one.host, "worker-1", one.time())
    other = one.enqueue("quick", concurrency_key="other")
    with two.db.transaction():
        assert [job.id for job in dispatching.reserve(two, 1)] == [other]
        with pytest.raises(Unavailable), lock_timeout(0.05):
            dispatching.set_crowds_aside(one)
    assert dispatching.set_crowds_aside(one)
