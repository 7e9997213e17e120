"""Each model's tokenizer, prompts and labels, loaded once for many jobs and previews."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Generic, TypeVar

from headrace.base.errors import NoTokenizer, Unavailable
from headrace.base.settings import ModelSettings, Settings
from headrace.jobs.errands import Workbench
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.reading import TokenizerInfo
from headrace.jobs.prompts.prefixes import EmbedderPrompts, Prefixes, PromptsUnavailable, takes_prefixes
from headrace.jobs.prompts.tokenizer import Tokenizer
from headrace.jobs.tables.kind import TableKind

# A branch or a folder may change under a process that runs for months.
_KEPT_SECONDS = 3600
_FAILURE_KEPT_SECONDS = 60
# The hub's library takes far longer to give up, and a preview can do without a tokenizer.
_PREVIEW_WAITS_SECONDS = 8
_LOADERS = ThreadPoolExecutor(4, "tokenizer")

T = TypeVar("T")


@dataclass
class _Load(Generic[T]):
    load: Callable[[ModelSettings], T]
    model: ModelSettings
    began_at: float = 0
    future: Future[T] | None = None

    def result(self, seconds: float | None) -> T:
        """Wait for the result, until `seconds` after its load began."""
        if self.future is None or self._is_stale(self.future):
            self.began_at, self.future = time.monotonic(), _LOADERS.submit(self.load, self.model)
        try:
            return self.future.result(seconds and self.began_at + seconds - time.monotonic())
        except TimeoutError:
            raise Unavailable("The model's tokenizer has not come from the Hugging Face hub yet.") from None

    def _is_stale(self, future: Future[T]) -> bool:
        if not future.done():
            return False
        return time.monotonic() - self.began_at > (_FAILURE_KEPT_SECONDS if future.exception() else _KEPT_SECONDS)


@lru_cache(4)
def _load_of(described: str) -> _Load[Tokenizer]:
    from headrace.storage.hub import tokenizer

    return _Load(tokenizer.load, ModelSettings.model_validate_json(described))


@lru_cache(64)
def _prompts_load_of(described: str) -> _Load[EmbedderPrompts]:
    from headrace.storage.hub import embedders

    return _Load(embedders.prompts_of, ModelSettings.model_validate_json(described))


@lru_cache(64)
def _labels_load_of(described: str) -> _Load[list[str]]:
    from headrace.storage.hub import classifiers

    return _Load(classifiers.labels_of, ModelSettings.model_validate_json(described))


def labels_of(settings: Settings, options: JobOptions, seconds: float | None = None) -> list[str]:
    """A classifier's labels, for a job with gold. Raises PromptsUnavailable, unless it waits only some `seconds`."""
    name = settings.model_names().get(options.model)
    if name is None or not (options.gold and options.endpoint.gives_labels):
        return []
    model = settings.models[settings.models[name].base or name]
    try:
        return _labels_load_of(model.model_dump_json()).result(seconds)
    except NoTokenizer:
        return []
    except Unavailable:
        if seconds:
            return []
        message = f"The Hugging Face hub is unavailable for the labels of '{name}', which the gold is read by."
        raise PromptsUnavailable(message) from None


def tokenizer_of(settings: Settings, model: str, seconds: float | None = None) -> Tokenizer:
    """Raises NoTokenizer, or Unavailable."""
    name = settings.model_names().get(model)
    if name is None:
        raise NoTokenizer(f"The model '{model}' is no longer in the settings, so its tokenizer is unknown.")
    base = settings.models[name].base or name
    try:
        return _load_of(settings.models[base].model_dump_json()).result(seconds)
    except NoTokenizer as error:
        advice = f"The operator can name one in models.{base}.tokenizer."
        raise NoTokenizer(f"The tokenizer of '{name}' cannot be read. {error.message} {advice}") from None


def workbench(settings: Settings) -> Workbench:
    return Workbench(settings, partial(tokenizer_of, settings))


def prefixes_of(settings: Settings, options: JobOptions, seconds: float | None = None) -> Prefixes:
    """Raises PromptsUnavailable, or NoTokenizer if the job names an `input_type` and the prompts cannot be read."""
    name = settings.model_names().get(options.model)
    if name is None or not takes_prefixes(options):
        return Prefixes()
    base = settings.models[name].base or name
    model = settings.models[base]
    try:
        return Prefixes.of(_prompts_load_of(model.model_dump_json()).result(seconds), options)
    except Unavailable:
        raise PromptsUnavailable(
            f"The Hugging Face hub is unavailable for any query and passage prompts of '{name}'. To send the texts "
            "as written, submit the job with input_type none."
        ) from None
    except NoTokenizer as error:
        fault = f"Any query and passage prompts of '{name}' cannot be read"
        advice = f"{error.message} The operator can name the model's files in models.{base}.tokenizer."
        if options.input_type:
            raise NoTokenizer(f"{fault}. {advice}", param="input_type") from None
        # Another engine's model often has no files at all.
        return Prefixes(warning=f"{fault}, so none is added. {advice}" if model.engine == "vllm" else None)


def to_check(
    settings: Settings, kind: TableKind, context: int | None = None, *, is_retry: bool = False
) -> TokenizerInfo:
    """What checking a job needs: a tokenizer and prompts only if the job names them. Raises NoTokenizer."""
    spec = kind.spec
    tokenizer = tokenizer_of(settings, spec.model) if kind.needs_tokenizer(is_retry=is_retry) else None
    prefixes = prefixes_of(settings, spec) if spec.input_type else Prefixes()
    return TokenizerInfo(
        tokenizer, context, prefixes=prefixes, labels=labels_of(settings, spec, _PREVIEW_WAITS_SECONDS)
    )


def to_count(settings: Settings, kind: TableKind, context: int | None = None) -> TokenizerInfo:
    """What counting a job's tokens needs. `context` is the context length that the model's workers report."""
    labels = labels_of(settings, kind.spec, _PREVIEW_WAITS_SECONDS)
    info = _tokenizer_info(settings, kind, context)._replace(labels=labels)
    try:
        return info._replace(prefixes=prefixes_of(settings, kind.spec, _PREVIEW_WAITS_SECONDS))
    except PromptsUnavailable as error:
        return info._replace(prefixes=Prefixes(warning=error.message))


def _tokenizer_info(settings: Settings, kind: TableKind, context: int | None) -> TokenizerInfo:
    spec = kind.spec
    if spec.audio:
        return to_check(settings, kind)._replace(doubt="Those of the sounds are left out.")
    is_needed = kind.needs_tokenizer(is_retry=False)
    try:
        tokenizer = tokenizer_of(settings, spec.model, None if is_needed else _PREVIEW_WAITS_SECONDS)
    except (NoTokenizer, Unavailable) as error:
        if is_needed:
            raise
        return TokenizerInfo(doubt=error.message)
    if spec.endpoint.is_chat and tokenizer.chat is None:
        return TokenizerInfo(tokenizer, doubt=f"The model '{spec.model}' has no chat template that can be read here.")
    return TokenizerInfo(tokenizer, context or tokenizer.context, None)
