"""Anthropic's Message Batches, through its unmodified SDK. It also runs in tests/gpu_runner, so it is brief."""

import pytest

from tests.support.messages import asking, batches_of, ended, image

FRANCE = {"role": "user", "content": "What is the capital of France?"}
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Words."}}


def row(custom_id, content=FRANCE["content"], **params):
    return asking(custom_id, content, **{"model": "smol", "temperature": 0, "max_tokens": 12, **params})


@pytest.fixture(scope="module")
def answered(cluster):
    rows = [
        row("plain"),
        row(
            "system",
            system=[{"type": "text", "text": "word " * 40, "cache_control": {"type": "ephemeral"}}],
            max_tokens=1,
        ),
        row("stop", stop_sequences=[" is"]),
        row("prefill", messages=[FRANCE, {"role": "assistant", "content": "The capital of"}]),
        row("document", [DOCUMENT]),
        row("inner-document", [{"type": "tool_result", "tool_use_id": "a", "content": [DOCUMENT]}]),
        row("file", [{"type": "image", "source": {"type": "file", "file_id": "file_0"}}]),
        row("system-image", system=[image("red")]),
    ]
    batches = batches_of(cluster)
    batch = batches.create(requests=rows)
    return cluster.client.wait(batch.id), ended(batches, batch.id)[1]


def test_a_message_has_its_system_prompt_stop_and_prefill(answered):
    _, results = answered
    plain, system, stop, prefill = (results[name].message for name in ("plain", "system", "stop", "prefill"))
    assert (plain.content[0].text, plain.stop_reason) == ("The capital of France is Paris.", "end_turn")
    assert tokens_read(system) > tokens_read(plain) + 20
    assert (stop.content[0].text, stop.stop_sequence) == ("The capital of France", " is")
    assert prefill.content[0].text == " France is Paris."


def tokens_read(message):
    usage = message.usage
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def test_a_block_that_the_engine_cannot_read_fails_its_message(answered):
    _, results = answered
    errors = {name: result.error.error for name, result in results.items() if result.type == "errored"}
    assert list(errors) == ["document", "inner-document", "file", "system-image"]
    assert errors["document"].message.startswith("messages.0.content.0.type: Input should be 'text', 'image'")
    assert errors["inner-document"].message.endswith("cannot read a 'document' block in a tool's result.")
    assert errors["file"].message.endswith("cannot read an image whose source is neither base64 nor a url.")


def test_a_message_batch_counts_cached_tokens_as_read(answered):
    job, results = answered
    messages = [result.message for result in results.values() if result.type == "succeeded"]
    assert job.raw["usage"]["input_tokens"] == sum(map(tokens_read, messages))


def test_a_message_that_asks_for_no_caching_has_its_whole_prompt_in_input_tokens(answered):
    _, results = answered
    for message in (results[name].message for name in ("plain", "stop", "prefill")):
        assert message.usage.input_tokens == tokens_read(message) > 20
