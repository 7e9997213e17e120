import json

import pyarrow as pa
import pytest

from headrace.client import ApiError
from tests.api.routes.test_jobs import PROMPT, create, ended, parquet, results, tickets
from tests.support.fake_engine import answer_to
from tests.support.words import words

CHUNK = {"column": "ticket text", "max_tokens": 4, "overlap": 1}
PIECES = [words(0, 4) + " ", words(3, 7) + " ", words(6, 9)]


def test_truncating_by_tokens_keeps_the_rest_of_the_prompt_whole(cluster):
    cut = {"column": "Ticket text", "max_tokens": 3}
    job = create(cluster, tickets(words(0, 9), words(0, 3)), prompt=f"Before {PROMPT}| after", truncate=cut)
    assert [(row["Ticket text"], row["output"], row["truncated"]) for row in results(cluster, job)] == [
        (words(0, 9), answer_to("Before w0 w1 w2 | after"), True),
        (words(0, 3), answer_to("Before w0 w1 w2| after"), False),
    ]


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())])
def test_each_piece_is_a_row_with_its_number_and_the_other_columns(cluster, kind):
    texts = pa.array([words(0, 9), None, "REFUSE", "past the limit"]).cast(kind)
    ids = pa.array(["a", "b", "c", "d"]).dictionary_encode()
    spec = {"model": "fake", "prompt": PROMPT, "chunk": CHUNK, "limit": 3}
    spec["input"] = cluster.upload(parquet(pa.table({"Chunk": ids, "Ticket text": texts})))
    job = cluster.client.create_job(**spec)
    table = results(cluster, job, "parquet")
    assert table.select(["Chunk", "Ticket text", "chunk_1", "output"]).to_pydict() == {
        "Chunk": ["a", "a", "a", "b", "c"],
        "Ticket text": [*PIECES, None, "REFUSE"],
        "chunk_1": [1, 2, 3, 1, 1],
        "output": [*map(answer_to, PIECES), None, None],
    }
    seen = cluster.client.preview(**spec)
    assert (seen["estimate"]["rows"], seen["output_columns"]) == (5, ended(cluster, job).raw["output_columns"])
    assert results(cluster, cluster.client.retry(job.id), "parquet") == table


def test_row_groups_whose_categories_differ_are_cut_together(cluster):
    def part(letter):
        kinds = pa.array([f"{letter}{n}" for n in range(100)]).cast(pa.dictionary(pa.int8(), pa.string()))
        return pa.table({"kind": kinds, "Ticket text": ["a"] * 100})

    job = create(cluster, parquet(pa.concat_tables([part("a"), part("b")]), row_group_size=100), chunk=CHUNK)
    assert [row["kind"] for row in results(cluster, job)] == [f"{letter}{n}" for letter in "ab" for n in range(100)]


@pytest.mark.parametrize(("size", "overlap", "rows"), [(4, 1, 6667), (5000, 4999, 15_001)])
def test_a_preview_scales_up_from_a_long_texts_first_pieces(cluster, size, overlap, rows):
    chunk = CHUNK | {"max_tokens": size, "overlap": overlap}
    given = cluster.upload(tickets(" ".join([words(0, 10)] * 2000)))
    estimate = cluster.client.preview(input=given, model="fake", prompt=PROMPT, chunk=chunk)["estimate"]
    assert (estimate["rows"], estimate["rows_exact"]) == (pytest.approx(rows, rel=0.01), False)


def test_json_rows_keep_their_other_values_exactly(cluster):
    content = f'{{"n": 1.10, "Ticket text": "{words(0, 9)}"}}\n{{"n": NaN, "Ticket text": "\\ud83d"}}\n{{"n": 3}}\n'
    job = ended(cluster, create(cluster, content, chunk=CHUNK))
    lines = cluster.http.get(f"/v1/jobs/{job.id}/results").text.splitlines()
    assert lines[1].startswith(f'{{"n":1.10,"Ticket text":"{PIECES[1]}","chunk":2,"output":')
    assert [(row["n"], row["chunk"], row["error"][:13]) for row in map(json.loads, lines[3:])] == [
        (None, 1, "lone_surrogat"),
        (3, 1, "missing_field"),
    ]


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"chunk": CHUNK | {"overlap": 4}}, r"overlap \(4\) must be less than chunk.max_tokens \(4\)"),
        ({"chunk": CHUNK | {"column": "id"}}, "chunk names a column that the prompt does not use"),
        ({"chunk": CHUNK | {"column": "id"}, "prompt": "{{ id }}"}, "the column 'id' holds int64"),
        ({"chunk": CHUNK | {"column": "o.a"}, "prompt": "{{ o.a }}"}, "must be a whole column"),
        ({"chunk": CHUNK, "truncate": {"column": "Ticket text", "max_chars": 9}}, "name the same column"),
        ({"chunk": CHUNK, "model": "idle"}, "models.idle.tokenizer"),
    ],
)
def test_a_cut_that_cannot_be_made_is_refused_at_once(cluster, asked, words):
    with pytest.raises(ApiError, match=words):
        create(cluster, parquet(pa.table({"id": [1], "Ticket text": ["a"], "o": [{"a": "b"}]})), **asked)
