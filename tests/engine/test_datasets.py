"""The manual's page on datasets, run as written, and what it rests on: the real tokenizers."""

import csv
import json

import pytest

from tests.api.routes.test_jobs import ended, results
from tests.support.batches import jsonl
from tests.support.data_tools import with_client
from tests.support.manual import code_blocks

TICKETS = {
    "t7": "My card was stolen!",
    "t3": "I want a refund for this order.",
    "t9": "The transfer to Sam never arrived.",
    "t1": "Good morning.",
    "t5": "Please refund me. " * 300,
}
NEW_TICKETS = {"n2": "The machine kept my card.", "n1": "Is anyone there?"}
FINDINGS = """
import json
jobs = {"first": first, "cascade": cascade, "second": second, "final": final}
frames = {"labelled": labelled, "checked": checked, "summarised": summarised}
found = {name: job.id for name, job in jobs.items()} | {name: frame.to_dict("index") for name, frame in frames.items()}
print(json.dumps(found))
"""


def test_the_page_on_datasets(cluster, tmp_path):
    for name, rows in (("tickets.csv", TICKETS), ("new-tickets.csv", NEW_TICKETS)):
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows([("id", "text"), *rows.items()])
    page = "\n".join(code_blocks("python", "datasets.md"))
    with cluster.serving("large"):
        found = json.loads(with_client(tmp_path, page + FINDINGS, cluster).splitlines()[-1])
    labelled, checked, summarised = found["labelled"], found["checked"], found["summarised"]
    doubtful = {name for name, row in labelled.items() if row["confidence"] < 0.8}
    assert (list(labelled), labelled["t5"]["truncated"], labelled["t5"]["text"]) == (list(TICKETS), True, TICKETS["t5"])
    assert set() < doubtful < set(TICKETS)
    assert {name: row["model"] for name, row in checked.items()} == {
        name: "large" if name in doubtful else "smol" for name in TICKETS
    }
    assert [checked[name]["topic"] for name in ("t7", "t3", "t9")] == ["Card", "Refund", "Transfer"]
    second, final = (cluster.client.job(found[name]).raw for name in ("second", "final"))
    assert second["speed"]["rows_reused"] == len(TICKETS)
    assert {kept["job_id"]: kept["rows"] for kept in final["kept_from"]}[found["cascade"]] == len(doubtful)
    assert list(summarised) == [*NEW_TICKETS, *TICKETS]
    assert all(summarised[name] | row == summarised[name] for name, row in checked.items())
    assert all(row["summary"] for row in summarised.values())


@pytest.mark.parametrize(
    ("asked", "context"),
    [
        ({"model": "smol", "system": "Be brief.", "params": {"max_tokens": 4}}, 1024),
        ({"model": "minilm", "task": "embed"}, 256),
    ],
    ids=["chat", "embed"],
)
def test_a_preview_counts_what_the_engine_does(cluster, asked, context):
    def spec(texts, **more):
        return {
            "input": cluster.upload(jsonl({"text": text} for text in texts)),
            "prompt": "{{ text }}",
            **asked,
            **more,
        }

    around = cluster.client.preview(**spec([" a"]))["estimate"]["input_tokens"] - 1
    room = context - around - ("params" in asked)
    given = spec(["Größe, 水车 and 🌊\n\n  indented", " a" * room, " a" * (room + 1)])
    seen = cluster.client.preview(**given)["estimate"]
    job = ended(cluster, cluster.client.create_job(**given))
    assert (seen["input_tokens"], seen["context_tokens"]) == (job.raw["usage"]["input_tokens"], context)
    assert seen["rows_too_long"] == job.request_counts.failed == 1


def test_a_text_far_past_the_context_is_embedded_in_pieces(cluster):
    text = "Unbelievably, the millwheel's counterbalancing never stopped. " * 60
    chunk = {"column": "text", "max_tokens": 254}
    job = cluster.client.create_job(
        input=cluster.upload(jsonl([{"text": text}])), model="minilm", task="embed", prompt="{{ text }}", chunk=chunk
    )
    rows = results(cluster, job)
    assert [(row["chunk"], row["error"]) for row in rows] == [(n, None) for n in range(1, 6)]
    assert "".join(row["text"] for row in rows) == text
