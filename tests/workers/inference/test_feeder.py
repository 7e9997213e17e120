"""The feeder alone, on real shards, over a runner that answers at once and notes what it is asked."""

import pytest

from headrace.jobs.records import Outcome, Reply
from headrace.storage.postgres.transitions.shards import PassOver
from headrace.workers.inference.feeder import Feeder
from headrace.workers.inference.leases import Leases
from tests.support.batches import Submitted, numbered
from tests.support.cluster import until
from tests.workers.inference.conftest import with_settings


class Noting:
    """`room` is how many times it has room, before it halts."""

    def __init__(self, db, room=100):
        self.db, self.room = db, room
        self.halted = False
        self.calls = []

    async def wait_for_room(self, found_nothing, has_cut_in):
        self.room -= 1
        self.halted = self.room < 0
        return PassOver()

    async def isolate(self, isolating):
        pass

    async def admit(self, shard, indexes):
        noted = self.db.one("SELECT suspects, armed FROM shards WHERE id = :id", id=shard.claim.id)
        assert tuple(noted) == ((indexes, True) if shard.isolated else ([], False))
        self.calls.append(indexes)
        shard.answered.extend(Outcome(index, Reply(200, b"{}")) for index in indexes)

    async def fail(self, shard, index, reply):
        self.calls.append((index, reply.cause))
        shard.answered.append(Outcome(index, reply))

    async def probe(self, endpoint, body):
        self.calls.append("canary")

    async def drain(self, seconds=None):
        return True


@pytest.fixture
def feeder_for(cluster, loop):
    def make(rows, **runner):
        batch = Submitted.of(cluster, numbered(rows))
        until(lambda: batch.job.status == "in_progress")
        services = with_settings(cluster.services, lease_seconds=600)  # Nothing renews these leases.
        return Feeder(services, Leases(services), Noting(cluster.db, **runner), loop, "worker", "fake", {"fake": "{}"})

    return make


def statuses(cluster):
    return [shard.status for shard in cluster.db.all("SELECT status FROM shards ORDER BY turn")]


def test_one_ticket_claims_every_shard(cluster, feeder_for):
    feeder = feeder_for(48)
    feeder.feed()
    assert statuses(cluster) == ["leased"] * 3
    assert feeder.runner.calls == [list(range(16))] * 3


def test_a_shard_is_claimed_only_when_the_engine_has_room(cluster, feeder_for):
    feeder_for(48, room=1).feed()
    assert statuses(cluster) == ["leased", "pending", "pending"]


def test_a_closed_feeder_claims_nothing(cluster, feeder_for):
    feeder = feeder_for(16)
    assert not feeder.drained
    feeder.closed = True
    feeder.feed()
    assert (statuses(cluster), feeder.drained) == (["pending"], True)


@pytest.mark.parametrize(
    ("suspects", "lone_deaths", "calls"),
    [
        ([], 0, [call for n in range(0, 16, 2) for call in ("canary", [n, n + 1])]),
        ([0, 1], 0, ["canary", [0], "canary", [1], "canary", list(range(2, 16))]),
        ([0], 1, ["canary", [0], "canary", list(range(1, 16))]),
        ([0], 2, [(0, "engine_crashed"), "canary", list(range(1, 16))]),
    ],
    ids=["no suspect", "a suspect group", "one death alone", "two deaths alone"],
)
def test_a_shard_that_engines_died_under_is_searched_in_noted_groups(cluster, feeder_for, suspects, lone_deaths, calls):
    feeder = feeder_for(16)
    statement = "UPDATE shards SET strikes = 2, suspects = CAST(:suspects AS integer[]), lone_deaths = :deaths"
    cluster.db.all(statement, suspects=suspects, deaths=lone_deaths)
    feeder.feed()
    assert feeder.runner.calls == calls
    assert statuses(cluster) == ["done"]
