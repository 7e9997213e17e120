"""Each answer of a sample comes back beside its own row."""

import pyarrow as pa
import pytest

from headrace.client.sampling import drawn_rows

# The service gets `empty` as text, so its type shows that a result was joined to the frame.
FRAME = pa.table({"text": [f"t{n} end" for n in range(30)], "n": range(30), "empty": [{}] * 30})
ASK = {"model": "fake", "prompt": "SAY {{ n }}"}
SPLIT = {"model": "fake", "prompt": "SAY {{ n }} {{ text }}", "chunk": {"column": "text", "max_tokens": 1}}

pytestmark = pytest.mark.filterwarnings("error::headrace.client.JobWarning")


def rows_in(result):
    assert result["empty"].type == FRAME["empty"].type
    assert [int(said.split()[0]) for said in result["output"].to_pylist()] == result["n"].to_pylist()
    return result["n"].to_pylist()


def test_a_sample_of_a_sample_joins_the_input_or_either_result(client):
    first = client.run(FRAME, **ASK, limit=25, sample=9, seed=5)
    rows = drawn_rows(25, 9, 5)
    assert rows_in(first) == rows
    second = client.run(client.last_job, like=FRAME, **ASK, sample=4)
    assert rows_in(second) == [rows[row] for row in drawn_rows(9, 4, 0)]
    assert second["output_1"] == second["output"]
    for like in (first, second):
        assert client.results(client.last_job, like=like) == second


def test_the_pieces_of_a_sample_and_a_sample_of_the_pieces_find_their_rows(client):
    pieces = client.run(FRAME, **SPLIT, sample=3)
    split = client.last_job
    rows = [row for row in drawn_rows(30, 3, 0) for _ in range(2)]
    assert rows_in(pieces) == rows
    assert rows_in(client.run(split, like=pieces, **ASK, sample=3)) == [rows[row] for row in drawn_rows(6, 3, 0)]
    assert rows_in(client.results(client.last_job, like=FRAME)) == [rows[row] for row in drawn_rows(6, 3, 0)]


def test_a_sample_larger_than_the_frame_is_the_frame(client):
    assert rows_in(client.run(FRAME, **ASK, sample=31)) == list(range(30))


def test_the_rows_that_have_gold_find_their_rows(client):
    frame = FRAME.append_column("right", pa.array([n if n % 7 == 3 else None for n in range(30)]))
    scored = client.run(frame, **ASK, gold="right", gold_only=True)
    assert (rows_in(scored), scored["input_row"].to_pylist()) == ([3, 10, 17, 24], [4, 11, 18, 25])
    first = client.last_job
    assert (first.score["accuracy"], client.results(first, like=scored)) == (1, scored)
    assert rows_in(client.run(first, like=frame, **ASK, sample=2)) == [3 + 7 * row for row in drawn_rows(4, 2, 0)]
    assert rows_in(client.run(frame, **SPLIT, gold="right", gold_only=True, limit=11)) == [3, 3, 10, 10]
