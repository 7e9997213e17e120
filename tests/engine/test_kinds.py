"""One `headrace up` with the manual's models, which take turns. Its examples are submitted together, as written."""

import csv
import json
import re
import subprocess
import sys
from array import array
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.client import ApiError, Client
from headrace.jobs.endpoints.media import data_url
from headrace.jobs.endpoints.transcriptions import as_wav
from headrace.local.home import read_env
from headrace.local.install.engine import launcher
from headrace.local.stack.process import Process
from tests.support.batches import cause_of, request, text_of
from tests.support.cluster import HEADRACE, ROOT, outside_env
from tests.support.manual import code_blocks
from tests.support.media import claiming, picture, piped, spoken
from tests.support.messages import asking, image
from tests.support.real import CITIES, variables_for
from tests.support.real_up import collect, submit

# The first test waits while five models are fetched and loaded.
pytestmark = pytest.mark.timeout(600)

QUESTION = "How many people live in Berlin?"
PASSAGES = ["Bananas are yellow.", "Berlin has 3.5 million inhabitants.", "Berlin is known for its museums."]
REVIEWS = ["A wonderful film, I loved it.", "Dull and far too long.", "word " * 600]
SAID = "Please call me back tomorrow morning."
QUIET = [as_wav(bytes(64_000), 16_000), as_wav(array("h", Random(0).choices(range(-99, 99), k=32_000)), 16_000)]
FRANCE = "What is the capital of France?"


def manual(language):
    return code_blocks(language, "kinds.md", "models.md")


def with_small_caches(settings):
    """vLLM writes to the whole of a cache as it starts, and by default that is gigabytes."""
    return re.sub(r"(?m)^source = .*", rf"\g<0>\nvllm.kv_cache_memory_bytes = {2**29}", settings)


def write_inputs(folder):
    def table(name, *rows):
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)

    table("pairs.csv", ("question", "passage"), *((QUESTION, passage) for passage in PASSAGES))
    table("reviews.csv", ["review"], *([review] for review in REVIEWS))
    table("questions.csv", ["question"], [FRANCE])
    samples = spoken(SAID)[44:]
    sounds = [spoken(SAID), b"RIFF\0\0\0\0 and then no sound", as_wav(bytes(2 * 100 * 601), 100)]
    sounds += [
        *(piped(spoken(SAID), format) for format in ("flac", "mp3")),
        *QUIET,
        as_wav(bytes(10**6) + samples, 16_000),
    ]
    pq.write_table(pa.table({"recording": [{"bytes": s, "path": "a.wav"} for s in sounds]}), folder / "calls.parquet")
    photos = [picture("red"), picture("blue", "JPEG"), picture("red")[:200], b"\0\1 no image", claiming(20_000, 20_000)]
    pq.write_table(pa.table({"photo": photos}), folder / "photos.parquet")
    python, env = launcher()
    adapter = [python, "-P", ROOT / "tests/support/adapter.py", folder / "support-lora"]
    subprocess.run(adapter, env=outside_env() | env, check=True)


def lines(url, *bodies):
    return [{"custom_id": str(n), "method": "POST", "url": url, "body": body} for n, body in enumerate(bodies)]


def shown(colour):
    return {"type": "image_url", "image_url": {"url": data_url(picture(colour), "image/png")}}


@cache
def batches():
    """By name. A field that no shortcut takes sends a row the usual way."""
    usual = {"truncation_side": "right"}
    pair = {"model": "ranker", "query": QUESTION, "documents": PASSAGES, "top_n": 2}
    review = {"model": "mood", "input": REVIEWS[1]}
    sound = {"model": "whisper", "file_url": data_url(spoken(SAID), "audio/wav")}
    asked = {"max_tokens": 8, "temperature": 0}
    chats = [asked, asked | {"skip_special_tokens": True}, CITIES, CITIES | {"presence_penalty": 0}]
    colour = {"type": "text", "text": "What colour is the shape?"}
    colours = {"structured_outputs": {"choice": [" Green", " Yellow", " Red"]}, "temperature": 0}
    seeing = {"model": "eyes", "temperature": 0, "max_tokens": 12}
    return {
        "rerank": lines("/v1/rerank", pair, pair | usual),
        "score": lines("/v1/score", {"model": "ranker", "text_1": QUESTION, "text_2": PASSAGES}),
        "classify": lines("/classify", review, review | usual),
        "speech": lines("/v1/audio/transcriptions", sound, sound | {"response_format": "srt"}),
        "colours": [request(name, [shown(name), colour], model="eyes", **colours) for name in ("green", "yellow")],
        # The second is another owner's.
        **{
            name: [request("a", [shown(name) | {"uuid": "photo"}, colour], model="eyes", **colours)]
            for name in ("green", "yellow")
        },
        "messages": lines("/v1/messages", asking("a", [image("red"), colour], **seeing)["params"]),
        "wrong": [request("a", model="mood")],
        **{
            model: [request(str(n), FRANCE, model=model, **body) for n, body in enumerate(chats)]
            for model in ("smol", "support")
        },
    }


@pytest.fixture(scope="module")
def ran(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    (folder / "headrace.toml").write_text(with_small_caches("\n".join(manual("toml"))))
    # `up` runs where a user's does, since the engine's environment lacks what only the api needs.
    _, env = variables_for(version)
    env["PYTHONPATH"] = str(ROOT)
    command = [*HEADRACE, "up", "--data-dir", folder / "data", "--port", "0"]
    up = Process("up", command, folder / "log", env, popen={"cwd": folder})
    write_inputs(folder)
    up.start()
    try:
        up.wait_until(lambda: "Headrace is serving" in up.log.read_text())
        env = outside_env() | read_env(folder / "data/env")
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        key = subprocess.check_output(["headrace", "keys", "create", "bob"], env=env, text=True).strip()
        with (
            Client(env["HEADRACE_URL"], env["HEADRACE_API_KEY"]) as client,
            Client(env["HEADRACE_URL"], key) as bob,
            ThreadPoolExecutor(5) as pool,
        ):
            examples, done = [], {}
            # Whisper's turn is the last, so that it is still loaded when a test has more work for it.
            for is_speech in (False, True):
                scripts = [script for script in manual("sh") if ("whisper" in script) == is_speech]
                running = [pool.submit(follow, script, folder, env) for script in scripts]
                jobs = {
                    name: submit(bob if name == "yellow" else client, folder, rows)
                    for name, rows in batches().items()
                    if (name == "speech") == is_speech
                }
                if not is_speech:
                    labelling, scoring = label_photos(client), score_reviews(client)
                examples += [example.result() for example in running]
                done |= {name: collect(client, folder, job) for name, job in jobs.items()}
            assert examples == [""] * 5
            yield SimpleNamespace(folder=folder, client=client, labelling=labelling, scoring=scoring, **done)
    finally:
        up.stop()


def score_reviews(client):
    reviews = pa.table({"review": [*REVIEWS[:2]] * 2, "mood": ["positive", "0", "1.0", "Positive"]})
    return client.create_job(input=reviews, model="mood", task="classify", prompt="{{ review }}", gold="mood")


def label_photos(client):
    photos = pa.table({"photo": [picture("red"), picture("blue")]})
    asked = {"prompt": "What colour is the shape?", "images": ["photo"], "choices": ["green", "blue", "red"]}
    return client.create_job(input=photos, model="eyes", **asked)


def follow(script, folder, env):
    """What went wrong, beyond some rows."""
    done = subprocess.run(["bash", "-euc", script], cwd=folder, env=env, capture_output=True, text=True, timeout=560)
    return "" if "Results are in" in done.stderr else done.stderr


def bodies(ran_batch):
    return [line["response"]["body"] for line in ran_batch[1]]


def test_one_worker_took_every_turn(ran):
    (worker,) = ran.client.request("GET", "/workers")["data"]
    assert {seat["state"] for seat in worker["models"].values()} == {"ready", "standby"}
    assert "'ranker', 'mood', 'whisper', 'eyes', 'smol' take turns on the CPU" in (ran.folder / "log").read_text()
    assert "shortcut is switched off" not in (ran.folder / "data/logs/worker-1.log").read_text()


def test_rerank_and_score(ran):
    with (ran.folder / "ranked.csv").open(encoding="utf-8-sig") as file:
        bananas, inhabitants, museums = scores = [float(row["output"]) for row in csv.DictReader(file)]
    assert inhabitants > 5 > museums > bananas
    quick, usual = bodies(ran.rerank)
    assert [item["document"]["text"] for item in quick["results"]] == PASSAGES[1:]
    for ours, theirs in zip(quick["results"], usual["results"], strict=True):
        assert ours == theirs | {"relevance_score": pytest.approx(theirs["relevance_score"], abs=0.1)}
    assert quick["usage"] == usual["usage"]
    assert [item["score"] for item in bodies(ran.score)[0]["data"]] == pytest.approx(scores, abs=0.1)


def test_classify(ran):
    good, bad, long = map(json.loads, (ran.folder / "moods.jsonl").read_text().splitlines())
    assert (good["output"], bad["output"]) == ("POSITIVE", "NEGATIVE")
    assert 0.99 < good["confidence"] <= 1 and long["error"].startswith("context_length_exceeded")
    quick, usual = (body["data"][0] for body in bodies(ran.classify))
    assert quick == usual | {"probs": pytest.approx(usual["probs"], abs=1e-4)}
    assert max(usual["probs"]) == pytest.approx(bad["confidence"], abs=1e-4)


def test_a_classifier_is_scored_by_its_labels_names_and_numbers(ran):
    score = ran.client.wait(ran.scoring).score
    assert (score["correct"], score["confusions"]) == (3, [{"gold": "POSITIVE", "label": "NEGATIVE", "rows": 1}])
    neutral = pa.table({"review": ["Fine."], "mood": ["neutral"]})
    with pytest.raises(ApiError, match=r"'neutral' in row 1\. It must be one of the labels: 'NEGATIVE', 'POSITIVE'"):
        ran.client.create_job(input=neutral, model="mood", task="classify", prompt="{{ review }}", gold="mood")


def test_transcribe(ran):
    said, broken, long, *_ = pq.read_table(ran.folder / "calls-in-words.parquet").to_pylist()
    assert (said["output"], said["recording"]["path"]) == (SAID, "a.wav")
    assert broken["error"].startswith("bad_media: Invalid or corrupted audio data.")
    assert long["error"].startswith("media_too_large") and "(max_audio_seconds)" in long["error"]
    whole, subtitles = ran.speech[1]
    assert (whole["response"]["body"]["text"].strip(), cause_of(subtitles)) == (SAID, "invalid_request")


def test_a_sound_with_no_length_is_heard_to_its_end_and_silence_has_no_words(ran):
    flac, mp3, silence, hiss, late = pq.read_table(ran.folder / "calls-in-words.parquet").to_pylist()[3:]
    assert [(row["output"], row["error"]) for row in (flac, mp3, late)] == [(SAID, None)] * 3
    assert [(row["output"], row["error"]) for row in (silence, hiss)] == [("", None)] * 2


def test_a_transcription_is_held_to_its_budget_and_says_when_it_is_cut_off(ran):
    sounds = pa.table({"sound": [spoken(SAID)] * 4})
    asked = {"model": "whisper", "task": "transcribe", "audio": "sound", "max_total_tokens": 1}
    # Sampled, or the four would be one task.
    job = ran.client.wait(
        ran.client.create_job(input=sounds, params={"max_completion_tokens": 2, "temperature": 0.01}, **asked)
    )
    assert (job.status, job.request_counts.completed, job.raw["speed"]["rows_cut_off"]) == ("expired", 1, 1)
    # One more names the language.
    assert job.raw["usage"]["output_tokens"] == 3 and job.raw["usage"]["input_tokens"] > 100
    retry = ran.client.wait(ran.client.retry(job, params={"max_tokens": 50}, max_total_tokens=0))
    assert [(row["outcome"], row["output"]) for row in ran.client.rows(retry)] == [("whole", SAID)] * 4


def test_images(ran):
    red, blue, torn, other, vast = pq.read_table(ran.folder / "described.parquet").to_pylist()
    assert "red" in red["output"].lower() and "blue" in blue["output"].lower()
    labelled = ran.client.rows(ran.client.wait(ran.labelling))
    assert {row["row"]: row["output"] for row in labelled} == {1: "red", 2: "blue"}
    assert list(map(text_of, ran.colours[1])) == [" Green", " Yellow"]
    assert "red" in bodies(ran.messages)[0]["content"][0]["text"].lower()
    assert torn["error"].startswith("bad_media: Failed to load image") and "truncated" in torn["error"]
    assert other["error"] == "bad_media: Failed to load image: it is in no format that the engine reads."
    assert vast["error"].startswith("media_too_large") and "(max_image_pixels)" in vast["error"]


def test_an_images_uuid_names_no_other_owners_image(ran):
    assert [text_of(done[1][0]) for done in (ran.green, ran.yellow)] == [" Green", " Yellow"]


def test_an_adapter_changes_the_answer_by_every_way_and_leaves_its_base_alone(ran):
    base, adapted = ([text_of(line) for line in done[1]] for done in (ran.smol, ran.support))
    assert base == ["The capital of France is Paris.", "The capital of France is Paris.", "Paris", "Paris"]
    quick, usual, label, usual_label = adapted
    assert quick == usual == json.loads((ran.folder / "answers.jsonl").read_text())["output"] != base[0]
    assert label == usual_label != "Paris"
    assert {body["model"] for body in bodies(ran.support)} == {"support"}
    assert ran.support[0].raw["model_revision"].startswith(f"{ran.smol[0].raw['model_revision']}+sha256:")


def test_a_job_of_the_wrong_kind_runs_no_row(ran):
    job, _ = ran.wrong
    assert (job.status, job.errors[0].code, job.request_counts.failed) == ("failed", "wrong_kind", 0)
    assert job.errors[0].message.endswith("It serves /classify (the task classify).")
    photos = ran.client.upload(ran.folder / "photos.parquet")
    with pytest.raises(ApiError, match="'support' does not read images"):
        ran.client.create_job(input=photos, model="support", prompt="Describe.", images=["photo"])
