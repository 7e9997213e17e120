"""The unmodified OpenAI SDK against real vLLM."""

import base64
import json
import math
import subprocess

import psutil
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from headrace.cli.engine_install import launcher
from headrace.jobs.endpoints import KNOWN_FIELDS, SERVER_OWNED
from tests.engine.conftest import engine_processes
from tests.support.batches import CHAT, cause_of, jsonl, outcome, request, text_of
from tests.support.cluster import outside_env, until


def submit(cluster, rows, endpoint=CHAT):
    file = cluster.openai.files.create(file=jsonl(rows).encode(), purpose="batch")
    return cluster.openai.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h")


def run(cluster, rows, endpoint=CHAT):
    return outcome(cluster, submit(cluster, rows, endpoint).id)


def chat(custom_id, prompt="Name a colour.", **body):
    return request(custom_id, prompt, model="smol", **{"max_tokens": 8, **body})


def bodies(cluster, endpoint, *requests):
    rows = [{"custom_id": str(n), "method": "POST", "url": endpoint, "body": b} for n, b in enumerate(requests)]
    batch, output, errors = run(cluster, rows, endpoint)
    assert errors == []
    assert batch.usage.input_tokens > 0
    return [line["response"]["body"] for line in output]


def test_chat(cluster):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    (body,) = bodies(cluster, CHAT, {"model": "gpt-4o-mini", "messages": messages, "temperature": 0})
    assert "Paris" in ChatCompletion.model_validate(body).choices[0].message.content


def test_completions(cluster):
    (body,) = bodies(cluster, "/v1/completions", {"model": "smol", "prompt": "1, 2, 3, 4,", "temperature": 0})
    assert Completion.model_validate(body).choices[0].text.startswith(" 5")


def test_responses(cluster):
    question = {"model": "smol", "input": "What is the capital of France?", "temperature": 0, "store": False}
    (body,) = bodies(cluster, "/v1/responses", question)
    assert "Paris" in Response.model_validate(body).output_text


def test_embeddings(cluster):
    texts = ["A cat sleeps.", "A kitten naps.", "Interest rates rose."]
    one, many = bodies(cluster, "/v1/embeddings", *({"model": "minilm", "input": text} for text in (texts[0], texts)))
    (alone,), (cat, kitten, rates) = (
        [item.embedding for item in CreateEmbeddingResponse.model_validate(body).data] for body in (one, many)
    )
    assert len(cat) == 384
    assert math.dist(alone, cat) < 0.05 < math.dist(cat, kitten) < math.dist(cat, rates)


def test_the_quick_way_to_embed_agrees_with_the_serving_class(cluster):
    asked = {"model": "minilm", "input": "A cat sleeps on the mat.", "truncate_prompt_tokens": 6}
    quick, usual = bodies(cluster, "/v1/embeddings", {**asked, "encoding_format": "base64"}, asked)
    vector = memoryview(base64.b64decode(quick["data"][0]["embedding"])).cast("f")
    assert math.dist(vector, usual["data"][0]["embedding"]) < 0.02
    assert quick["usage"]["prompt_tokens"] == usual["usage"]["prompt_tokens"] == 6
    assert quick.keys() == usual.keys()


def test_each_row_has_its_own_settings(cluster):
    seeded = {"n": 3, "temperature": 1, "seed": 7, "top_p": 0.8, "repetition_penalty": 1.05}
    rows = [
        chat("short", max_tokens=2, ignore_eos=True),
        chat("three", **seeded),
        chat("nulls", stop=None, logprobs=None, response_format=None),
        chat("bare url", url="/chat/completions", logprobs=True, top_logprobs=2),
        chat("no cap", max_tokens=None, ignore_eos=True),
        chat("nul", "x\x00y"),
    ]
    _, output, errors = run(cluster, rows)
    short, three, _, logprobs, uncapped, _ = (line["response"]["body"] for line in output)
    assert errors == []
    assert (short["usage"]["completion_tokens"], uncapped["usage"]["completion_tokens"]) == (2, 24)
    assert len(three["choices"]) == 3
    assert len(logprobs["choices"][0]["logprobs"]["content"][0]["top_logprobs"]) == 2


def test_samples_are_independent_unless_seeded(cluster):
    def stories(count, **body):
        rows = [chat(str(n), "Start a story.", max_tokens=16, temperature=1.5, **body) for n in range(count)]
        return {text_of(line) for line in run(cluster, rows)[1]}

    assert len(stories(6) | stories(6)) == 12
    assert stories(1, seed=5) == stories(1, seed=5) != stories(1, seed=6)


def test_a_schema_keeps_its_order_and_a_tool_is_called(cluster):
    properties = {"why": {"enum": ["parity", "size"]}, "answer": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": ["why", "answer"], "additionalProperties": False}
    tool = {"type": "function", "function": {"name": "judge", "parameters": schema}}
    asked = {"max_tokens": 64, "temperature": 0}
    rows = [
        chat(
            "a",
            "Is 7 odd?",
            response_format={"type": "json_schema", "json_schema": {"name": "v", "schema": schema}},
            **asked,
        ),
        chat("b", "Is 7 odd?", tools=[tool], tool_choice={"type": "function", "function": {"name": "judge"}}, **asked),
    ]
    _, (typed, called), _ = run(cluster, rows)
    assert list(json.loads(text_of(typed))) == ["why", "answer"]
    assert called["response"]["body"]["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "judge"


def test_a_row_that_is_too_long_fails_alone_with_the_limit(cluster):
    _, output, (error,) = run(cluster, [chat("a"), chat("b", "word " * 20_000), chat("c")])
    assert (len(output), error["response"]["status_code"], cause_of(error)) == (2, 400, "context_length_exceeded")
    assert "1024" in error["response"]["body"]["error"]["message"]


def test_a_batch_whose_rows_are_all_rejected_still_completes(cluster):
    rows = [
        chat("a", temperature=-3),
        chat("b", max_tokens=1_000_000),
        chat("c", n="many"),
        request("d", 5, model="smol"),
    ]
    batch, _, errors = run(cluster, rows)
    assert (batch.status, batch.output_file_id, batch.request_counts.failed) == ("completed", None, 4)
    assert [line["response"]["status_code"] for line in errors] == [400] * 4


def test_a_model_refuses_an_endpoint_that_it_lacks(cluster):
    (error,) = run(cluster, [request("a", model="minilm")])[2]
    assert "does not serve /v1/chat/completions" in error["response"]["body"]["error"]["message"]


def test_cancel_stops_the_engine(cluster):
    def in_flight():
        return cluster.db.one("SELECT max(in_flight) FROM workers WHERE model = 'smol' AND state = 'ready'")[0]

    batch = submit(cluster, [chat(str(n), max_tokens=900, ignore_eos=True) for n in range(8)])
    until(in_flight)
    assert cluster.openai.batches.cancel(batch.id).status == "cancelling"
    batch, _, errors = outcome(cluster, batch.id)
    assert (batch.status, {cause_of(line) for line in errors}) == ("cancelled", {"batch_cancelled"})
    # These rows would hold the whole cache for minutes.
    assert outcome(cluster, submit(cluster, [chat("a", "word " * 900)]).id, seconds=40)[2] == []


def test_the_engine_listens_only_on_loopback(cluster):
    pids = {p.pid for worker in cluster.workers.values() for p in [worker.child, *engine_processes(worker)]}
    listening = {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids}
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


FIELDS_PROBE = """
import json, typing
from headrace.workers.engines.vllm import _ROUTES

def models(kind):
    return [kind] if hasattr(kind, "model_fields") else [m for arg in typing.get_args(kind) for m in models(arg)]

def fields(kind):
    return [field.alias or name for model in models(kind) for name, field in model.model_fields.items()]

print(json.dumps({endpoint: fields(route[0]) for endpoint, route in _ROUTES.items()}))
"""


def test_the_known_fields_are_vllms():
    python, env = launcher()
    probe = subprocess.run([python, "-c", FIELDS_PROBE], env=outside_env() | env, capture_output=True, check=True)
    fields = json.loads(probe.stdout.splitlines()[-1])
    assert {endpoint: set(names) - SERVER_OWNED for endpoint, names in fields.items()} == KNOWN_FIELDS
