"""`truncate` and `chunk` with no size, and an embedder's prompts, with no service."""

import json

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from headrace.base.errors import BadRequest, BadRow
from headrace.base.settings import ModelSettings, Settings
from headrace.jobs.options import Chunking, JobOptions, Truncation
from headrace.jobs.prompts.fitting import Fitter
from headrace.jobs.prompts.prefixes import EmbedderPrompts, Prefixes
from headrace.jobs.prompts.prompter import Prompter, PromptModel
from headrace.jobs.prompts.tokenizer import Tokenizer
from headrace.jobs.tables.checks import check_options
from headrace.storage.hub.tokenizer import load
from tests.formats.tables.test_reading import open_table
from tests.support.sentence_models import write_reranker
from tests.support.words import CONTEXT, word_tokenizer, words
from tests.workers.engines.test_tokenizing import FAMILIES, WORDS

FIT = Truncation("text")


def prompter(tokenizer=None, context=None, prompts=None, settings=None, **asked):
    options = JobOptions(input="", model="m", **{"prompt": "{{ text }}", **asked})
    fitter = tokenizer and Fitter(options, settings or Settings(), tokenizer, context)
    model = PromptModel(tokenizer, Prefixes.of(prompts or EmbedderPrompts(), options), fitter)
    return Prompter(options, open_table(json.dumps({"text": ""}), options.names()), model=model)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return load(ModelSettings(source=word_tokenizer(tmp_path_factory.mktemp("words"))))


@FAMILIES
def test_the_whole_prompt_fits_with_its_special_tokens_and_one_that_fits_is_not_cut(family):
    backend = family()
    backend.post_processor = tokenizers.processors.TemplateProcessing(single="$A <end>", special_tokens=[("<end>", 0)])
    asked = {"task": "embed", "prompt": "A{{ text }}.", "truncate": FIT}
    fitting = prompter(Tokenizer(backend), 30, EmbedderPrompts(passage="p: "), **asked)

    @given(st.lists(st.sampled_from(WORDS), max_size=40).map("".join))
    def check(text):
        body, was_cut = fitting.body({"text": text})
        assert text.startswith(body["input"].removeprefix("p: A").removesuffix("."))
        assert (20 if was_cut else 0) < len(backend.encode(body["input"])) <= 30
        assert was_cut == (len(backend.encode(f"p: A{text}.")) > 30)

    check()


@pytest.mark.parametrize(
    ("asked", "answer_tokens"),
    [
        ({}, CONTEXT // 4),
        ({"params": {"max_tokens": 5}}, 5),
        ({"params": {"max_tokens": 1000}}, CONTEXT // 2),
        ({"settings": Settings(models={"m": {"source": "m", "default_max_tokens": 7}})}, 7),
        ({"choices": ["a", "b c"], "instruct": False, "params": {"max_tokens": 1000}}, 18),
    ],
)
def test_a_chat_has_room_for_its_template_and_its_answer(tokenizer, asked, answer_tokens):
    body, _ = prompter(tokenizer, system="Be brief", truncate=FIT, **asked).body({"text": words(0, 900)})
    assert len(tokenizer.chat.render(body).split()) == CONTEXT - answer_tokens


def test_a_column_that_is_used_twice_shares_the_room(tokenizer):
    fitting = prompter(tokenizer, 9, task="embed", prompt="{{ text }} and {{ Text }}", truncate=FIT)
    assert fitting.body({"text": words(0, 20)})[0]["input"].split() == f"{words(0, 4)} and {words(0, 4)}".split()


def test_a_document_gets_what_its_query_and_the_rerankers_template_leave(tmp_path):
    word_tokenizer(tmp_path)
    tokenizer = load(ModelSettings(source=write_reranker(tmp_path, 1, 2)))
    fitting = prompter(tokenizer, 20, task="rerank", query="{{ q }}", truncate=FIT)
    body, was_cut = fitting.body({"q": words(0, 4), "text": words(0, 30)})
    assert was_cut and len(body["documents"][0].split()) == 9
    with pytest.raises(BadRow, match="has 27 tokens even without 'text', and the model's context holds 20"):
        fitting.body({"q": words(0, 20), "text": "a"})


@pytest.mark.parametrize(
    ("asked", "fault"),
    [
        ({"truncate": FIT, "images": ["photo"]}, "images and sounds cannot be counted"),
        ({"chunk": Chunking("text"), "system": "{{ title }}"}, "uses other columns too"),
        ({"input_type": "query"}, "no input_type. That is for embed"),
    ],
)
def test_options_that_cannot_work_are_refused(asked, fault):
    with pytest.raises(BadRequest, match=fault):
        check_options(JobOptions(input="", model="", prompt="{{ text }}", **asked))


@pytest.mark.parametrize(
    ("prompt", "cell", "text"),
    [
        ("{{ text }}", "a", "title: none | text: a"),
        ("About {{ text }}", "a", "title: none | text: About a"),
        ("title: {{ text }} | text: b", "a", "title: a | text: b"),
        ("Instruct: Find a poem\nQuery:{{ text }}", "a", "Instruct: Find a poem\nQuery:a"),
        ("{{ text }}", "Instruct: Search\nQuery:a", "Instruct: Search\nQuery:a"),
        ("{{ text }}", "title: a", "title: none | text: title: a"),
    ],
)
def test_a_prompt_that_the_user_wrote_is_not_doubled(prompt, cell, text):
    prompts = EmbedderPrompts("Instruct: Search\nQuery:", "title: none | text: ")
    assert prompter(prompts=prompts, task="embed", prompt=prompt).body({"text": cell})[0]["input"] == text


def test_an_embedder_that_reranks_gets_both_prompts():
    reranking = prompter(prompts=EmbedderPrompts("query: ", "passage: "), task="rerank", query="Why?")
    body, _ = reranking.body({"text": "a"})
    assert (body["query"], body["documents"]) == ("query: Why?", ["passage: a"])


@pytest.mark.parametrize(
    ("prompt", "kept"),
    [
        ("{% if text %}a b c {{ text }}{% else %}{{ text }}{% endif %}", 9),
        ("{% for i in range(3) %}{{ text | trim }} {% endfor %}", 4),
    ],
)
def test_tags_get_the_room_that_they_really_take(tokenizer, prompt, kept):
    body, was_cut = prompter(tokenizer, 12, task="embed", prompt=prompt, truncate=FIT).body({"text": words(0, 50)})
    assert was_cut and len(body["input"].split()) == 12
    assert body["input"].split()[-kept:] == words(0, kept).split()


def test_a_null_with_a_default_is_not_cut(tokenizer):
    fitting = prompter(tokenizer, 12, task="embed", prompt="{{ text | default('none') }}", truncate=FIT)
    body, was_cut = fitting.body({"text": None})
    assert (body["input"], was_cut) == ("none", False)


def test_chunks_need_a_size_beside_tags_or_filters():
    with pytest.raises(BadRequest, match="has tags or filters"):
        check_options(JobOptions(input="", model="", prompt="{{ text | trim }}", chunk=Chunking("text")))


def test_a_prompt_that_a_condition_wrote_is_not_doubled():
    prompt = "{% if text == 'a' %}title: A | text: {% endif %}{{ text }}"
    embedding = prompter(prompts=EmbedderPrompts("", "title: none | text: "), task="embed", prompt=prompt)
    texts = [embedding.body({"text": text})[0]["input"] for text in "ab"]
    assert texts == ["title: A | text: a", "title: none | text: b"]
