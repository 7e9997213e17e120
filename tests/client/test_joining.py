import pyarrow as pa
import pytest

from headrace.client.frames import frame_of
from headrace.client.joining import Mismatch, Results
from tests.client.made_up import CHUNKING, PIECES, TEXTS, adding

GIVEN = pa.table({"text": TEXTS, "n": pa.array([1, 2, 3], pa.int8())})


def joined(table, chain, like):
    return Results(table, chain, fetch=None).beside(frame_of(like), is_known_input=False)


def test_a_chain_keeps_the_pieces_and_columns_of_the_job_that_it_read():
    first = joined(PIECES, [CHUNKING], GIVEN)
    assert first.to_pydict() == PIECES.to_pydict() and first["n"].type == pa.int8()
    chained = PIECES.append_column("output_1", pa.array(list("uvwxyz")))
    for like in (GIVEN, first):
        second = joined(chained, [adding({"output": "output_1"}), CHUNKING], like)
        assert second.to_pydict() == chained.to_pydict() and second["n"].type == pa.int8()


def test_rows_with_views_of_text_repeat_too():
    views = pa.array(list("xyz"), pa.string_view())
    like = GIVEN.append_column("view", views).append_column("label", pa.DictionaryArray.from_arrays([2, 1, 0], views))
    result = joined(PIECES, [CHUNKING], like)
    assert result["view"].to_pylist() == list("xxyzzz") and result["label"].to_pylist() == list("zzyxxx")
    assert result.schema.types[2:4] == like.schema.types[2:]


def test_pieces_of_pieces_find_their_row():
    twice = PIECES.take([0, 0, 1, 2]).append_column("chunk_1", pa.array([1, 2, 1, 1]))
    chain = [adding({"chunk": "chunk_1"}, chunk={"column": "text"}), CHUNKING]
    like = GIVEN.append_column("later", pa.array(list("xyz")))
    assert joined(twice, chain, like)["later"].to_pylist() == list("xxxy")


@pytest.mark.parametrize(
    ("like", "words"),
    [
        (GIVEN.slice(1), "it has 2 rows, and the job read 3"),
        (GIVEN.select(["n"]), "it has no column 'text'"),
        (GIVEN.set_column(0, "text", pa.array(TEXTS[::-1])), "its column 'text' has other values"),
        (GIVEN.set_column(1, "n", pa.array([1, 3, 2])), "its column 'n' has other values"),
    ],
)
def test_another_frame_is_not_joined(like, words):
    with pytest.raises(Mismatch, match=words):
        joined(PIECES, [CHUNKING], like)
