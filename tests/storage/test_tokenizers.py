import threading
import time

import pytest
from huggingface_hub import constants

from headrace.base.errors import NoTokenizer, Unavailable
from headrace.base.settings import ModelSettings, Settings
from headrace.jobs.options import JobOptions
from headrace.jobs.tables.kind import TableKind
from headrace.local.stack.process import free_port
from headrace.storage import readers
from headrace.storage.hub import tokenizer as loading
from headrace.storage.readers import tokenizer_of
from tests.support.words import word_tokenizer

# It has only a vocab.txt.
BERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def test_it_comes_from_the_hub_then_from_the_cache_and_an_outage_is_no_refusal(tmp_path, monkeypatch):
    def count(**changes):
        """The hub's library reads its variables into these constants when it is imported."""
        with monkeypatch.context() as patch:
            patch.setattr(time, "sleep", lambda _: None)  # The library waits between its tries.
            for name, value in ({"HF_HUB_CACHE": str(tmp_path)} | changes).items():
                patch.setattr(constants, name, value)
            tokenizer = loading.load(ModelSettings(source=BERT))
        return tokenizer.of_texts([["The Panthers defense"]]), tokenizer.context

    nowhere = f"http://127.0.0.1:{free_port()}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, nowhere)
    down = {"ENDPOINT": nowhere, "HUGGINGFACE_CO_URL_TEMPLATE": template}
    with pytest.raises(NoTokenizer):
        count(HF_HUB_OFFLINE=True)
    with pytest.raises(Unavailable):
        count(**down)
    (tmp_path / "file").touch()
    with pytest.raises(NoTokenizer, match="cannot be saved"):
        count(HF_HUB_CACHE=str(tmp_path / "file"))
    # These are the tokens that transformers gives.
    assert count() == count(**down) == ([[101, 1996, 12915, 3639, 102]], 512)


def test_an_adapter_has_its_bases_and_the_operators_options_win(tmp_path):
    options = {"max_model_len": 7, "chat_template": "{{ mood }} {{ messages[0].content }}"}
    options["default_chat_template_kwargs"] = {"mood": "calm"}
    models = {"base": {"source": word_tokenizer(tmp_path), "vllm": options}, "tuned": {"base": "base", "adapter": "a"}}
    tokenizer = tokenizer_of(Settings(models=models), "tuned")
    assert (tokenizer.context, tokenizer.chat.render({"messages": [{"content": "Hi"}]})) == (7, "calm Hi")


@pytest.mark.parametrize("damaged", ["tokenizer.json", "tokenizer_config.json", None])
def test_a_folder_that_is_damaged_or_elsewhere_is_named(tmp_path, damaged):
    if damaged:
        word_tokenizer(tmp_path / "model")
        (tmp_path / "model" / damaged).write_text("{")
    with pytest.raises(NoTokenizer, match=f"{damaged} is damaged" if damaged else "No tokenizer.json"):
        tokenizer_of(Settings(models={"m": {"source": str(tmp_path / "model")}}), "m")


def test_a_preview_does_without_a_tokenizer_that_is_slow_to_come(tmp_path, monkeypatch):
    came, load = threading.Event(), loading.load
    monkeypatch.setattr(loading, "load", lambda model: came.wait() and load(model))
    monkeypatch.setattr(readers, "_PREVIEW_WAITS_SECONDS", 0.01)
    settings = Settings(models={"m": {"source": word_tokenizer(tmp_path)}})
    kind = TableKind(JobOptions(input="", model="m", prompt="{{ a }}"))
    try:
        assert "has not come" in readers.to_count(settings, kind).doubt
    finally:
        came.set()
    assert tokenizer_of(settings, "m") is readers.to_count(settings, kind).tokenizer
