import json
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.records import Reply, Result

SCHEMA = {"properties": {"why": {"type": "string"}, "n": {"type": "integer"}, "ok": {"type": "boolean"}}}
objects = st.builds(
    lambda *values: dict(zip(SCHEMA["properties"], values, strict=True)),
    st.sampled_from("wxyz"),
    st.integers(0, 2),
    st.booleans(),
)


def voted(texts, finishes=None, **asked):
    options = JobOptions(input="", model="", params={"n": len(texts)}, vote=True, **asked)
    pairs = zip(texts, finishes or ["stop"] * len(texts), strict=True)
    choices = [{"message": {"content": text}, "finish_reason": finish} for text, finish in pairs]
    reader = ReplyReader(options, extras=options.extras())
    answer = reader.read(Result(1, b"", Reply(200, json.dumps({"choices": choices}).encode())))
    return answer.output, reader.confidence(answer)


@settings(max_examples=80)
@given(samples=st.lists(objects, min_size=2, max_size=7), data=st.data())
def test_each_property_gets_its_commonest_value_in_any_order_of_the_samples(samples, data):
    output, confidence = voted(list(map(json.dumps, samples)), schema=SCHEMA)
    assert (output, confidence) == voted(list(map(json.dumps, data.draw(st.permutations(samples)))), schema=SCHEMA)
    votes = {name: Counter(sample[name] for sample in samples) for name in SCHEMA["properties"]}
    assert all(votes[name][value] == max(votes[name].values()) for name, value in json.loads(output).items())
    assert confidence == min(max(votes[name].values()) for name in ("n", "ok")) / len(samples)


def test_a_reason_comes_from_a_sample_that_won():
    samples = [{"why": "a", "n": 1, "ok": True}, {"why": "b", "n": 2, "ok": True}, {"why": "c", "n": 2, "ok": True}]
    assert voted(list(map(json.dumps, samples)), schema=SCHEMA) == (json.dumps(samples[1]), 2 / 3)


def test_a_tie_goes_to_the_first_of_the_choices_or_else_of_the_alphabet():
    assert voted(["a", "z"], choices=["z", "a"]) == ("z", 0.5)
    assert voted(["z", "a"]) == ("a", 0.5)


def test_text_that_was_cut_off_votes_only_if_all_was():
    assert voted(["a", "a", "b"], ["length", "length", "stop"]) == ("b", 1 / 3)
    assert voted(["a", "b", "b"], ["length"] * 3) == ("b", 2 / 3)


def test_a_list_of_steps_does_not_lower_the_confidence_and_text_comes_back_trimmed():
    schema = {"properties": {"steps": {"type": "array", "items": {"type": "string"}}, "answer": {"type": "integer"}}}
    assert voted([json.dumps({"steps": [step], "answer": 7}) for step in "abc"], schema=schema)[1] == 1
    assert voted([" a", "a\n"]) == ("a", 1)
