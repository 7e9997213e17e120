import pytest

from headrace.client import Client
from headrace.jobs.endpoints.media import data_url
from tests.support.batches import jsonl, request
from tests.support.fake_engine import answer_to
from tests.support.media import claiming, picture

RED = picture("red")


def described(cluster, client, *photos):
    file_id = cluster.upload(jsonl({"photo": photo} for photo in photos), client=client)
    spec = {"input": file_id, "model": "fake", "prompt": "Describe.", "images": ["photo"]}
    job = client.wait(client.create_job(**spec).id)
    return sorted(client.rows(job.id), key=lambda row: row["row"]), client.preview(**spec)


def test_an_image_reaches_the_engine_with_its_type_and_is_shown_by_its_size(cluster):
    cluster.lake.put("shared/red", RED)
    rows, preview = described(cluster, cluster.client, data_url(RED), "s3://lake/shared/red")
    assert [row["output"] for row in rows] == [answer_to(f"{data_url(RED, 'image/png')} Describe.")] * 2
    for messages in ([row["prompt"] for row in rows], [row["messages"] for row in preview["prompts"]]):
        urls = [message["content"][0]["image_url"]["url"] for (message,) in messages]
        assert urls == [f"({len(RED):,} bytes)", "s3://lake/shared/red"]


def test_an_image_that_may_not_be_read_fails_its_own_row(cluster):
    for key in ("ana/red", "other/red"):
        cluster.lake.put(key, RED)
    wanted = {
        "s3://lake/ana/red": None,
        "s3://lake/other/red": "media_url_not_allowed",
        "s3://lake/ana/../other/red": "media_url_not_allowed",
        "s3://headrace/files/x": "media_url_not_allowed",
        "https://images.example/a.png": "media_url_not_allowed",
        "s3://lake/ana/absent": "bad_media",
        "data:image/png;base64,@@@@": "bad_media",
        data_url(claiming(20_000, 20_000)): "media_too_large",
    }
    rows, _ = described(cluster, Client(cluster.url, cluster.key_for("ana")), *wanted)
    assert [row["error"] and row["error"].partition(":")[0] for row in rows] == list(wanted.values())
    (row,), _ = described(cluster, Client(cluster.url, cluster.key_for("bo")), "s3://lake/ana/red")
    assert row["error"].startswith("media_url_not_allowed: s3://lake/ana/red is not under a prefix")


def by_source(url):
    return [{"type": "image", "source": {"type": "url", "url": url}}]


def by_url(url):
    return [{"type": "image_url", "image_url": {"url": url}}]


def as_batch(cluster, client, contents):
    rows = (request(str(n), content, user="image_url") for n, content in enumerate(contents))
    return client.create_batch(cluster.upload(jsonl(rows), client=client))


def as_table(cluster, client, contents):
    file_id = cluster.upload(jsonl({"chat": [{"role": "user", "content": each}]} for each in contents), client=client)
    return client.create_job(input=file_id, model="fake", messages="chat", params={"user": "image_url"})


def as_message_batch(cluster, client, contents):
    bodies = [request("", content, max_tokens=9, metadata={"user_id": "source"})["body"] for content in contents]
    requests = [{"custom_id": str(n), "params": body} for n, body in enumerate(bodies)]
    return client.request("POST", "/messages/batches", {"requests": requests})["id"]


@pytest.mark.parametrize("shape", [by_source, by_url])
@pytest.mark.parametrize("submit", [as_batch, as_table, as_message_batch])
def test_no_shape_of_row_reads_what_its_owner_may_not(cluster, submit, shape):
    for key in ("ana/red", "shared/red"):
        cluster.lake.put(key, RED)
    upload = f"s3://headrace/files/{cluster.upload(RED)}/content"
    # The first row is plain, and the others differ from it only in their prompts.
    contents = ["Hello", *map(shape, ["s3://lake/shared/red", "s3://lake/ana/red", upload])]
    with Client(cluster.url, cluster.key_for("bo")) as bo:
        rows = sorted(bo.rows(bo.wait(submit(cluster, bo, contents))), key=lambda row: row["row"])
    assert [row["outcome"] for row in rows] == ["whole", "whole", "media_url_not_allowed", "media_url_not_allowed"]
    assert rows[1]["output"] == answer_to(data_url(RED, "image/png"))
