"""Loads a model's tokenizer from its folder or the hub, with none of its weights."""

import json
from contextlib import suppress
from pathlib import Path

import tokenizers
from jinja2 import TemplateError

from headrace.base.errors import NoTokenizer
from headrace.base.settings import ModelSettings
from headrace.jobs.prompts.chat_template import ChatTemplate
from headrace.jobs.prompts.score_template import ScoreTemplate
from headrace.jobs.prompts.tokenizer import Tokenizer
from headrace.storage.hub import rerankers
from headrace.storage.hub.model_files import ModelFiles, check_is_source


def load(model: ModelSettings) -> Tokenizer:
    """Raises NoTokenizer, or Unavailable."""
    files = _files_of(model)
    config = files.json("tokenizer_config.json")
    chat, context = _chat(model, files, config), _context(model, files, config)
    pair = _pair(model, files, config)
    # The vocabulary is downloaded last, so a cache that has it has the other files too.
    return Tokenizer(_backend(files, config), chat, context, pair)


def _files_of(model: ModelSettings) -> ModelFiles:
    if model.tokenizer:
        return ModelFiles(model.tokenizer, None)
    check_is_source(model)
    revision = model.vllm_option("tokenizer_revision") or model.vllm_option("revision")
    return ModelFiles(model.vllm_option("tokenizer") or model.source, revision)


def _backend(files: ModelFiles, config: dict[str, object]) -> tokenizers.Tokenizer:
    if path := files.path("tokenizer.json"):
        try:
            return tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises a plain Exception.
            raise NoTokenizer(f"Its tokenizer.json is damaged: {error}.") from None
    if path := files.path("vocab.txt"):  # The older BERT models have only this file.
        lowers = config.get("do_lower_case", True)
        return tokenizers.Tokenizer.from_str(tokenizers.BertWordPieceTokenizer(str(path), lowercase=lowers).to_str())
    raise NoTokenizer("No tokenizer.json is in a folder of that name, or on the hub, where it may need HF_TOKEN.")


def _chat(model: ModelSettings, files: ModelFiles, config: dict[str, object]) -> ChatTemplate | None:
    source = _own_template(model) if model.vllm_option("chat_template") else files.chat_template()
    special = _special_tokens(config)
    defaults = model.vllm_option("default_chat_template_kwargs") or {}
    with suppress(TemplateError, TypeError, ValueError):
        if source:
            return ChatTemplate(source, special | (json.loads(defaults) if isinstance(defaults, str) else defaults))
    return None


def _pair(model: ModelSettings, files: ModelFiles, config: dict[str, object]) -> ScoreTemplate | None:
    source = _own_template(model) or rerankers.score_template(model, files)
    with suppress(TemplateError):
        if source:
            return ScoreTemplate(source, _special_tokens(config))
    return None


def _special_tokens(config: dict[str, object]) -> dict[str, object]:
    return {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }


def _own_template(model: ModelSettings) -> str | None:
    """The template in the model's settings, which is a file's name or the text itself."""
    given = model.vllm_option("chat_template") or ""
    with suppress(OSError):
        return Path(given).read_text()
    return str(given) if "{" in given else None


def _context(model: ModelSettings, files: ModelFiles, config: dict[str, object]) -> int | None:
    """The context length by the model's files. A worker's own figure is used in its place once there is one."""
    given = model.vllm_option("max_model_len")
    if type(given) is int and given > 0:
        return given
    text = files.json("config.json")
    if isinstance(nested := text.get("text_config"), dict):
        text = nested or text
    stated = [
        text.get("max_position_embeddings") or text.get("n_positions"),
        files.json("sentence_bert_config.json").get("max_seq_length"),
    ]
    known = [length for length in stated if type(length) is int]
    if not known:
        return None
    # A tokenizer with no limit states a huge number, so its figure can only lower the model's.
    most = config.get("model_max_length")
    return int(min(*known, most)) if most and isinstance(most, int | float) else min(known)
