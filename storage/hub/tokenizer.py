"""Loads a model's tokenizer from its folder or the hub, with none of its weights."""

import json
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import (
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
)
from jinja2 import TemplateError

from headrace.base.errors import NoTokenizer, Unavailable
from headrace.base.settings import ModelSettings, Settings
from headrace.jobs.tokens.chat import ChatTemplate
from headrace.jobs.tokens.tokenizer import Tokenizer

# A branch or a folder may change under a process that runs for months.
_KEPT_SECONDS = 3600


class _Files(NamedTuple):
    """A folder, or a repository on the hub."""

    source: str
    revision: str | None

    def path(self, name: str) -> Path | None:
        if Path(self.source).is_dir():
            return Path(self.source, name) if Path(self.source, name).is_file() else None
        try:
            return Path(hf_hub_download(self.source, name, revision=self.revision))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError:
            if name == "tokenizer.json":
                raise Unavailable(f"The Hugging Face hub is unavailable for the tokenizer of {self.source}.") from None
            return None  # The hub is out of reach, and the cache has every file that a worker wanted.
        except (HfHubHTTPError, HFValidationError):
            raise NoTokenizer("It is in no folder here, and the hub does not give it, or wants HF_TOKEN.") from None

    def json(self, name: str) -> dict[str, Any]:
        path = self.path(name)
        return dict(json.loads(path.read_bytes())) if path else {}


def load(settings: Settings, name: str) -> Tokenizer:
    """Raises NoTokenizer, or Unavailable."""
    model = settings.models[settings.models[name].base or name]
    try:
        return _load(model.model_dump_json(), int(time.time() // _KEPT_SECONDS))
    except NoTokenizer as error:
        advice = f"The operator can name one in models.{settings.models[name].base or name}.tokenizer."
        raise NoTokenizer(f"The tokenizer of '{name}' cannot be read. {error.message} {advice}") from None


@lru_cache(4)
def _load(described: str, _period: int) -> Tokenizer:
    model = ModelSettings.model_validate_json(described)
    files = _files_of(model)
    backend = _backend(files)
    config = files.json("tokenizer_config.json")
    return Tokenizer(backend, _chat(model, files, config), _context(model, files, config))


def _files_of(model: ModelSettings) -> _Files:
    if model.tokenizer:
        return _Files(model.tokenizer, None)
    # A server's name for a model is nothing to ask the hub for, nor is a bare word that an operator's engine takes.
    if model.engine == "openai" or (model.engine != "vllm" and "/" not in model.source):
        raise NoTokenizer("Only its engine knows it.")
    revision = model.vllm_option("tokenizer_revision") or model.vllm_option("revision")
    return _Files(model.vllm_option("tokenizer") or model.source, revision)


def _backend(files: _Files) -> Any:
    if path := files.path("tokenizer.json"):
        try:
            return tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library has no class of its own.
            raise NoTokenizer(f"Its tokenizer.json is damaged: {error}.") from None
    if path := files.path("vocab.txt"):  # The older BERTs have only this.
        lowers = files.json("tokenizer_config.json").get("do_lower_case", True)
        return tokenizers.Tokenizer.from_str(tokenizers.BertWordPieceTokenizer(str(path), lowercase=lowers).to_str())
    raise NoTokenizer("It has no tokenizer.json.")


def _chat(model: ModelSettings, files: _Files, config: dict[str, Any]) -> ChatTemplate | None:
    source = _template(model, files, config)
    special = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    defaults = model.vllm_option("default_chat_template_kwargs") or {}
    with suppress(TemplateError, TypeError, ValueError):
        if source:
            return ChatTemplate(source, special | (json.loads(defaults) if isinstance(defaults, str) else defaults))
    return None


def _template(model: ModelSettings, files: _Files, config: dict[str, Any]) -> str | None:
    if given := model.vllm_option("chat_template"):
        with suppress(OSError):
            return Path(given).read_text()
        return str(given) if "{" in given else None
    if path := files.path("chat_template.jinja"):
        return path.read_text()
    source = config.get("chat_template") or files.json("chat_template.json").get("chat_template")
    if isinstance(source, list):
        return next((each["template"] for each in source if each["name"] == "default"), None)
    return source


def _context(model: ModelSettings, files: _Files, config: dict[str, Any]) -> int | None:
    """A worker's own figure is better, once there is one."""
    if type(given := model.vllm_option("max_model_len")) is int and given > 0:
        return given
    whole = files.json("config.json")
    text = whole.get("text_config") or whole
    stated = [
        text.get("max_position_embeddings") or text.get("n_positions"),
        files.json("sentence_bert_config.json").get("max_seq_length"),
    ]
    known = [length for length in stated if type(length) is int]
    return min(*known, config.get("model_max_length") or known[0]) if known else None
