from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.storage.postgres import deliveries, webhooks
from headrace.storage.postgres.keys import OPERATOR
from tests.support.cluster import until


@pytest.fixture
def endpoint(db):
    yield listen(db, "ana")
    db.all("DELETE FROM webhook_endpoints")


def listen(db, owner):
    return webhooks.create(db, owner, "name", "http://127.0.0.1:1/", ["job.failed"])


def queue(db, owner="ana", count=1):
    for _ in range(count):
        deliveries.queue(db, owner, "job.failed", "job_0")


def claim(db, busy=(), most=100):
    return deliveries.claim(db, 60, busy, 4, most)


def test_pauses_double_up_to_an_hour_and_the_last_try_is_at_72_hours(db, endpoint):
    queue(db)
    pauses = []
    while not deliveries.back_off(db, claim(db)[0], 500, "No."):
        assert claim(db) == []
        pause = db.one("SELECT next_attempt_at - now() AS pause FROM webhook_deliveries").pause
        pauses.append(pause.total_seconds())
        db.all("UPDATE webhook_deliveries SET created_at = created_at - :pause, next_attempt_at = now()", pause=pause)
    assert pauses[:-1] == pytest.approx([2**n for n in range(1, 12)] + [3600] * 70, abs=1)
    assert sum(pauses) == pytest.approx(72 * 3600, abs=60)
    deliveries.forget_old(db, 3600)
    assert db.all("SELECT status, attempts FROM webhook_deliveries") == [("failed", 83)]
    queue(db)
    claim(db)
    deliveries.forget_old(db, 0)
    assert db.all("SELECT status FROM webhook_deliveries") == [("pending",)]


def test_a_stale_failure_undoes_nothing(db, endpoint):
    queue(db)
    (stale,) = claim(db)
    deliveries.make_due(db, endpoint.id)
    (current,) = claim(db)
    deliveries.back_off(db, stale, 500, "Late.")
    deliveries.mark_delivered(db, stale, 200)
    deliveries.back_off(db, current, 500, "Later.")
    assert db.all("SELECT status, last_error FROM webhook_deliveries") == [("delivered", None)]


def test_the_last_place_goes_to_the_endpoint_with_fewest_under_way(db, endpoint):
    other = listen(db, "bob")
    queue(db, count=10)
    queue(db, "bob")
    assert [each.endpoint_id for each in claim(db, [endpoint.id], most=1)] == [other.id]
    assert len(claim(db, [endpoint.id])) == 3


def test_racing_claims_never_share_a_delivery(db, endpoint):
    queue(db, count=60)
    with ThreadPoolExecutor(6) as pool:
        claimed = [each.id for some in pool.map(lambda _: claim(db), range(40)) for each in some]
    assert len(claimed) == len(set(claimed)) == 60


def test_an_endpoint_that_is_being_deleted_fails_no_jobs_transaction(db, endpoint):
    with ThreadPoolExecutor(1) as pool:
        with db.transaction() as tx:
            webhooks.remove(tx, OPERATOR, endpoint.id)
            ending = pool.submit(queue, db)
            until(lambda: db.all("SELECT FROM pg_locks WHERE NOT granted"))
        ending.result()
    assert claim(db) == []
