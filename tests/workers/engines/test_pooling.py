"""What is read from the files of an embedder or a reranker, and how a cut spares a prompt's frame."""

import pytest
from huggingface_hub import constants

from headrace.base.errors import Misconfigured, NoTokenizer, Unavailable
from headrace.base.settings import ModelSettings, Settings
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.prefixes import PromptsUnavailable
from headrace.jobs.prompts.score_template import ScoreTemplate
from headrace.storage import readers
from headrace.storage.hub import model_files
from headrace.storage.hub.embedders import prompts_of
from headrace.workers.engines.pooling import pick
from headrace.workers.engines.vllm.truncation import kept_positions
from tests.support.sentence_models import write, write_embedder, write_reranker
from tests.support.words import word_tokenizer

PAIR = [{"role": "query", "content": "Q"}, {"role": "document", "content": "D"}]


def qwen(folder):
    word_tokenizer(folder)
    return write(folder, {"config.json": {"architectures": ["Qwen3ForCausalLM"]}})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"prompts": {"query": "q: ", "document": "", "passage": "p: "}}, ("q: ", "p: ")),
        ({"prompts": {"query": "q: "}, "default_prompt_name": "query"}, ("q: ", "")),
        ({"prompts": {"any": "a: "}, "default_prompt_name": "any"}, ("a: ", "a: ")),
        ({"prompts": {"any": "a: ", "query": None}}, ("", "")),
        ({"prompts": {"query": "q: "}, "model_type": "CrossEncoder"}, ("", "")),
    ],
)
def test_prompts_come_from_the_models_files(tmp_path, settings, expected):
    assert prompts_of(ModelSettings(source=write_embedder(tmp_path, **settings)))[:2] == expected


@pytest.mark.parametrize(
    "source", ["intfloat/e5-small-v2", "/hub/models--intfloat--multilingual-e5-large/snapshots/1f"]
)
def test_e5_has_the_prompts_of_its_card_even_on_a_remote_server(source):
    remote = ModelSettings(source=source, engine="openai", base_url="http://127.0.0.1:1/v1")
    assert prompts_of(remote)[:2] == ("query: ", "passage: ")
    with pytest.raises(NoTokenizer):
        prompts_of(remote.model_copy(update={"source": "intfloat/multilingual-e5-large-instruct"}))


def test_a_job_is_warned_if_the_models_folder_is_elsewhere(tmp_path):
    settings = Settings(models={"m": {"source": str(tmp_path / "gone")}})
    found = readers.prefixes_of(settings, JobOptions(input="", model="m", task="embed", prompt="{{ a }}"))
    assert not found.by_role and "cannot be read, so none is added" in found.warning


def test_a_file_that_the_cached_copy_lacks_is_fetched_and_only_a_loaded_copy_does_without(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--a--b", "f" * 40
    snapshot = repository / "snapshots" / commit
    word_tokenizer(snapshot)
    write(repository, {"refs/main": commit})
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    hub = write_embedder(tmp_path / "hub", prompts={"query": "q: "})
    monkeypatch.setattr(model_files, "hf_hub_download", lambda _, name, revision: f"{hub}/{name}")
    assert prompts_of(ModelSettings(source="a/b")).query == "q: "

    def down(*_, **__):
        raise Unavailable("The hub is down.")

    monkeypatch.setattr(model_files, "hf_hub_download", down)
    options = JobOptions(input="", model="m", task="embed", prompt="{{ a }}")
    with pytest.raises(PromptsUnavailable, match="input_type none"):
        readers.prefixes_of(Settings(models={"m": {"source": "a/b"}}), options)
    (snapshot / "model.safetensors").touch()
    assert prompts_of(ModelSettings(source="a/b")).query == ""


@pytest.mark.parametrize(
    ("name", "card", "own", "overrides"),
    [
        ("a", "Trained with MatryoshkaLoss.", {"x": 1}, {"is_matryoshka": True, "x": 1}),
        ("Qwen3-Embedding-0.6B", "", {}, {"is_matryoshka": True}),
        ("a", "An embedder.", {}, None),
        ("a", "MRL Support", '{"is_matryoshka": false}', None),
    ],
)
def test_dimensions_are_allowed_for_a_model_that_was_trained_for_them(tmp_path, name, card, own, overrides):
    qwen(tmp_path / name)
    model = ModelSettings(source=write_embedder(tmp_path / name, card), vllm={"hf_overrides": own})
    assert pick(model).options.get("hf_overrides") == overrides


def test_what_is_picked_joins_the_operators_dotted_overrides(tmp_path):
    qwen(tmp_path)
    source = write_embedder(tmp_path, "MRL")
    assert pick(ModelSettings(source=source, vllm={"hf_overrides.x": 1})).options == {
        "hf_overrides.is_matryoshka": "true"
    }
    assert pick(ModelSettings(source=source, vllm={"hf_overrides.is_matryoshka": False})).options == {}


def test_a_rerankers_tokens_and_template_come_from_its_files(tmp_path):
    qwen(tmp_path)
    options, phrases = pick(ModelSettings(source=write_reranker(tmp_path, 4, 5)))
    assert options["hf_overrides"]["classifier_from_token"] == ["w0", "w1"]
    assert phrases["score"] == "from the logit of 'w1' against 'w0'"
    assert (
        ScoreTemplate(options["chat_template"], {}).render(PAIR, {}).startswith("<|im_start|>Task: Find it.\nQuery: Q")
    )
    assert "chat_template" not in pick(ModelSettings(source=str(tmp_path), vllm={"chat_template": "{{ a }}"})).options
    with pytest.raises(Misconfigured, match="true_token_id"):
        pick(ModelSettings(source=write_reranker(tmp_path, 4, 10**6)))


def test_qwen3_rerankers_first_layout_is_known_by_name_and_a_chat_model_is_left_alone(tmp_path):
    source = qwen(tmp_path / "Qwen3-Reranker-0.6B")
    options, _ = pick(ModelSettings(source=source))
    assert options["hf_overrides"] == {
        "architectures": ["Qwen3ForSequenceClassification"],
        "classifier_from_token": ["no", "yes"],
        "method": "from_2_way_softmax",
    }
    prompt = ScoreTemplate(options["chat_template"], {}).render(PAIR, {"instruction": "I"})
    assert prompt.endswith(
        "<Instruct>: I\n<Query>: Q\n<Document>: D<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )
    assert pick(ModelSettings(source=source, vllm={"runner": "generate"})) == ({}, {})
    assert pick(ModelSettings(source=qwen(tmp_path / "Qwen3-0.6B"))) == ({}, {})


@pytest.mark.parametrize(
    ("texts", "limit", "side", "kept"),
    [
        (["ab", "cdefgh"], 8, "right", "[ab|cde]"),
        (["ab", "aaaagh"], 8, "left", "[ab|agh]"),
        (["abcdef", "gh"], 8, "right", "[abc|gh]"),
        (["abcdef", "ghijklm"], 8, "right", "[ab|ghi]"),
        (["ab", "c"], 8, "left", "[ab|c]"),
    ],
)
def test_the_longer_text_is_cut_first_and_the_frame_stays(texts, limit, side, kept):
    def encode(pair):
        return list(f"[{'|'.join(pair)}]".encode())

    tokens = encode(texts)
    assert bytes(tokens[position] for position in kept_positions(tokens, texts, encode, limit, side)).decode() == kept
    with pytest.raises(ValueError, match="no room for text: the model's special tokens and template take 3"):
        kept_positions(tokens, texts, encode, 4, side)
