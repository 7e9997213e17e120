"""What a job with choices or a schema adds to its requests."""

import json

import pytest

from headrace.jobs.closed_values import closed_values
from headrace.jobs.endpoints import opening
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.fitting import how_to_cut
from headrace.jobs.prompts.prompter import Prompter
from headrace.jobs.prompts.spelling import respellings
from tests.formats.tables.test_reading import open_table

SCHEMA = {"type": "object", "properties": {"né": {"type": "string", "description": "The name at birth."}}}


def body_of(row=None, **asked):
    row = row or {"text": "Lost"}
    options = JobOptions(input="", model="m", **{"prompt": "Topic? {{ text }}"} | asked)
    return Prompter(options, open_table(json.dumps(row), options.names())).body(row)[0]


def turns(body):
    return [(message["role"], message["content"]) for message in body["messages"]]


def test_the_labels_are_listed_and_rehearsed_ahead_of_the_row():
    body = body_of(system="Be exact.", choices=["lost_card", "Other"])
    assert turns(body) == [
        ("system", "Be exact."),
        ("user", 'Answer with one of these labels: "lost_card", "other".\n\nlost card'),
        ("assistant", 'The label that fits best is "lost_card".'),
        ("user", "other"),
        ("assistant", 'The label that fits best is "other".'),
        ("user", "Topic? Lost"),
    ]
    assert body["structured_outputs"] == {"choice": ["lost_card", "Other"]}
    assert body[opening.FIELD] == ('The label that fits best is "', '".', (("Other", "other"),))


@pytest.mark.parametrize(
    ("labels", "asked"),
    [(["Yes", "No", "unsure"], '"Yes" or "No" or "Unsure"'), (["true", "false"], '"true" or "false"'), (["1"], '"1"')],
)
def test_short_answers_follow_the_question_and_are_not_rehearsed(labels, asked):
    body = body_of(choices=labels)
    assert turns(body) == [("user", f"Topic? Lost\n\nAnswer {asked}.")]
    assert body[opening.FIELD].before == '{"answer": "'


def test_descriptions_reach_the_model_and_are_no_template():
    body = body_of(choices={"card": "about {{ text }}", "other": None})
    listed = 'Answer with one of these labels:\n"card": about {{ text }}\n"other"'
    assert turns(body)[0] == ("user", f"{listed}\n\nabout {{{{ text }}}}")
    assert body["structured_outputs"] == {"choice": ["card", "other"]}


def test_many_labels_are_only_listed_and_too_many_not_even_that():
    (_, listed), *rest = turns(body_of(choices=[f"no_{n}" for n in range(21)]))
    assert listed.endswith('"no 19", "no 20".')
    assert rest == [("assistant", "I will."), ("user", "Topic? Lost")]
    assert turns(body_of(choices=list(map(str, range(5000))))) == [("user", "Topic? Lost")]


def test_a_prompt_that_is_too_long_is_blamed_on_a_long_list_of_labels_too():
    few, many = (JobOptions(input="", model="m", prompt="{{ a }}", choices=[*map(str, range(n))]) for n in (20, 500))
    assert ("--no-instruct" in how_to_cut(few), "--no-instruct" in how_to_cut(many)) == (False, True)


def test_a_schema_is_told_with_its_descriptions():
    body = body_of(schema=SCHEMA)
    told = f"Answer in JSON that follows this schema: {json.dumps(SCHEMA, ensure_ascii=False)}"
    assert (turns(body), opening.FIELD in body) == ([("user", f"Topic? Lost\n\n{told}")], False)


def test_a_long_schema_goes_ahead_of_the_row():
    ((_, asked),) = turns(body_of(schema=SCHEMA | {"description": "Long. " * 100}))
    assert asked.startswith("Answer in JSON") and asked.endswith('Long. "}\n\nTopic? Lost')


def test_a_conversation_keeps_its_system_message_first():
    chat = [{"role": "system", "content": "S"}, {"role": "user", "content": [{"type": "text", "text": "U"}]}]
    system, (role, parts) = turns(body_of({"chat": chat}, prompt=None, messages="chat", schema=SCHEMA))
    assert (system, role, [part["text"][:14] for part in parts]) == (("system", "S"), "user", ["U", "Answer in JSON"])


@pytest.mark.parametrize(
    "asked", [{}, {"choices": ["a", "B"], "instruct": False}, {"schema": SCHEMA, "instruct": False}]
)
def test_nothing_is_added_without_instruct_or_a_constraint(asked):
    body = body_of(**asked)
    assert (turns(body), opening.FIELD in body) == ([("user", "Topic? Lost")], False)


@pytest.mark.parametrize(
    ("asked", "temperature"),
    [
        ({"choices": ["a"]}, 0),
        ({"schema": SCHEMA, "instruct": False}, 0),
        ({"choices": ["a"], "params": {"n": 1}}, 0),
        ({"choices": ["a"], "params": {"temperature": 0.5}}, 0.5),
        ({"choices": ["a"], "params": {"n": 2}}, "unset"),
        ({"choices": ["a"], "params": {"temperature": None}}, "unset"),
        ({}, "unset"),
    ],
)
def test_a_constrained_answer_is_greedy_unless_the_job_says_otherwise(asked, temperature):
    assert body_of(**asked).get("temperature", "unset") == temperature


@pytest.mark.parametrize(
    ("labels", "respelled"),
    [
        (["card", "Refund_late", "ATM"], {"card": "Card"}),
        (["card", "cash", "Refund_late", "ATM", "fee"], {"Refund_late": "refund_late", "ATM": "atm"}),
        (["Sales", "HR", "other", "URGENT", "404", "其他"], {"other": "Other", "URGENT": "Urgent"}),
        (["A", "B", "C", "none"], {"none": "None"}),
        (["YES", "NO", "MAYBE"], {}),
        (["iPhone", "lost PIN"], {}),
        (["POSITIVE", "NEGATIVE", "Mixed"], {"Mixed": "MIXED"}),
        (["us", "US", "them"], {}),
    ],
)
def test_labels_are_shown_in_their_commonest_case(labels, respelled):
    assert respellings(labels) == respelled


def test_labels_that_would_come_out_alike_keep_their_underscores():
    assert respellings(["a_b", "a b", "c_d", "_"], as_words=True) == {"c_d": "c d"}


@pytest.mark.parametrize(
    ("answer", "label"),
    [('It is "other".', "Other"), ('\nIt is "12"".', '12"'), ('It is "other"', "Other"), ('It is "oth', "oth")],
)
def test_a_label_comes_back_as_its_user_spelled_it(answer, label):
    assert opening.Opening('\n\nIt is "', '".', (("Other", "other"),)).label_in(answer) == label


def test_the_closed_properties_of_a_schema_as_pydantic_writes_it():
    properties = {
        "mood": {"$ref": "#/$defs/Mood"},
        "urgent": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "note": {"anyOf": [{"const": "none"}, {"type": "string"}]},
        "kind": {"const": "ticket"},
    }
    schema = {"type": "object", "properties": properties, "$defs": {"Mood": {"enum": ["glad", "sad"]}}}
    assert closed_values(schema) == [("mood", ["glad", "sad"]), ("urgent", [True, False, None])]
    assert closed_values({"enum": [1, 2]}) == [(None, [1, 2])]
