"""Two jobs on the same rows."""

import csv
import json

import pyarrow as pa
import pytest

from headrace.client import ApiError, Client
from headrace.client.sampling import drawn_rows
from headrace.formats.tables.cells import Binary
from headrace.jobs.options import JobOptions
from headrace.jobs.quality.shown_cells import shown_cells
from tests.api.routes.test_jobs import SCHEMA, create, ended, parquet
from tests.support.batches import Submitted, jsonl

# Each column has what one prompt answers. B fixes nine rows, breaks one, and leaves two wrong.
ROWS = [
    {"n": n, "a": a, "b": b, "label": gold}
    for n, (a, b, gold) in enumerate(
        [("no", "yes", "yes")] * 9
        + [("yes", "no", "yes")]
        + [("no", "no", "yes")] * 2
        + [("no", "no", "no")] * 6
        + [("yes", "no", None), ("yes", "yes", None)],
        1,
    )
]


def run(cluster, column, table=None, **asked):
    asked = {"prompt": f"{{{{ n }}}} SAY {{{{ {column} }}}}", "choices": ["yes", "no"], "gold": "label"} | asked
    return ended(cluster, create(cluster, table or jsonl(ROWS), **asked))


def test_fixed_and_broken_rows_with_an_exact_p_value_and_a_list(cluster, tmp_path):
    a, b = run(cluster, "a"), run(cluster, "b", parquet(pa.Table.from_pylist(ROWS)))
    found = cluster.client.compare(a, b)
    assert [found[name] for name in ("rows", "agreement", "scored", "fixed", "broken")] == [20, 9 / 20, 18, 9, 1]
    assert (found["accuracy_a"], found["accuracy_b"]) == (a.score["accuracy"], b.score["accuracy"])
    assert found["p_value"] == pytest.approx(2 * 11 / 2**10)
    assert found["message"].endswith(
        "B fixed 9 and broke 1. B is better, by more than chance would explain (p = 0.021)."
    )
    assert [found["interval_a"], found["interval_b"]] == [a.score["interval"], b.score["interval"]]
    swapped = cluster.client.compare(b, a)
    assert "A is better" in swapped["message"] and (found["better"], swapped["better"]) == ("b", "a")
    same = cluster.client.compare(a, a)
    assert (same["agreement"], same["p_value"], list(cluster.client.differences(a, a))) == (1, 1, [])
    listed = list(cluster.client.differences(a, b))
    assert [row["input_row"] for row in listed] == [row["n"] for row in listed] == [*range(1, 11), 19]
    assert all((row["output_a"], row["output_b"]) == (row["a"], row["b"]) for row in listed)
    assert [(row["correct_a"], row["correct_b"]) for row in listed[-3:]] == [(False, True), (True, False), (None, None)]
    cluster.client.download_differences(a, b, saved := tmp_path / "differences.csv", "csv")
    assert len(list(csv.DictReader(saved.open()))) == 11
    broken = cluster.http.get(f"/v1/jobs/{a.id}/compare/{b.id}/rows", params={"change": "broken"})
    assert [json.loads(line)["n"] for line in broken.iter_lines()] == [10]


def changes(cluster, a, b, **query):
    return cluster.http.get(f"/v1/jobs/{a.id}/compare/{b.id}/changes", params=query).raise_for_status().json()


def test_changed_rows_are_paged_side_by_side(cluster):
    a, b = run(cluster, "a", gold=None), run(cluster, "b", prompt="SURE 0.8 SAY {{ b }}", confidence=True)
    assert [(row["row"], row["change"], row["gold"]) for row in changes(cluster, a, b)["data"][-3:]] == [
        (9, "fixed", "yes"),
        (10, "broken", "yes"),
        (19, None, None),
    ]
    first = changes(cluster, a, b, change="fixed", limit=5)
    rest = changes(cluster, a, b, change="fixed", limit=4, after=first["last_id"])
    assert [row["row"] for row in first["data"] + rest["data"]] == list(range(1, 10))
    assert (first["has_more"], rest["has_more"]) == (True, False)
    (broken,) = changes(cluster, a, b, change="broken")["data"]
    assert broken["cells"] == {"n": "10", "a": "yes", "b": "no"}
    assert broken["a"] == {"output": "yes", "error": None, "confidence": None, "correct": True}
    assert broken["b"] == {"output": "no", "error": None, "confidence": 0.8, "correct": False}


def test_shown_cells_are_short_text():
    url = "data:image/png;base64,AAAA"
    chat = [{"role": "user", "content": [{"image_url": {"url": url}}]}]
    row = {"Text": url, "long": "x" * 5000, "photo": url, "file": {"bytes": Binary(b"ab")}, "chat": chat, "no": None}
    options = JobOptions(input="", model="", images=["photo"])
    assert shown_cells(row, options, ["text", "long", "photo", "file", "file.bytes", "chat", "no", "absent"]) == {
        "Text": url,
        "long": "x" * 4000 + "…",
        "photo": "(3 bytes)",
        "file": '{"bytes":"(2 bytes)"}',
        "file.bytes": "(2 bytes)",
        "chat": '[{"role":"user","content":[{"image_url":{"url":"(3 bytes)"}}]}]',
        "no": "",
    }


def test_without_gold_there_is_agreement_alone_and_one_jobs_gold_serves_both(cluster):
    a, b = run(cluster, "a", gold=None), run(cluster, "b", gold=None)
    found = cluster.client.compare(a, b)
    assert [found[name] for name in ("agreement", "fixed", "broken", "p_value")] == [9 / 20, None, None, None]
    assert [found[name] for name in ("better", "interval_a", "interval_b")] == [None] * 3
    assert "correct_a" not in next(cluster.client.differences(a, b))
    respelled = run(cluster, "b", prompt="SAY {{ b | upper }}", choices=["YES", "NO"])
    assert [cluster.client.compare(a, respelled)[name] for name in ("agreement", "fixed", "broken")] == [9 / 20, 9, 1]


def test_samples_limits_and_gold_rows_are_paired_by_their_place_in_the_input(cluster):
    drawn = {row + 1 for row in drawn_rows(20, 8, 3)}
    sample = run(cluster, "a", sample=8, seed=3)
    others = [({}, range(1, 21)), ({"limit": 12}, range(1, 13)), ({"gold_only": True}, range(1, 19))]
    others.append(({"sample": 15, "seed": 4}, [row + 1 for row in drawn_rows(20, 15, 4)]))
    for asked, rows in others:
        job, shared = run(cluster, "b", **asked), sorted(drawn & set(rows))
        differing = [n for n in shared if ROWS[n - 1]["a"] != ROWS[n - 1]["b"]]
        for pair in ((sample, job), (job, sample)):
            assert cluster.client.compare(*pair)["rows"] == len(shared)
            assert [row["input_row"] for row in cluster.client.differences(*pair)] == differing


def test_pieces_are_paired_with_the_same_pieces(cluster):
    table = jsonl({"text": f"t{n} end"} for n in range(5))
    asked = {"prompt": "{{ text }}", "chunk": {"column": "text", "max_tokens": 1}}
    whole, sample = (ended(cluster, create(cluster, table, **asked, sample=size)) for size in (None, 2))
    assert [cluster.client.compare(whole, sample)[name] for name in ("rows", "agreement")] == [4, 1]


def test_a_schemas_scored_property_is_compared_with_a_label(cluster):
    rows = [{"said": json.dumps({"topic": "card", "id": n}), "n": n, "a": "refund", "label": "card"} for n in range(3)]
    labels = run(cluster, "a", jsonl(rows), choices=["card", "refund"])
    fields = run(cluster, "said", jsonl(rows), choices=None, schema=SCHEMA, gold={"topic": "label"})
    found = cluster.client.compare(labels, fields)
    assert (found["agreement"], found["fixed"], found["better"]) == (0, 3, None)
    assert found["message"].endswith("B is ahead, but that could be chance (p = 0.25). More gold rows would tell.")


def changed(number, **cells):
    return jsonl(row | cells if row["n"] == number else row for row in ROWS)


@pytest.mark.parametrize(
    ("table", "asked", "cause"),
    [
        (jsonl(ROWS[:-1]), {}, "has 19 rows, and that of job_.* has 20"),
        (jsonl(ROWS * 2), {"limit": 30}, "has 20 rows, and that of job_.* has at least 30"),
        (jsonl(ROWS[::-1]), {}, "In row 1, 'n' is '1' in one and '20' in the other"),
        (changed(20, b="no"), {}, "In row 20, 'b' is 'yes' in one and 'no' in the other"),
        (changed(3, label="no"), {}, "In row 3, the gold is 'yes' in one and 'no' in the other"),
        (jsonl([{"x": "SAY no"}] * 20), {"prompt": "{{ x }}", "gold": None}, "reads the column 'n'"),
    ],
)
def test_different_inputs_are_refused_with_the_cause(cluster, table, asked, cause):
    a, b = run(cluster, "a"), run(cluster, "b", table, **asked)
    for call in (cluster.client.compare, lambda *pair: list(cluster.client.differences(*pair))):
        with pytest.raises(ApiError, match=cause) as refused:
            call(a, b)
        assert (refused.value.status, refused.value.code) == (400, "different_inputs")


def test_a_table_that_has_gained_gold_is_the_same_input(cluster):
    found = cluster.client.compare(run(cluster, "a"), run(cluster, "b", changed(19, label="no")))
    assert (found["rows"], found["scored"]) == (20, 18)


def test_the_same_answers_are_never_fixed_or_broken_by_their_gold(cluster):
    asked = {"choices": None, "schema": SCHEMA, "gold": {"topic": "label", "id": "number"}}
    row = {"n": 1, "said": json.dumps({"topic": "card", "id": 1}), "label": "card", "number": None}
    a, b = (run(cluster, "said", jsonl([row | more]), **asked) for more in ({}, {"number": 2}))
    assert (a.score["accuracy"], b.score["accuracy"]) == (1, 0)
    assert [cluster.client.compare(a, b)[name] for name in ("scored", "fixed", "broken")] == [1, 0, 0]
    golds = [{"topic": "label"}, {"id": "number"}]
    by_topic, by_id = (run(cluster, "said", jsonl([row]), **asked | {"gold": gold}) for gold in golds)
    with pytest.raises(ApiError, match="no property in common"):
        cluster.client.compare(by_topic, by_id)


def test_a_job_that_may_have_seen_the_gold_is_not_graded_by_it(cluster):
    examples = {"input": cluster.upload(jsonl(ROWS)), "answer": "label"}
    for other in (run(cluster, "label", gold=None), run(cluster, "b", gold=None, examples=examples)):
        found = cluster.client.compare(run(cluster, "a"), other)
        assert (found["rows"], found["fixed"]) == (20, None)


def test_jobs_that_cannot_be_compared_say_why(cluster):
    a = run(cluster, "a")
    others = {
        "is a batch": cluster.client.wait(Submitted.of(cluster, ["a"]).id),
        "once it has ended": create(cluster, jsonl(ROWS), prompt="WAIT {{ a }}"),
        "several answers a row": run(cluster, "a", gold=None, params={"n": 2}),
        "are numbers": run(cluster, "a", gold=None, choices=None, task="embed"),
    }
    for words, other in others.items():
        with pytest.raises(ApiError, match=words):
            cluster.client.compare(a, other)


def test_owners_stay_apart(cluster):
    ours = run(cluster, "a")
    with Client(cluster.url, cluster.key_for("ana")) as ana:
        file_id = cluster.upload(jsonl(ROWS), client=ana)
        hers = ana.wait(ana.create_job(input=file_id, model="fake", prompt="SAY {{ b }}"))
        for client, status in ((ana, 404), (cluster.client, 403)):
            for pair in ((ours, hers), (hers, ours)):
                path = f"/v1/jobs/{pair[0].id}/compare/{pair[1].id}/changes"
                key = {"authorization": f"Bearer {cluster.key_for('ana')}"} if client is ana else {}
                assert cluster.http.get(path, headers=key).status_code == status
                for call in (client.compare, lambda *jobs, client=client: list(client.differences(*jobs))):
                    with pytest.raises(ApiError) as refused:
                        call(*pair)
                    assert refused.value.status == status
