"""Each family of models, by its name alone, on vLLM's real model class, cache and parsers."""

import json
from functools import cache
from itertools import product

import pytest

from headrace.jobs.endpoints import COMPLETIONS, MESSAGES, RESPONSES, confidence, opening, thinking
from headrace.local.install.builds import CPU_VERSION
from tests.support.families import models
from tests.support.real import run_on

# Triton's interpreter takes a minute over gpt-oss's vocabulary, and over the hundreds of tokens of a loop.
ON_THE_CPU_ENGINE = ("gpt-oss", "r1")
OPTIONS = {"load_format": "dummy", "kv_cache_memory_bytes": 2**25, "max_num_seqs": 8, "block_size": 64}

LABELS = ["".join(letters) for letters in product("abcd", repeat=3)]
CHOICE = {"structured_outputs": {"choice": LABELS}}
ON, OFF = {thinking.FIELD: True}, {thinking.FIELD: False}
SCHEMA = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "mill", "parameters": SCHEMA}}]
# Each outweighs the template around it, so that random weights give it an answer of its own.
TEXTS = [piece * 50 for piece in ("Wh", "7.", "q?", "K-")]
# The ids of the letter z, and of <think>, which </think> follows.
Z, THINK = 89, 258


def chat(text="Hi", system=None, **fields):
    messages = [{"role": "system", "content": system}] if system else []
    return {"messages": [*messages, {"role": "user", "content": text}], "temperature": 0, "max_tokens": 3} | fields


def written(text, **fields):
    """A row whose answer is this text, if nothing stops it."""
    return chat(max_tokens=None, structured_outputs={"choice": [text]}, n=1, **OFF, **fields)


OPENED = {"structured_outputs": {"choice": ["ab", "Ac", "b"]}, opening.FIELD: ['It is "', '".', [["Ac", "ac"]]]}
EVERY_FAMILY = {text: chat(text, max_tokens=8, **CHOICE, **OFF) for text in TEXTS} | {
    "scored": chat(max_tokens=8, structured_outputs={"choice": ["a", "b"]}, **OFF, **{confidence.FIELD: "labels"}),
    "opened": chat(max_tokens=8, **OPENED, **OFF),
}
THINKS_FIRST = {"max_tokens": 24, "return_token_ids": True, "thinking_token_budget": 3, **CHOICE}
ZEROS = "[" + ", ".join(["0"] * 150) + "]"
TABLE = "".join(f"| {n} | 0 | 0 | none |\n" for n in range(30))
LOOPING = {"max_tokens": 700, "logit_bias": {Z: 100}, **OFF}
OTHER_ENDPOINTS = {
    "message": {"endpoint": MESSAGES, "is_batch": True, **chat()},
    "response": {"endpoint": RESPONSES, "is_batch": True, "input": "Hi", "max_output_tokens": 6, "temperature": 0},
}
ROWS = {
    "qwen3": {
        # The penalty keeps it from opening the tag twice.
        "thought": chat(
            logit_bias={THINK: 100, Z: 85, Z - 1: 80, Z - 2: 75}, repetition_penalty=2, **THINKS_FIRST, **ON
        ),
        "batch": chat(logit_bias={THINK: 100}, is_batch=True),
        "no_think": chat(system="/no_think", logit_bias={Z: 100}),
        "no_think label": chat(system="/no_think", max_tokens=8, is_batch=True, **CHOICE),
        "completion": {"endpoint": COMPLETIONS, "prompt": "Hi", "temperature": 0, **CHOICE},
    },
    "qwen3.5": {
        "thought": chat(logit_bias={Z: 100}, **THINKS_FIRST, **ON),
        "opened thought": chat(logit_bias={Z: 100}, **THINKS_FIRST | OPENED, **ON),
        "unfinished": chat(logit_bias={Z: 100}),
        "free": chat(logit_bias={Z: 100}, **OFF),
    },
    "r1": {
        "thought": chat(logit_bias={Z: 100}, is_batch=True, **THINKS_FIRST),
        "unfinished": chat(logit_bias={Z: 100}),
        "free": chat(logit_bias={Z: 100}, **OFF),
        **OTHER_ENDPOINTS,
        "scored thought": chat(**CHOICE, **{confidence.FIELD: "answer"}),
        "loop": chat(**LOOPING),
        "wanted loop": chat(**LOOPING, repetition_detection=None),
        "batch's loop": chat(**LOOPING, is_batch=True),
        "zeros": written(ZEROS),
        "table": written(TABLE),
    },
    "granite4": {
        "free": chat(logit_bias={Z: 100}),
        "response": {"endpoint": RESPONSES, "input": "Hi", "max_output_tokens": 16, "temperature": 0, **CHOICE},
    },
    "llama": OTHER_ENDPOINTS,
    "gemma": {"on": chat(**ON)},
    "gpt-oss": {"on": chat(**ON)},
    "mistral": {"free": chat(logit_bias={ord("z") + 32: 100}), "thought": chat(logit_bias={22: 100})},
}
HERMES_CALL = '<tool_call>{"name": "mill", "arguments": {"a": 1}}</tool_call>'
CALLS = {
    "qwen3": "<think>\nHm.</think>\n\n" + HERMES_CALL,
    "qwen3.5": "<tool_call>\n<function=mill>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>",
    "granite4": HERMES_CALL,
    "llama": '{"name": "mill", "parameters": {"a": 1}}',
    "gemma": "<|tool_call>call:mill{a:1}<tool_call|>",
    "gpt-oss": '<|channel|>commentary to=functions.mill <|constrain|>json<|message|>{"a": 1}<|call|>',
    "mistral": '[TOOL_CALLS]mill[ARGS]{"a": 1}',
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory, version):
    """What a family's model made of its rows. Each model is loaded once."""

    @cache
    def run(family):
        folder = tmp_path_factory.mktemp("family")
        model = {"source": str(models.write(family, folder / "model")), "vllm": OPTIONS}
        rows = EVERY_FAMILY | ROWS[family] | ({"tools": chat(tools=TOOLS)} if family in CALLS else {})
        prompts = [name for name in ("scored", "on") if name in rows]
        asked = {"model": model, "rows": rows, "prompts": prompts, "tools": TOOLS, "written": CALLS.get(family)}
        (folder / "asked.json").write_text(json.dumps(asked))
        release = CPU_VERSION if family in ON_THE_CPU_ENGINE else version
        return run_on(release, "-m", "tests.support.families", folder / "asked.json")

    return run


def choice(found, row):
    return found["replies"][row]["choices"][0]


def said(found, row):
    message = choice(found, row)["message"]
    return message["reasoning"], message["content"]


@pytest.mark.parametrize(
    ("family", "off"),
    [
        ("qwen3", set()),
        ("r1", set()),
        ("qwen3.5", {"prefixes"}),
        ("granite4", {"prefixes"}),
        ("llama", set()),
        ("gemma", set()),
        ("gpt-oss", {"chat"}),
        ("mistral", {"chat", "completions"}),
    ],
)
def test_the_shortcuts_that_suit_a_family_are_on(ran, family, off):
    states = {name: shortcut["state"] for name, shortcut in ran(family)["shortcuts"].items()}
    assert states == {
        name: "off" if name in off else "on"
        for name in ("labels", "extraction", "chat", "completions", "prefixes", "bulk")
    }


@pytest.mark.parametrize("family", ROWS)
def test_a_shortcut_gives_the_usual_answers(ran, family):
    found = ran(family)
    assert found["usual"].keys() >= EVERY_FAMILY.keys()
    for row, usual in found["usual"].items():
        quick, (theirs,) = choice(found, row).copy(), usual["choices"]
        for field in ("scores", "confidence") if row == "scored" else ():
            assert quick.pop(field) == pytest.approx(theirs.pop(field), abs=0.05)
        assert quick == theirs, row
        ours, theirs = (reply["usage"]["completion_tokens_details"] for reply in (found["replies"][row], usual))
        assert ours == theirs
    labels = {said(found, text)[1] for text in TEXTS}
    assert labels <= set(LABELS)
    assert len(labels) > 1
    assert said(found, "opened")[1] in OPENED["structured_outputs"]["choice"]


@pytest.mark.parametrize("family", CALLS)
def test_a_familys_tool_calls_are_read(ran, family):
    ((name, arguments),) = ran(family)["tool_calls"]
    assert (name, int(arguments["a"])) == ("mill", 1)
    assert ran(family)["replies"]["tools"]["usage"]["completion_tokens"] > 0


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "r1"])
def test_choices_apply_after_the_thinking(ran, family):
    thought, answer = said(ran(family), "thought")
    assert thought
    assert answer in LABELS
    # A token is a byte: two new lines, the opening, the label and the end.
    tokens = choice(ran(family), "thought")["token_ids"]
    assert len(tokens[tokens.index(THINK + 1) + 1 :]) == len(f"\n\nAnswer: {answer}") + 1
    assert 0 < ran(family)["replies"]["thought"]["usage"]["completion_tokens_details"]["reasoning_tokens"] <= 5


def test_an_opening_follows_the_thinking(ran):
    thought, answer = said(ran("qwen3.5"), "opened thought")
    assert thought
    assert answer in OPENED["structured_outputs"]["choice"]


@pytest.mark.parametrize("family", ["qwen3.5", "r1"])
def test_thinking_that_is_cut_off_is_no_answer_and_thinking_can_be_turned_off(ran, family):
    assert said(ran(family), "unfinished") == ("zzz", None)
    assert said(ran(family), "free") == (None, "zzz")


def test_a_batchs_row_thinks_as_its_model_likes(ran):
    assert said(ran("qwen3"), "batch") == ("<think><think>", None)
    assert said(ran("mistral"), "thought") == ("[THINK][THINK]", None)


@pytest.mark.parametrize(("family", "kinds"), [("r1", ["thinking", "reasoning"]), ("llama", ["text", "message"])])
def test_a_message_and_a_response_have_their_thinking_apart(ran, family, kinds):
    replies = ran(family)["replies"]
    assert [part["type"] for part in replies["message"]["content"] + replies["response"]["output"]] == kinds


def test_an_answer_with_no_thinking_is_kept_and_constrained(ran):
    assert said(ran("qwen3"), "no_think") == said(ran("granite4"), "free") == said(ran("mistral"), "free")
    assert said(ran("qwen3"), "no_think") == (None, "zzz")
    assert said(ran("qwen3"), "no_think label")[1] in LABELS
    assert choice(ran("qwen3"), "completion")["text"] in LABELS
    assert ran("granite4")["replies"]["response"]["output"][0]["content"][0]["text"] in LABELS


@pytest.mark.parametrize(
    ("family", "ending"),
    [
        ("qwen3", "assistant\n<think>\n\n</think>\n\n"),
        ("r1", "assistant\n<think>\n</think>\n\n"),
        ("gemma", "model\n<|channel>thought\n<channel|>"),
        ("gpt-oss", "<|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_a_label_is_read_where_the_answer_begins(ran, family, ending):
    assert ran(family)["prompts"]["scored"].endswith(ending)


def test_think_turns_thinking_on(ran):
    assert ran("gemma")["prompts"]["on"].startswith("<|think|>")
    assert ran("gpt-oss")["prompts"]["on"].endswith("<|start|>assistant")


def test_confidence_is_refused_for_a_row_that_thinks(ran):
    assert "Set think to false" in ran("r1")["replies"]["scored thought"]["error"]["message"]


def test_a_prompt_has_its_jobs_date(ran):
    assert ran("llama")["prompts"]["scored"].startswith("Today is 29 Feb 2020.")
    assert "Current date: 2020-02-29" in ran("gpt-oss")["prompts"]["scored"]


def test_a_loop_in_a_table_job_is_stopped_unless_params_allow_it(ran):
    found = ran("r1")
    endings = {row: choice(found, row)["finish_reason"] for row in ("loop", "wanted loop", "batch's loop")}
    assert endings == {"loop": "repetition", "wanted loop": "length", "batch's loop": "length"}
    assert found["replies"]["loop"]["usage"]["completion_tokens"] == models.CONTEXT // 2


def test_honest_repetition_is_spared(ran):
    assert said(ran("r1"), "zeros") == (None, ZEROS)
    assert said(ran("r1"), "table") == (None, TABLE)


def test_the_profile_says_what_was_picked(ran):
    profile = ran("qwen3.5")["profile"]
    assert profile["thinking"] == "on unless turned off, read by the parser think_tags"
    assert profile["tool calls"] == "read by the parser qwen3_coder"


def test_answers_from_before_a_parser_was_picked_are_of_another_pin(ran):
    assert ran("qwen3")["pin"]["reasoning_parser"] == "think_tags"
    assert "reasoning_parser" not in ran("granite4")["pin"]
