"""The transitions, in any order, against Postgres and a plain model of what each should do."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, multiple, rule, run_state_machine_as_test

from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.planning.shards import PlannedShard
from headrace.storage.postgres import usage
from headrace.storage.postgres.transitions import jobs, shards
from tests.storage.conftest import clear
from tests.support.cluster import until
from tests.support.planned import new_job, planned_job, publish, publish_results

ROWS, SHARDS = 3, 2
PAST = "now() - interval '1 s'"


class Transitions(RuleBasedStateMachine):
    job_ids, stages, leases = Bundle("jobs"), Bundle("stages"), Bundle("leases")

    def __init__(self, db, seen):
        super().__init__()
        clear(db)
        self.db, self.seen = db, seen
        self.status, self.stage_holder, self.planned = {}, {}, set()
        self.job_of, self.holder, self.top_fence = {}, {}, Counter()
        self.recorded, self.segments = Counter(), set()

    def all_recorded(self, job_id):
        return sum(rows for shard, rows in self.recorded.items() if self.job_of[shard] == job_id) == ROWS * SHARDS

    @rule(target=job_ids, ready=st.booleans())
    def submit(self, ready):
        if sum(status not in ("completed", "cancelled") for status in self.status.values()) >= 2:
            return multiple()
        job_id = planned_job(self.db, SHARDS, rows=ROWS) if ready else new_job(self.db).id
        self.status[job_id] = "in_progress" if ready else "validating"
        self.planned |= {job_id} if ready else set()
        return job_id

    @rule(target=stages)
    def claim_stage(self):
        waiting = [
            j
            for j, s in self.status.items()
            if s in ("validating", "finalizing", "cancelling") and j not in self.stage_holder
        ]
        job = jobs.claim(self.db, 600)
        assert (job and job.id) == next(iter(waiting), None)
        if job is None:
            return multiple()
        self.stage_holder[job.id] = job.fence
        return job

    @rule(job=stages)
    def publish_stage(self, job):
        current = self.stage_holder.get(job.id) == job.fence
        # A lease that has run out still stands until someone else takes it.
        current |= (
            job.id not in self.stage_holder
            and self.db.one("SELECT fence FROM jobs WHERE id = :id", id=job.id)[0] == job.fence
        )
        if job.plan_key:
            won = publish_results(self.db, job)
        else:
            won = publish(self.db, job, SHARDS, rows=ROWS)
        assert won == current
        self.seen[f"stage {'published' if won else 'fenced'}"] += 1
        if won:
            self.stage_holder.pop(job.id, None)
            moves = (
                {"finalizing": "completed", "cancelling": "cancelled"}
                if job.plan_key
                else {"validating": "in_progress"}
            )
            self.status[job.id] = moves.get(self.status[job.id], self.status[job.id])
            self.planned.add(job.id)

    @rule(target=leases)
    def claim_shard(self):
        running = [job for job, status in self.status.items() if status == "in_progress"]
        taken = [
            s for s, job in self.job_of.items() if job in running and (s in self.holder or self.recorded[s] == ROWS)
        ]
        claim = shards.claim(self.db, "fake", "pin", "worker", 600)
        assert (claim is not None) == (len(taken) < SHARDS * len(running))
        if claim is None:
            return multiple()
        assert claim.id not in taken and claim.job_id in running
        assert claim.fence > self.top_fence[claim.id]
        assert claim.recorded == self.recorded[claim.id]
        self.job_of[claim.id] = claim.job_id
        self.holder[claim.id] = self.top_fence[claim.id] = claim.fence
        return claim.lease

    @rule(lease=leases, sequence=st.integers(0, 2), rows=st.sampled_from([1, ROWS, ROWS]))
    def record(self, lease, sequence, rows):
        rows = max(1, min(rows, ROWS - self.recorded[lease.id]))
        held, repeat = self.holder.get(lease.id) == lease.fence, (lease, sequence) in self.segments
        assert shards.record(self.db, lease, sequence, "key", 1, Tally(completed=rows)) == (held or repeat)
        self.seen["repeated" if repeat else "recorded" if held else "fenced"] += 1
        if held and not repeat:
            self.segments.add((lease, sequence))
            self.recorded[lease.id] += rows
            if self.recorded[lease.id] == ROWS:
                del self.holder[lease.id]

    @rule(target=leases, ending=st.sampled_from(["whole", "repeat", "late"]))
    def run_shard(self, ending):
        """Single rules seldom come to these, and a seed's examples change with any constant in the source."""
        lease = self.claim_shard()
        if isinstance(lease, shards.Lease):
            self.record(lease, 0, ROWS)
            if ending != "whole":
                self.record(lease, int(ending == "late"), ROWS)
        return lease

    @rule(lease=leases, died=st.booleans())
    def renew_and_release(self, lease, died):
        held = self.holder.get(lease.id) == lease.fence
        assert shards.renew(self.db, [lease], 600) == ({lease} if held else set())
        assert shards.release(self.db, [lease], died=died) == held
        if held:
            del self.holder[lease.id]

    @rule()
    def leases_run_out(self):
        for table in ("shards", "jobs"):
            self.db.all(f"UPDATE {table} SET lease_until = {PAST} WHERE lease_until IS NOT NULL")
        assert shards.expire_leases(self.db, 0) == len(self.holder)
        self.holder, self.stage_holder = {}, {}

    @rule(job_id=job_ids, really=st.sampled_from([False, False, True]))
    def cancel(self, job_id, really):
        if really:
            won = jobs.cancel(self.db, job_id)
            assert won == (self.status[job_id] in ("validating", "in_progress"))
            if won:
                self.status[job_id] = "cancelling"
                self.holder = {shard: fence for shard, fence in self.holder.items() if self.job_of[shard] != job_id}

    @invariant()
    def postgres_agrees(self):
        finished = {job for job, status in self.status.items() if status == "in_progress" and self.all_recorded(job)}
        assert set(jobs.pass_on_finished(self.db)) == finished
        self.seen["finished"] += len(finished)
        self.status |= dict.fromkeys(finished, "finalizing")
        assert dict(self.db.all("SELECT id, status FROM jobs")) == self.status
        assert dict(self.db.all("SELECT job_id, count(*) FROM shards GROUP BY 1")) == dict.fromkeys(
            self.planned, SHARDS
        )
        assert dict(self.db.all("SELECT id, fence FROM shards WHERE status = 'leased'")) == self.holder
        for counts in ("SELECT id, completed FROM shards", "SELECT shard_id, sum(completed) FROM segments GROUP BY 1"):
            assert +Counter(dict(self.db.all(counts))) == +self.recorded
        assert sum(each.rows for each in usage.between(self.db, None, None, None)) == self.recorded.total()


def test_transitions_in_any_order(db):
    seen = Counter()
    run_state_machine_as_test(lambda: Transitions(db, seen), settings=settings(max_examples=60, stateful_step_count=50))
    assert set(+seen) == {"stage published", "stage fenced", "recorded", "repeated", "fenced", "finished"}


def test_early_rows_that_are_discarded_count_only_when_they_run_again(db):
    def run_a_shard():
        assert shards.record(db, shards.claim(db, "fake", "pin", "worker", 600).lease, 0, "key", 1, Tally(completed=10))
        return [each.rows for each in usage.between(db, None, None, None)]

    job = new_job(db)
    assert jobs.publish_early(db, job, "fake", [PlannedShard(0, 1, 10, 100)], "early", 0, 10)
    assert run_a_shard() == [10]
    jobs.discard_early(db, job)
    assert publish(db, job, 1)
    assert run_a_shard() == [10]


def claimed_jobs(db, count):
    return [shards.claim(db, "fake", "pin", "worker", 600).job_id for _ in range(count)]


def test_racing_claims_never_share_a_shard(db):
    for owner in "abc":
        planned_job(db, 100, owner)
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda _: shards.claim(db, "fake", "pin", "worker", 600), range(320)))
    assert sorted(Counter(claim.id for claim in claims if claim).values()) == [1] * 300


@pytest.mark.parametrize("order", [(jobs.cancel, jobs.pass_on_finished), (jobs.pass_on_finished, jobs.cancel)])
def test_of_a_cancel_and_a_completion_that_wait_for_one_row_only_the_first_wins(db, order):
    job_id = planned_job(db, shards=0)
    with ThreadPoolExecutor(2) as pool:
        with db.transaction() as holder:
            holder.all("SELECT FROM jobs FOR UPDATE")
            racers = []
            for verb in order:
                racers.append(pool.submit(verb, db, job_id))
                until(lambda: db.number("SELECT count(*) FROM pg_locks WHERE NOT granted") == len(racers))
        assert [bool(racer.result()) for racer in racers] == [True, False]


def test_owners_get_equal_work_however_it_is_cut(db):
    large = planned_job(db, 50, "ana", cost=1000)
    for _ in range(60):
        planned_job(db, 2, "bob", cost=100)
    assert claimed_jobs(db, 110).count(large) == 10


def test_an_owner_who_was_idle_gets_no_credit_for_it(db):
    planned_job(db, 100, "ana")
    claimed_jobs(db, 50)
    late = planned_job(db, 100, "bob")
    assert claimed_jobs(db, 20).count(late) == 10


def test_priority_orders_only_an_owners_own_jobs(db):
    first, second, urgent = planned_job(db, 9), planned_job(db, 9), planned_job(db, 2, priority=5)
    other = planned_job(db, 9, "bob", priority=-5)
    order = claimed_jobs(db, 12)
    assert order.count(other) == 6
    assert [job for job in order if job != other] == [urgent, urgent, first, second, first, second]


def test_work_that_no_worker_can_run_gives_nobody_credit(db):
    stranded = planned_job(db, 100, "cy")
    assert shards.claim(db, "fake", "a revision that is gone", "worker", 600).job_id == stranded
    running = planned_job(db, 200, "ana")
    claimed_jobs(db, 80)
    newcomer, cys_other = planned_job(db, 100, "bob"), planned_job(db, 100, "cy")
    shares = Counter(claimed_jobs(db, 30))
    assert shares.keys() == {running, newcomer, cys_other}
    assert min(shares.values()) >= 9


def test_a_claim_passes_over_jobs_owners_and_endpoints(db):
    first, second, bobs = planned_job(db, 9), planned_job(db, 9), planned_job(db, 9, "bob")

    def claimed(**unwanted):
        pass_over = shards.PassOver(**{name: frozenset([value]) for name, value in unwanted.items()})
        claims = [shards.claim(db, "fake", "pin", "worker", 600, pass_over) for _ in range(2)]
        return {claim and claim.job_id for claim in claims}

    assert claimed(jobs=first) == {second, bobs}
    assert claimed(owners="ana") == {bobs}
    assert claimed(endpoints="/v1/completions") == {None}


def test_planning_goes_to_the_owner_who_is_served_least(db):
    _, bobs = new_job(db, "ana"), new_job(db, "bob")
    assert jobs.claim(db, 600, serving=["ana"]).id == bobs.id
    assert jobs.claim(db, 600, serving=["ana"], most_each=1) is None


def test_only_a_small_job_cuts_in_and_never_past_a_priority_or_a_fair_share(db):
    def cutting_in():
        claims = iter(lambda: shards.claim(db, "fake", "pin", "worker", 600, busy), None)
        return Counter(claim.job_id for claim in claims)

    busy = shards.PassOver(jobs=frozenset([planned_job(db, 100)]), larger_than=50)
    planned_job(db, 2, priority=-1)
    small, costly = planned_job(db, 3), planned_job(db, 5, "bob", cost=60_000)
    assert cutting_in() == {small: 3, costly: 2}
