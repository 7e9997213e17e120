"""What is read from a chat template, with no model."""

from datetime import UTC, datetime

import pytest
from jinja2 import Template

from headrace.jobs.endpoints import thinking
from headrace.jobs.prompts.chat_template import CLOCK, Clock
from headrace.workers.engines.chat_format import THINK_TAGS, ChatFiles, ChatFormat, read
from tests.support.families import templates

OFF_BY_DEFAULT = "Assistant:{% if thinking %}<think>{% else %}</think>{% endif %}"
BY_EFFORT = "[THINK][/THINK] Effort: {{ reasoning_effort or 'none' }}"
BY_BUDGET = "Assistant:{% if thinking_budget == 0 %}<seed:think></seed:think>{% endif %}"
BY_SYSTEM_PROMPT = "Reason in <think></think>, and then answer. Assistant:"


def format_of(template, vocabulary=(), **defaults):
    def render(fields):
        fixed = {"messages": [{"role": "user", "content": "Hi"}], CLOCK: Clock(datetime.now(UTC))}
        return Template(template).render(fixed | defaults | fields.get("chat_template_kwargs", fields))

    return read(ChatFiles(template, vocabulary, render))


@pytest.mark.parametrize(
    ("template", "parser", "has_switch", "by_default", "closing"),
    [
        (templates.QWEN3, THINK_TAGS, True, True, ""),
        (templates.QWEN3_5, THINK_TAGS, True, True, ""),
        (templates.GEMMA, "gemma4", True, False, ""),
        (OFF_BY_DEFAULT, THINK_TAGS, True, False, ""),
        (BY_EFFORT, THINK_TAGS, True, False, ""),
        (BY_BUDGET, "seed_oss", True, True, ""),
        (templates.ALWAYS_THINKING, THINK_TAGS, False, True, "</think>\n\n"),
        (BY_SYSTEM_PROMPT, THINK_TAGS, False, True, "<think>\n\n</think>\n\n"),
        (templates.LLAMA, None, False, False, ""),
    ],
)
def test_how_a_model_thinks_is_read_from_its_template(template, parser, has_switch, by_default, closing):
    found = format_of(template)
    assert (found.reasoning_parser, found.has_switch, found.thinks_by_default) == (parser, has_switch, by_default)
    assert found.closing == closing


def test_tags_in_a_vocabulary_do_not_make_a_model_think():
    found = format_of(templates.INSTRUCT, [thinking.END, "[TOOL_CALLS]"])
    assert (found.reasoning_parser, found.tool_parser) == (THINK_TAGS, "hermes")
    assert not found.thinks({thinking.FIELD: True})


def test_a_model_with_no_template_has_no_format():
    assert read(ChatFiles(None, [thinking.END], lambda _: None)) == ChatFormat()


def test_the_operators_default_is_the_models():
    assert not format_of(templates.QWEN3, enable_thinking=False).thinks({})


@pytest.mark.parametrize(
    "off",
    [
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"reasoning_effort": "none"},
        {"reasoning": {"effort": "none"}},
        {"thinking": {"type": "disabled"}},
    ],
)
def test_a_rows_own_switch_counts_only_where_the_model_has_one(off):
    assert not format_of(templates.QWEN3).thinks(off)
    assert format_of(templates.ALWAYS_THINKING).thinks(off)


def test_a_switch_keeps_the_rows_other_variables():
    switched = format_of(templates.QWEN3).switched({thinking.FIELD: False, "chat_template_kwargs": {"mill": 1}})
    assert switched == {"chat_template_kwargs": thinking.variables(False) | {"mill": 1}}
    low = {"reasoning_effort": "low"}
    assert format_of(BY_EFFORT).switched(low | {thinking.FIELD: True}) == low


@pytest.mark.parametrize(
    ("text", "is_open", "parts"),
    [
        ("<think>\nHm.\n</think>\n\n  Yes.", False, ("Hm.", "  Yes.")),
        ("Hm.</think>Yes, </think>.", True, ("Hm.", "Yes, </think>.")),
        ("\n<think>Hm, and", False, ("Hm, and", None)),
        ("<think>\n\n</think>\n\nYes.", False, (None, "Yes.")),
        ("Write <think>, and then </think>.", False, (None, "Write <think>, and then </think>.")),
    ],
)
def test_thinking_is_split_from_the_answer(text, is_open, parts):
    assert thinking.split(text, is_open) == parts
