"""The `openai` engine alone, against servers that take what vLLM's, SGLang's and OpenAI's documents say."""

import asyncio
import json
import re

import pytest

from headrace.base.settings import Settings
from headrace.jobs.endpoints import BY_PATH, CHAT, opening, thinking
from headrace.workers.engines.protocol import PutOff
from headrace.workers.engines.remote.engine import RemoteEngine
from tests.support.fake_server import FakeServer, chat, error

LABELS = ["refund", "C++ (or not)"]
SCHEMA = {"type": "object", "properties": {"b": {"type": "string"}, "a": {"type": "string"}}}
FREE = "Free text."


def by_format(body):
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
    if schema is None:
        return FREE
    return json.dumps({name: field.get("enum", ["x"])[-1] for name, field in schema["properties"].items()})


def vllm(body, _):
    constraint = body.get("structured_outputs", {})
    if "json" in constraint:
        return 200, chat(by_format({"response_format": {"json_schema": {"schema": constraint["json"]}}}))
    return 200, chat(constraint.get("choice", [FREE])[-1])


def reasoning_vllm(body, prompt):
    return (200, chat(None)) if body.get("max_tokens") == 16 else vllm(body, prompt)


def old_vllm(body, prompt):
    return vllm({"structured_outputs": {key[7:]: body[key] for key in body if key.startswith("guided_")}}, prompt)


def sglang(body, _):
    if "regex" in body:
        return 200, chat([word for word in ("marmalade", *LABELS) if re.fullmatch(body["regex"], word)][-1])
    return 200, chat(by_format(body))


def openai(body, _):
    if "max_tokens" in body:
        message = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
        return 400, error(message, code="unsupported_parameter", param="max_tokens")
    for name in body.keys() - {"model", "messages", "max_completion_tokens", "response_format"}:
        return 400, error(f"Unknown parameter: '{name}'.")
    return 200, chat(by_format(body) if "response_format" in body else str(body.get("max_completion_tokens")))


def ask(answer, *bodies):
    """Each row's output, or its error."""

    async def run(server):
        engine = RemoteEngine("remote", Settings(models={"remote": server.model()}))
        await engine.start()
        try:
            return [await engine.answer(CHAT, BY_PATH[CHAT].asking("row") | body) for body in bodies]
        finally:
            await engine.stop()

    with FakeServer() as server:
        server.answer = answer
        shown = [BY_PATH[CHAT].show(reply) for reply in asyncio.run(run(server))]
    return [failure or output for output, _, failure in shown]


@pytest.mark.parametrize("server", [vllm, reasoning_vllm, old_vllm, sglang, openai])
def test_a_constraint_holds_on_each_kind_of_server(server):
    rows = [
        {"structured_outputs": constraint, "max_tokens": 8} for constraint in ({"choice": LABELS}, {"json": SCHEMA})
    ]
    assert ask(server, *rows) == [LABELS[-1], '{"b": "x", "a": "x"}']


@pytest.mark.parametrize(
    ("server", "allowed"),
    [(vllm, ['It is "refund".', 'It is "other".']), (openai, ["refund", "Other"])],
)
def test_a_servers_constraint_writes_the_opening_unless_its_label_is_inside_json(server, allowed):
    sent = []

    def noting(body, prompt):
        sent.append(body)
        return server(body, prompt)

    words = ['It is "', '".', [["Other", "other"]]]
    assert ask(noting, {"structured_outputs": {"choice": ["refund", "Other"]}, opening.FIELD: words}) == ["Other"]
    assert json.dumps(allowed) in json.dumps(sent[-1]) and opening.FIELD not in sent[-1]


def test_a_constraint_that_the_server_cannot_keep_fails_its_row():
    rows = [{"structured_outputs": {"regex": "[0-9]+"}}, {"structured_outputs": {"choice": LABELS}}]
    regex, choice = ask(lambda body, _: (200, chat(FREE)), *rows)
    assert regex.startswith("invalid_request: The model's server cannot keep an answer to structured_outputs.regex")
    assert choice.startswith("engine_error: ") and choice.endswith("did not keep to the choices.")


def test_thinking_is_switched_only_on_a_server_that_then_answers():
    def echoing(body, _):
        return 200, chat(json.dumps(body.get("chat_template_kwargs")))

    def losing_the_answer(body, _):
        return 200, chat(None if "chat_template_kwargs" in body else FREE)

    on, off = ({thinking.FIELD: think} for think in (True, False))
    assert list(map(json.loads, ask(echoing, on, off, {}))) == [*map(thinking.variables, (True, False)), None]
    assert ask(losing_the_answer, off) == [FREE]
    assert ask(openai, off) == ["None"]


def test_thinking_that_a_server_leaves_in_the_answer_is_taken_out():
    assert ask(lambda *_: (200, chat("<think>\nHm.\n</think>\n\nYes.")), {}) == ["Yes."]


def test_a_cap_is_renamed_only_for_a_server_that_refuses_its_name():
    assert ask(openai, {"max_tokens": 5}, {"max_tokens": 6}, {}) == ["5", "6", "None"]
    assert ask(lambda body, _: (200, chat(str(body["max_tokens"]))), {"max_tokens": 5}) == ["5"]


@pytest.mark.parametrize(
    ("reply", "code", "words"),
    [
        ((400, error("API key not valid.")), "server_refuses", "(HTTP 400): API key not valid."),
        ((401, error("Incorrect API key: sk-secret.")), "server_refuses", "api_key (HTTP 401)"),
        ((402, error("Insufficient credits.")), "quota_spent", "quota"),
        ((403, error("Incorrect API key: sk-secret.")), "server_refuses", "api_key (HTTP 403)"),
        ((404, error("The model does not exist.")), "server_refuses", "(HTTP 404): The model does not exist."),
        ((429, error("Slow down.")), "server_busy", "HTTP 429"),
        ((429, error("Pay.", code="insufficient_quota")), "quota_spent", "quota"),
        ((500, error("Out of memory.")), "server_failing", "HTTP 500"),
        ((504, b"Gateway Timeout"), "server_failing", "HTTP 504"),
        ((200, b"<html>Sign in</html>"), "server_failing", "replies that are no answer"),
        ((302, b""), "server_refuses", "HTTP 302"),
    ],
)
def test_any_fault_that_the_canary_shares_puts_the_row_off(reply, code, words):
    with pytest.raises(PutOff) as caught:
        ask(lambda body, _: reply, {})
    assert (caught.value.wait.code, caught.value.is_general) == (code, True)
    assert words in caught.value.wait.reason and "sk-secret" not in caught.value.wait.reason
