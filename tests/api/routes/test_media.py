from headrace.client import Client
from headrace.jobs.endpoints.media import data_url
from tests.support.batches import jsonl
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
