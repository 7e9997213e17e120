"""Reads a model's small files from its folder or the hub, with none of its weights."""

import json
import re
from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # This may be a fork of httpx.

from headrace.base.errors import NoTokenizer, Unavailable
from headrace.base.settings import ModelSettings

_VOCABULARIES = ("tokenizer.json", "vocab.txt")


class ModelFiles:
    """A folder, or a repository on the hub."""

    def __init__(self, source: str, revision: str | None) -> None:
        self._source = source
        self._revision = revision
        self._folder = Path(source) if Path(source).is_dir() else self._cached_folder()

    def _cached_folder(self) -> Path | None:
        """A worker on this machine runs the copy in the hub's cache, and reading that copy needs no network."""
        with suppress(HFValidationError):
            for name in _VOCABULARIES:
                found = try_to_load_from_cache(self._source, name, revision=self._revision)
                if isinstance(found, str) and Path(found).with_name("tokenizer_config.json").exists():
                    return Path(found).parent
        return None

    def path(self, name: str) -> Path | None:
        if self._folder:
            return self._folder / name if (self._folder / name).is_file() else None
        return self._download(name, self._revision)

    def _download(self, name: str, revision: str | None) -> Path | None:
        try:
            return Path(hf_hub_download(self._source, name, revision=revision))
        except HFValidationError:  # The source is a folder on another machine.
            return None
        except (httpx.HTTPError, LocalEntryNotFoundError) as error:
            # A mirror's plain 404 arrives as the cause of a LocalEntryNotFoundError.
            if is_lasting(error) or is_lasting(error.__cause__):
                return None
            raise Unavailable(f"The Hugging Face hub is unavailable for the files of {self._source}.") from error
        except OSError as error:
            raise NoTokenizer(f"It cannot be saved in the hub's cache, which HF_HOME moves: {error}.") from None

    def json(self, name: str) -> dict[str, object]:
        path = self.path(name)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise NoTokenizer(f"Its {name} is damaged: {error}.") from None

    def module(self, kind: str) -> str | None:
        """The folder of the model's sentence-transformers module of this class, such as `Pooling`."""
        path = self.path("modules.json")
        try:
            modules = json.loads(path.read_bytes()) if path else []
            return next((str(each["path"]) for each in modules if each["type"].endswith(f".{kind}")), None)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise NoTokenizer(f"Its modules.json is damaged: {error}.") from None

    def chat_template(self, name: str = "default") -> str | None:
        if path := self.path("chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja"):
            return path.read_text()
        source = self.json("tokenizer_config.json").get("chat_template")
        source = source or self.json("chat_template.json").get("chat_template")
        if isinstance(source, list):
            return next((each["template"] for each in source if each["name"] == name), None)
        return source if isinstance(source, str) and name == "default" else None


class _AllFiles(ModelFiles):
    """Also downloads a file that the cached copy lacks only because nothing has asked for it yet."""

    _is_hub_down = False

    def path(self, name: str) -> Path | None:
        found = super().path(name)
        if found or self._is_hub_down or not self._folder or Path(self._source).is_dir():
            return found
        commit = self._folder.name
        if try_to_load_from_cache(self._source, name, revision=commit) is not None:
            return None  # The cache remembers that the hub has no such file.
        try:
            return self._download(name, commit)
        except (Unavailable, NoTokenizer):
            # vLLM has loaded a copy that has weights, and such a copy must run with no network, or a read-only cache.
            if not any(file.suffix in (".safetensors", ".bin") for file in self._folder.iterdir()):
                raise
            self._is_hub_down = True
            return None


def source_files(model: ModelSettings) -> ModelFiles:
    """The files that come with the model's weights. For another engine than vLLM, `tokenizer` may name them."""
    if model.engine == "vllm":
        if model.tokenizer and Path(model.source).is_absolute() and not Path(model.source).exists():
            return _AllFiles(model.tokenizer, None)  # The folder is on the workers only.
        return _AllFiles(model.source, model.vllm_option("revision"))
    if model.tokenizer:
        return _AllFiles(model.tokenizer, None)
    check_is_source(model)
    return _AllFiles(model.source, None)


def check_is_source(model: ModelSettings) -> None:
    """A remote server's name for a model is not a name on the hub, nor is a bare word that a custom engine takes."""
    if model.engine == "openai" or (model.engine != "vllm" and "/" not in model.source):
        raise NoTokenizer("Only its engine knows it.")


def is_named(model: ModelSettings, pattern: str) -> bool:
    """Whether the model's repository or folder has this name, also as the hub's cache spells it."""
    names = (model.source, model.tokenizer if model.engine != "vllm" else None)
    return any(re.search(rf"(^|/|--)({pattern})(/snapshots/\w+)?/?$", name or "", re.IGNORECASE) for name in names)


def is_lasting(error: BaseException | None) -> bool:
    if isinstance(error, HfHubHTTPError):
        return error.response.status_code in (401, 403, 404)
    return isinstance(error, OfflineModeIsEnabled)
