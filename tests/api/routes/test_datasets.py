"""`hf://` inputs, through the real huggingface_hub."""

import json
import random
import uuid

import pyarrow as pa
import pytest

from headrace.client import ApiError, Client
from tests.api.routes.test_jobs import ended, parquet, planned_late, results
from tests.support.fake_engine import answer_to

FEATURES = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["bad", "good"]}}}}
SPLITS = [{"split": "train", "path": "plain/train-*"}, {"split": "held_out", "path": ["plain/rest-*"]}]


def part(*texts):
    return parquet(pa.table({"text": texts, "label": [1] * len(texts)}, metadata={"huggingface": json.dumps(FEATURES)}))


FILES = {
    "README.md": b"# Reviews",
    ".gitattributes": b"*",
    "plain/train-0.parquet": part("one", "two"),
    "plain/train-1.parquet": part("three"),
    "plain/rest-0.parquet": part("four"),
    "plain/unlisted.parquet": part("five"),
    "loud/a b.csv": b"text,label\nSIX,1\n",
}


def published(cluster, files=FILES, configs=None):
    name = f"open/{uuid.uuid4().hex}"
    return name, cluster.hub.commit(name, files, configs)


def spec(address, **read):
    return {"input": f"hf://datasets/{address}", "model": "fake", "prompt": "{{ text }}", "read": read}


def texts(cluster, address, **read):
    return [row["messages"][0]["content"] for row in cluster.client.preview(**spec(address, **read))["prompts"]]


def test_a_dataset_runs_as_its_card_lays_it_out(cluster):
    name, sha = published(cluster, configs=[{"config_name": "plain_text", "data_files": SPLITS}])
    job = cluster.client.create_job(**spec(name) | {"prompt": "{{ text }} is {{ label }}"})
    table = results(cluster, job, "parquet")
    assert table["output"].to_pylist() == [answer_to(f"{text} is good") for text in ("one", "two", "three", "four")]
    assert (table["split"].to_pylist(), table["label"].to_pylist()) == (["train"] * 3 + ["held_out"], [1] * 4)
    assert json.loads(table.schema.metadata[b"huggingface"]) == FEATURES
    detected = ended(cluster, job).raw["detected"]
    assert (detected["commit"], detected["config"]) == (sha, "plain_text")
    assert detected["skipped_files"] == ["plain/unlisted.parquet"]
    assert texts(cluster, name, split="held_out") == ["four"]


def test_several_configs_are_refused_until_one_is_chosen(cluster):
    configs = [{"config_name": "plain", "data_files": SPLITS}, {"config_name": "loud", "data_dir": "loud"}]
    name, _ = published(cluster, configs=configs)
    with pytest.raises(ApiError, match="Set `config` to one of: plain, loud"):
        texts(cluster, name)
    assert texts(cluster, name, config="loud") == ["SIX"]
    name, _ = published(cluster, configs=[configs[0], {**configs[1], "default": True}])
    assert texts(cluster, name) == ["SIX"]


@pytest.mark.parametrize(
    ("path", "wanted"),
    [
        ("loud", ["SIX"]),
        ("loud/a b.csv", ["SIX"]),
        ("plain/unlisted.parquet", ["five"]),
        ("plain/train-*.parquet", ["one", "two", "three"]),
        ("**/rest-*", ["four"]),
    ],
)
def test_a_path_is_a_folder_a_file_or_a_pattern(cluster, path, wanted):
    name, _ = published(cluster)
    assert texts(cluster, f"{name}/{path}") == wanted


def test_with_no_card_only_the_files_in_splits_are_read(cluster):
    files = {"data/train-00000-of-00001.parquet": part("a"), "sample.parquet": part("b"), "eval_results.csv": b"x\n1\n"}
    assert texts(cluster, published(cluster, files)[0]) == ["a"]


@pytest.mark.parametrize("has_script", [False, True])
def test_a_dataset_with_no_table_is_read_from_the_hubs_conversion(cluster, has_script):
    name = f"open/{uuid.uuid4().hex}"
    script = {f"{name[5:]}.py": b"pass", "labels.json": b"{}"} if has_script else {}
    cluster.hub.commit(name, {"lines.txt": b"first\nsecond\n", **script})
    cluster.hub.commit(name, {"default/train/0000.parquet": part("first", "second")}, branch="refs/convert/parquet")
    assert texts(cluster, name) == ["first", "second"]
    converted = {"default/partial-train/0000.parquet": part("first"), "other/train/0000.parquet": part("x")}
    sha = cluster.hub.commit(name, converted, branch="refs/convert/parquet")
    with pytest.raises(ApiError, match=f"converted only its start.* give hf://datasets/{name}@refs/convert/parquet"):
        cluster.client.preview(**spec(name))
    seen = cluster.client.preview(**spec(f"{name}@refs/convert/parquet"))
    assert (seen["detected"]["commit"], seen["estimate"]["rows"]) == (sha, 1)
    assert "only the start" in seen["warnings"][0]
    assert texts(cluster, f"{name}@refs/convert/parquet/other") == texts(cluster, f"{name}@~parquet/other") == ["x"]


def test_a_job_reads_the_commit_that_it_was_submitted_with(cluster):
    name, sha = published(cluster, {"a.csv": b"text\nbefore\n"})
    job = ended(cluster, cluster.client.create_job(**spec(name)))
    cluster.hub.commit(name, {"a.csv": b"text\nafter!\n"})
    late = planned_late(cluster, job)
    assert results(cluster, cluster.client.job(late))[0]["text"] == "before"
    assert (texts(cluster, name), texts(cluster, f"{name}@{sha}")) == (["after!"], ["before"])


def test_a_trial_reads_only_the_start_of_a_large_file(cluster):
    content = b"text\n" + b"".join(random.Random(n).randbytes(100).hex().encode() + b"\n" for n in range(1000)) * 150
    name, _ = published(cluster, {"big.csv": content})
    assert len(results(cluster, cluster.client.create_job(**spec(name), limit=3))) == 3
    sizes = [size for path, size in cluster.hub.served if path == "big.csv"]
    assert max(sizes) <= 4 * 2**20 and sum(sizes) < len(content)


def test_a_broken_read_is_tried_again_and_a_refused_one_is_named(cluster):
    name, _ = published(cluster, {"a.csv": b"text\n" + b"row\n" * 100_000})
    cluster.hub.faults[:] = ["cut", 503]
    assert (texts(cluster, name)[0], cluster.hub.faults) == ("row", [])
    for status, words in {200: "does not serve a.csv by ranges", 403: "a.csv: 403. .* needs HF_TOKEN"}.items():
        cluster.hub.faults[:] = [status]
        with pytest.raises(ApiError, match=words):
            texts(cluster, name)


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("open/none", "RepoNotFound. Check its spelling. A private or gated dataset needs HF_TOKEN"),
        ("{}@v9", "RevisionNotFound"),
        ("{}/none", "There is no table at or under"),
    ],
)
def test_what_the_hub_lacks_is_refused_at_once(cluster, address, words):
    with pytest.raises(ApiError, match=words) as refusal:
        texts(cluster, address.format(published(cluster)[0]))
    assert refusal.value.status == 400


def test_the_hub_is_asked_only_under_allowed_prefixes(cluster):
    cluster.hub.commit("ana/notes", {"public/a.csv": b"text\nhers\n", "private/a.csv": b"text\nsecret\n"})
    ana, ben = (Client(cluster.url, cluster.key_for(owner)) for owner in ("ana", "ben"))
    assert ana.preview(**spec("ana/notes@main/public"))["estimate"]["rows"] == 1
    asked = cluster.hub.requests
    refused = [
        (ben, "ana/notes/public", 403),
        (ben, "opener/x", 403),
        (ana, "ana/notes", 403),
        (ana, "ana/notes/p*", 403),
        (ana, "ana/notes/public/../private", 400),
        (ben, "open/x@..", 400),
        (ben, "open", 400),
    ]
    for client, address, status in refused:
        with pytest.raises(ApiError) as refusal:
            client.preview(**spec(address))
        assert (refusal.value.status, refusal.value.param) == (status, "input"), address
    assert cluster.hub.requests == asked
