"""Rows that start before the plan is whole, with the shards kept in memory."""

import io
import json
import random
from itertools import pairwise, takewhile
from operator import eq

import pytest

from headrace.base.errors import BadLines
from headrace.base.settings import Settings
from headrace.jobs.batches.reading import plan_batch
from headrace.jobs.endpoints import BY_PATH, CHAT
from headrace.jobs.planning import early, partitions, prefix_tree, shards
from headrace.jobs.planning.early import InputChanged
from headrace.jobs.planning.planner import Planner
from headrace.jobs.records import PLAN
from tests.support.batches import jsonl, request
from tests.support.planning import alone


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(early, "PARTITION_BYTES", 0)
    monkeypatch.setattr(partitions, "_FIRST_BYTES", 50_000)
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 50_000)
    monkeypatch.setattr(shards, "_WINDOW_TASKS", 400)


class Hungry:
    """An outlet whose workers take every shard at once."""

    def __init__(self, workers=2):
        self.count = workers
        self.pieces = []
        self.rows_read = []

    def published(self):
        return [task for piece in self.pieces for task in piece]

    def workers(self, model):
        return self.count

    def unclaimed(self):
        return 0

    def publish(self, model, plan, planned, rows_read):
        self.pieces.append(tasks_in(plan, planned))
        self.rows_read.append(rows_read)
        return True


def tasks_in(plan, planned):
    return [task for shard in planned for task in PLAN.unpack(plan[shard.start :][: shard.length])]


def planned(prompts, outlet, tail="", skip_invalid=False):
    """The plan, and every task in the order that it would run."""
    content = jsonl(request(str(n), prompt, temperature=0) for n, prompt in enumerate(prompts, 1)) + tail
    planner = Planner(BY_PATH[CHAT], sink := io.BytesIO(), None, outlet=outlet)
    crew = alone(Settings(models={"fake": {}}))
    plan = plan_batch(io.BytesIO(content.encode()), BY_PATH[CHAT], planner, crew, skip_invalid)
    return plan, outlet.published() + tasks_in(sink.getvalue(), plan.shards)


def prompt_of(task):
    return json.loads(task.body)["messages"][0]["content"]


def check_whole(prompts, plan, tasks):
    assert sorted((row, prompt_of(task)) for task in tasks for row in task.rows) == list(enumerate(prompts, 1))
    assert (plan.rows, plan.folded) == (len(prompts), len(prompts) - len(tasks))


def computed(prompts):
    """The characters that a cache of only the latest prompt would compute."""
    return sum(len(pair[1]) - sum(takewhile(bool, map(eq, *pair))) for pair in pairwise(["", *prompts]))


def documents(count=500):
    rng = random.Random(0)
    return [rng.randbytes(300).hex() for _ in range(count)]


def question_by_question():
    return [f"{text} Question {n}?" for n in range(4) for text in documents()]


def shuffled():
    return random.Random(0).sample(question_by_question(), 2000)


@pytest.mark.parametrize("make", [question_by_question, shuffled, lambda: documents() * 4, lambda: documents(2000)])
def test_rows_start_during_the_reading_and_cost_at_most_a_tenth_more_than_the_least(make):
    prompts, outlet = make(), Hungry()
    plan, tasks = planned(prompts, outlet)
    check_whole(prompts, plan, tasks)
    assert outlet.rows_read[0] < len(prompts) / 10
    assert outlet.rows_read == sorted(outlet.rows_read)
    assert computed(map(prompt_of, tasks)) <= 1.1 * computed(sorted(prompts))


def test_all_but_the_last_window_is_published_as_it_is_cut():
    plan, _ = planned(documents(2000), Hungry())
    assert 0 < sum(shard.rows for shard in plan.shards) <= 400


def test_nothing_is_published_while_no_worker_could_run_it():
    prompts, outlet = shuffled(), Hungry(workers=0)
    check_whole(prompts, *planned(prompts, outlet))
    assert outlet.pieces == []


def test_a_row_that_repeats_a_custom_id_never_runs_when_bad_lines_are_skipped():
    outlet = Hungry()
    repeat = jsonl([request("1", "A repeat")])
    plan, tasks = planned(
        documents(1000), outlet, repeat + jsonl(request(f"x{n}", "Z" * 900) for n in range(200)), True
    )
    assert plan.rows == 1201
    assert outlet.pieces and all(task.body == b"" for task in tasks if 1001 in task.rows)


@pytest.fixture
def cut_short():
    """An outlet with the shards of an attempt that ended after reading its input."""
    outlet = Hungry()
    with pytest.raises(BadLines):
        planned(shuffled(), outlet, "{")
    assert outlet.pieces
    return outlet


def test_a_second_attempt_plans_only_the_other_rows(cut_short):
    check_whole(shuffled(), *planned(shuffled(), cut_short))


def test_a_second_attempt_notices_that_a_published_row_has_changed(cut_short):
    prompts = shuffled()
    prompts[cut_short.published()[0].rows[0] - 1] += " And more."
    with pytest.raises(InputChanged):
        planned(prompts, cut_short)


@pytest.mark.parametrize("count", [0, 30, 1000])
def test_merged_sketches_count_each_shared_block_once(count):
    texts = [f"{'Shared. ' * 40}{text}{ending}".encode() for text in documents(count) for ending in ("a", "b" * 100)]
    nodes = {text[:end] for text in texts for end in range(16, len(text) + 1, 16)}
    merged = prefix_tree.merged(prefix_tree.sketch(texts[::2]), prefix_tree.sketch(texts[1::2]))
    assert prefix_tree.nodes_in(merged) == pytest.approx(len(nodes), rel=0.07 if count > 30 else 0)
