import base64
import io
import json
import wave

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.base.errors import BadRequest, BadRow
from headrace.base.settings import Settings
from headrace.formats.tables.reading import read_table
from headrace.jobs.endpoints.media import content_of, data_url
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.prompter import Prompter
from headrace.jobs.tables.checks import check_options
from tests.support.batches import jsonl
from tests.support.media import picture
from tests.support.tables import sources

RED, BLUE = picture("red"), picture("blue", "JPEG")
ADDRESS = "s3://lake/a.png"


def parquet(*cells, **others):
    pq.write_table(pa.table({"m": list(cells), **others}), saved := io.BytesIO())
    return saved.getvalue()


def first_body(content, most=2**20, **fields):
    options = JobOptions(input="", model="", **fields)
    check_options(options)
    table = read_table(sources(content), options.names(), options.read, Settings(), typed=True)
    prompter = Prompter(options, table, most)
    return prompter.body(next(prompter.rows(next(iter(table.batches)))))[0]


def images_in(content, images=("m",), **more):
    *parts, text = first_body(content, prompt="Describe it.", images=list(images), **more)["messages"][0]["content"]
    assert text == {"type": "text", "text": "Describe it."}
    return [url if "://" in url else content_of(url) for url in (part["image_url"]["url"] for part in parts)]


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        (parquet(RED), [RED]),
        (parquet({"bytes": RED, "path": "/home/a.png"}), [RED]),
        (parquet({"bytes": None, "path": ADDRESS}), [ADDRESS]),
        (parquet([{"bytes": RED, "path": None}, None, {"bytes": BLUE, "path": None}]), [RED, BLUE]),
        (parquet(ADDRESS.encode()), [ADDRESS]),
        (json.dumps({"m": data_url(RED, "image/png")}), [RED]),
        (jsonl([{"m": {"bytes": base64.encodebytes(RED).decode()}}] * 2), [RED]),
        (jsonl([{"m": {"src": "https://a.example/b", "width": 3}}] * 2), ["https://a.example/b"]),
        (f"id,m\n1, {ADDRESS} \n", [ADDRESS]),
        (f'id,m\n1,"[""{ADDRESS}"", ""{ADDRESS}2""]"\n', [ADDRESS, f"{ADDRESS}2"]),
    ],
    ids=range(10),
)
def test_images_come_from_any_usual_cell(content, wanted):
    assert images_in(content) == wanted


def test_an_empty_cell_is_passed_over_unless_all_are():
    content = parquet(None, RED, n=[BLUE, None])
    assert images_in(content, ["m", "n"]) == [BLUE]
    with pytest.raises(BadRow, match="nothing in 'm'"):
        images_in(content)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("photos/a.png", "'photos/a.png', which is no address"),
        ({"bytes": None, "path": "a.png"}, "'a.png', which is no address"),
        (7, "neither bytes nor an address"),
        ([[0, 255], [255, 0]], "neither bytes nor an address"),
        ({"array": [[0.0]], "sampling_rate": 8000}, "not one channel"),
        ({"array": [2**20], "sampling_rate": 8000}, "or of 16 bits"),
        ({"array": [0.5]}, "with a sampling_rate"),
    ],
)
def test_any_other_cell_fails_its_row_by_name(cell, words):
    with pytest.raises(BadRow, match=f"The field 'm' holds .*{words}"):
        images_in(parquet(cell))


def test_media_count_towards_a_rows_limit():
    with pytest.raises(BadRow, match="max_line_bytes") as raised:
        images_in(parquet(RED), most=len(RED))
    assert raised.value.code == "media_too_large"


@pytest.mark.parametrize(("samples", "rate"), [([0.0, 0.5, -1.2], 8000), ([0, 16384, -32767], 8000.0)])
def test_decoded_samples_become_a_sound(samples, rate):
    cell = {"array": samples, "sampling_rate": rate, "path": "a.wav"}
    body = first_body(parquet(cell, who=["Ana"]), task="transcribe", audio="m", prompt="With {{ who }}.")
    with wave.open(io.BytesIO(content_of(body["file_url"]))) as sound:
        assert (sound.getframerate(), memoryview(sound.readframes(9)).cast("h").tolist()) == (8000, [0, 16384, -32767])
    assert body["prompt"] == "With Ana."


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"task": "rerank", "prompt": "{{ m }}"}, "rerank needs the field query"),
        ({"task": "transcribe"}, "transcribe needs the field audio"),
        ({"prompt": "{{ m }}", "query": "a"}, "no query. That is for rerank"),
        ({"task": "classify", "prompt": "{{ m }}", "choices": ["a"]}, "no choices. That is for generate"),
        ({"task": "embed", "prompt": "{{ m }}", "images": ["m"]}, "no images"),
        ({"messages": "m", "images": ["m"]}, "images go with a prompt"),
        ({"prompt": "Say.", "images": ["photo"]}, "no column or field 'photo'"),
        ({"prompt": "{{ m }}"}, "Name such a column in images, or in audio"),
        ({"task": "transcribe", "audio": "m", "params": {"max_tokens": 5}}, "Did you mean 'max_completion_tokens'"),
        ({"task": "rerank", "prompt": "{{ m }}", "query": "a", "params": {"documents": []}}, "cannot use"),
    ],
)
def test_fields_that_do_not_go_together_are_refused(fields, words):
    with pytest.raises(BadRequest, match=words):
        first_body(parquet(RED), **fields)
