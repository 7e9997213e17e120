import io
import json
import random
from itertools import groupby, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.jobs.endpoints import BY_PATH, CHAT, EMBEDDINGS
from headrace.jobs.planning import ordering
from headrace.jobs.planning.planner import Planner
from headrace.jobs.records import PLAN


def chat(prompt, **settings):
    return {"messages": [{"role": "user", "content": prompt}], **settings}


def shards_of(bodies, endpoint=CHAT, workers=0):
    planner = Planner(BY_PATH[endpoint], sink := io.BytesIO(), None, lambda model: workers)
    for number, body in enumerate(bodies):
        planner.add(number, b"", body)
    plan = planner.finish("model")
    assert plan.rows == len(bodies)
    return [list(PLAN.unpack(sink.getvalue()[s.start :][: s.length])) for s in plan.shards]


def order_of(bodies):
    return [task.rows[0] for shard in shards_of(bodies) for task in shard]


@given(
    st.lists(st.tuples(st.text("ab", max_size=4), st.integers(1, 3), st.sampled_from([0, 1])), min_size=1, max_size=80)
)
def test_every_row_is_planned_once_and_each_prefix_is_visited_once(rows):
    bodies = [chat("".join(c * 200 for c in path), max_tokens=cap, temperature=heat) for path, cap, heat in rows]
    tasks = [task for shard in shards_of(bodies) for task in shard]
    assert sorted(row for task in tasks for row in task.rows) == list(range(len(rows)))
    assert all(json.loads(task.body) == bodies[row] for task in tasks for row in task.rows)
    for depth in range(1, 5):
        paths = (rows[task.rows[0]][0] for task in tasks)
        visits = [prefix for prefix, _ in groupby(path[:depth] for path in paths) if len(prefix) == depth]
        assert len(visits) == len(set(visits))


def test_no_shard_splits_a_group():
    rows = [(article, question) for article in range(40) for question in range(7)]
    random.Random(0).shuffle(rows)
    shards = shards_of([chat(f"{'Shared rules. ' * 30}{f'Article {a}. ' * 100} Question {q}?") for a, q in rows])
    articles = [article for shard in shards for article in {rows[task.rows[0]][0] for task in shard}]
    assert len(shards) >= 8
    assert sorted(articles) == list(range(40))


def test_long_rows_start_first_and_slow_settings_stay_together():
    rng = random.Random(0)
    kinds = [{}, {"logprobs": True}, {"presence_penalty": 1}]
    rows = [(rng.randrange(3), rng.randrange(1, 500)) for _ in range(300)]
    order = [
        rows[n] for n in order_of([chat(f"Row {n}", max_tokens=cap, **kinds[k]) for n, (k, cap) in enumerate(rows)])
    ]
    assert len(list(groupby(kind for kind, _ in order))) == 3
    assert all(one[1] >= other[1] for one, other in pairwise(order) if one[0] == other[0])


def test_shards_are_capped_in_bytes():
    shards = shards_of([chat(f"{n} " + "x" * 500_000) for n in range(40)])
    assert max(len(shard) for shard in shards) <= 5


@pytest.mark.parametrize(
    ("endpoint", "bodies", "tasks"),
    [
        (EMBEDDINGS, [{"input": "a"}] * 3, 1),
        (CHAT, [chat("a", temperature=0), chat("a", temperature=0, max_tokens=1)] * 3, 2),
        (CHAT, [chat("a")] * 3, 3),
        (CHAT, [chat("a", temperature=1, seed=1)] * 3, 3),
    ],
)
def test_folding(endpoint, bodies, tasks):
    assert sum(map(len, shards_of(bodies, endpoint))) == tasks


@given(st.integers(0, 300), st.sampled_from([b"", b"a", b"a" * 100]), st.integers(0, 8))
def test_shared_blocks_counts_whole_blocks_whatever_the_guess(length, tail, guess):
    texts = [b"x" * length + tail, b"x" * length + b"b"]
    assert ordering.shared_blocks(*texts, guess) == length // ordering.BLOCK_BYTES
    assert ordering.shared_blocks(*reversed(texts), guess) == length // ordering.BLOCK_BYTES


def test_rows_that_share_only_their_first_words_are_neighbours():
    prompts = [f"{opening} {n}" for n in range(20) for opening in ("How do I", "Why is", "Where")]
    order = order_of([chat(prompt) for prompt in prompts])
    assert len(list(groupby(row % 3 for row in order))) == 3


def test_a_request_is_kept_to_the_byte_wherever_its_prompt_is():
    tools = [{"type": "function", "function": {"name": "f"}}]
    decoy = chat("a" * 50 + "b")["messages"]
    bodies = [{"n": 2, **chat("a")}, chat("a", tools=tools), {"metadata": decoy, **chat("a" * 50)}, {"messages": []}]
    planned = {task.rows[0]: task.body for shard in shards_of(bodies) for task in shard}
    assert planned == {n: json.dumps(body, separators=(",", ":")).encode() for n, body in enumerate(bodies)}


def test_shards_shrink_further_for_a_larger_fleet_or_an_unknown_one():
    bodies = [chat(f"Row {n}") for n in range(3000)]
    one, many, unknown = (len(shards_of(bodies, workers=workers)) for workers in (1, 16, 0))
    assert 8 <= one < many / 2
    assert many == unknown
