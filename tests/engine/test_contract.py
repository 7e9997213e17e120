"""The engine contract: what every supported vLLM must do, asked through the unmodified OpenAI SDK.

It also runs in tests/gpu_runner, where a token is slow, so it keeps to a few short rows.
"""

import itertools
import json
import math
import string

import psutil
import pytest
from huggingface_hub import model_info
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from headrace.local.install.builds import CPU_VERSION
from tests.api.routes.test_jobs import results
from tests.support.batches import CHAT, cause_of, outcome, request, text_of
from tests.support.cluster import until
from tests.support.real import CAPITALS, MINILM, bodies, chat, engine_processes, error_of, run, shortcuts_of, submit


def test_chat(cluster):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    (body,) = bodies(cluster, CHAT, {"model": "gpt-4o-mini", "messages": messages, "temperature": 0})
    assert "Paris" in ChatCompletion.model_validate(body).choices[0].message.content


def test_completions(cluster):
    counting = {"model": "smol", "prompt": "1, 2, 3, 4,", "temperature": 0, "max_tokens": 2}
    (body,) = bodies(cluster, "/v1/completions", counting)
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


def test_an_offline_worker_has_the_revision_that_an_online_one_would(cluster):
    (pin,) = cluster.db.fetch(str, "SELECT DISTINCT pin FROM workers WHERE model = 'minilm' AND state = 'ready'")
    assert json.loads(pin)["revision"] == model_info(MINILM).sha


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
    _, output, (error,) = run(cluster, [chat("a", max_tokens=1), chat("b", "word " * 20_000), chat("c", max_tokens=1)])
    assert (len(output), error["response"]["status_code"], cause_of(error)) == (2, 400, "context_length_exceeded")
    assert "1024" in error["response"]["body"]["error"]["message"]


def test_a_model_refuses_an_endpoint_that_it_lacks(cluster):
    batch, output, errors = run(cluster, [request("a", model="minilm")])
    assert (batch.status, output, errors) == ("failed", [], [])
    assert "does not serve /v1/chat/completions" in batch.errors.data[0].message


def test_the_engine_listens_only_on_loopback(cluster):
    pids = {p.pid for worker in cluster.workers.values() for p in [worker.child, *engine_processes(worker)]}
    listening = {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids}
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_cancel_stops_the_engine(cluster):
    def in_flight():
        return cluster.db.one("SELECT max(in_flight) FROM workers WHERE model = 'smol' AND state = 'ready'")[0]

    batch = submit(cluster, [chat(str(n), max_tokens=900, ignore_eos=True, temperature=0) for n in range(8)])
    until(in_flight)
    assert cluster.openai.batches.cancel(batch.id).status == "cancelling"
    batch, _, errors = outcome(cluster, batch.id)
    assert (batch.status, {cause_of(line) for line in errors}) == ("cancelled", {"batch_cancelled"})
    # These rows would hold the whole cache for minutes.
    assert outcome(cluster, submit(cluster, [chat("a", "word " * 900, max_tokens=1)]).id, seconds=40)[2] == []


def table_job(cluster, text, **fields):
    job = cluster.client.create_job(input=cluster.upload(text, "table.csv"), **fields)
    assert cluster.client.wait(job.id).status == "completed"
    return results(cluster, job)


def test_an_embed_job(cluster):
    texts = "text\nA cat sleeps.\nA kitten naps.\nInterest rates rose.\n"
    cat, kitten, rates = (
        row["output"] for row in table_job(cluster, texts, model="minilm", task="embed", prompt="{{ text }}")
    )
    # What sentence-transformers' recipe gives in plain transformers, in float32.
    assert [math.dist(cat, kitten), math.dist(cat, rates)] == pytest.approx([0.757, 1.393], abs=0.02)


@pytest.mark.parametrize(("count", "instruct"), [(2, False), (1000, False), (4000, False), (4000, True)])
def test_labels(cluster, count, instruct):
    # Each starts differently, so the longer lists allow more first tokens than the GPU runner takes.
    starts = itertools.product(string.ascii_lowercase, repeat=3)
    labels = [*CAPITALS.values(), *("".join(start) + "ia" for start in itertools.islice(starts, 0, None, 4))][:count]
    rows = table_job(
        cluster,
        "\n".join(["country", *CAPITALS]),
        model="smol",
        prompt="What is the capital of {{ country }}? Answer in one word.",
        choices=labels,
        instruct=instruct,
    )
    assert len(labels) == count
    assert [(row["output"], row["error"]) for row in rows] == [(capital, None) for capital in CAPITALS.values()]


def test_the_label_shortcut_takes_a_cap_that_is_written_as_text(cluster):
    asked = chat("a", structured_outputs={"choice": ["red", "blue"]}, max_completion_tokens="8", temperature=0)
    (body,) = bodies(cluster, CHAT, asked["body"])
    # vLLM's grammar would also write the end token.
    assert body["usage"]["completion_tokens"] == 1


def test_logprobs_need_no_compiler(cluster):
    asked = chat("a", "What is the capital of France?", logprobs=True, top_logprobs=3, max_tokens=2, temperature=0)
    (body,) = bodies(cluster, CHAT, asked["body"])
    for token in body["choices"][0]["logprobs"]["content"]:
        top = [option["logprob"] for option in token["top_logprobs"]]
        assert len(top) == 3 and token["logprob"] == max(top) <= 0
    assert body["usage"]["completion_tokens"] == 2
    assert not any((cluster.folder / "inductor").rglob("*.cpp"))


def test_a_row_past_a_limit_of_the_gpu_runner_is_refused_with_the_limit(cluster):
    def tokens(count):
        return list(range(100, 100 + count))

    def rows(more):
        one = {"max_tokens": 1, "temperature": 0}
        return [
            chat(f"allowed {more}", allowed_token_ids=tokens(1024 + more), **one),
            chat(f"biased {more}", logit_bias=dict.fromkeys(tokens(1024 + more), 1), **one),
            # The model's own end token takes the 128th place.
            chat(f"stops {more}", stop_token_ids=tokens(127 + more), min_tokens=1, **one),
        ]

    _, output, errors = run(cluster, [*rows(0), *rows(1)])
    refusals = [
        "allowed_token_ids has 1,025 tokens, and this engine takes at most 1,024.",
        "logit_bias has 1,025 tokens, and this engine takes at most 1,024.",
        "stop_token_ids has 128 tokens, and this engine takes at most 127 together with min_tokens.",
    ]
    assert [error_of(line)["message"] for line in errors] == ([] if cluster.version == CPU_VERSION else refusals)
    assert len(output) == 6 - len(errors)


def test_too_many_bad_words_never_reach_the_gpu_runner(cluster):
    _, output, errors = run(cluster, [chat("a", bad_words=["word " * 600], max_tokens=1)])
    if cluster.version == CPU_VERSION:
        assert len(output) == 1
    else:
        assert "1024" in error_of(errors[0])["message"].replace(",", "")


def test_max_tokens_of_zero_only_echoes_though_the_model_has_a_default(cluster):
    (body,) = bodies(cluster, "/v1/completions", {"model": "smol", "prompt": "The sky", "echo": True, "max_tokens": 0})
    assert body["choices"][0]["text"] == "The sky"


def test_an_old_guided_field_never_gives_free_text(cluster):
    rows = [
        chat("choice", guided_choice=["AAA", "BBB"], temperature=0),
        chat("regex", guided_regex="[0-9]{2}", temperature=0),
        chat("two", guided_choice=["AAA"], structured_outputs={"regex": "B"}),
    ]
    batch, (choice, regex), (two,) = run(cluster, rows)
    assert text_of(choice) in ("AAA", "BBB")
    assert text_of(regex).isdigit() and len(text_of(regex)) == 2
    assert "structured outputs" in error_of(two)["message"]
    assert "is sent as structured_outputs.choice" in cluster.client.job(batch.id).warnings[0]


def test_an_invalid_row_is_told_its_place_in_its_own_terms(cluster):
    hello = {"role": "user", "content": "Hello"}
    faults = {
        "messages.0.content": {"messages": [{"role": "user", "content": None}]},
        "messages.1.content": {"messages": [hello, {"role": "system", "content": 5}]},
        "messages.1.content.0.text": {"messages": [hello, {"role": "user", "content": [{"type": "text", "text": 5}]}]},
        "messages.0.role": {"messages": [{"content": "Hello"}]},
        "messages.0": {"messages": ["Hello"]},
        "stop.1": {"stop": ["a", 5]},
    }
    errors = run(cluster, [chat(place, **body) for place, body in faults.items()])[2]
    assert [error_of(line)["param"] for line in errors] == list(faults)
    assert all(error_of(line)["message"].startswith(f"{line['custom_id']}: ") for line in errors)
    assert "Param" not in json.dumps(errors)


def test_a_refusal_names_our_setting_and_not_vllms_flag(cluster):
    (line,) = run(cluster, [chat("a", chat_template="{{ messages }}")])[2]
    assert "models.smol.vllm.trust_request_chat_template" in error_of(line)["message"]
    assert "--" not in error_of(line)["message"]


def test_every_shortcut_is_on_and_no_engine_has_died(cluster):
    on = {"state": "on", "reason": None}
    assert shortcuts_of(cluster.client, "smol") == dict.fromkeys(
        ["labels", "extraction", "chat", "completions", "prefixes", "bulk"], on
    )
    no_pairs = {"state": "off", "reason": "The model does not read a query and a document as a plain pair."}
    assert shortcuts_of(cluster.client, "minilm") == {"embeddings": on, "bulk": on, "rerank": no_pairs}
    assert "Restarting the engine" not in cluster.logs()
