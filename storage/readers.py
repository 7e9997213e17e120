"""Each model's tokenizer, loaded once for many jobs and previews."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

from headrace.base.errors import NoTokenizer, Unavailable
from headrace.base.settings import ModelSettings, Settings
from headrace.jobs.preview.reading import TokenizerInfo
from headrace.jobs.prompts.tokenizer import Tokenizer
from headrace.jobs.tables.kind import TableKind

# A branch or a folder may change under a process that runs for months.
_KEPT_SECONDS = 3600
_FAILURE_KEPT_SECONDS = 60
# The hub's library takes far longer to give up, and a preview can do without a tokenizer.
_PREVIEW_WAITS_SECONDS = 8
_LOADERS = ThreadPoolExecutor(4, "tokenizer")


@dataclass
class _Load:
    model: ModelSettings
    began_at: float = 0
    future: Future[Tokenizer] | None = None

    def result(self, seconds: float | None) -> Tokenizer:
        """Wait for the tokenizer, until `seconds` after its load began."""
        from headrace.storage.hub import tokenizer

        if self.future is None or self._is_stale(self.future):
            self.began_at, self.future = time.monotonic(), _LOADERS.submit(tokenizer.load, self.model)
        try:
            return self.future.result(seconds and self.began_at + seconds - time.monotonic())
        except TimeoutError:
            raise Unavailable("The model's tokenizer has not come from the Hugging Face hub yet.") from None

    def _is_stale(self, future: Future[Tokenizer]) -> bool:
        if not future.done():
            return False
        return time.monotonic() - self.began_at > (_FAILURE_KEPT_SECONDS if future.exception() else _KEPT_SECONDS)


@lru_cache(4)
def _load_of(described: str) -> _Load:
    return _Load(ModelSettings.model_validate_json(described))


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


def to_check(settings: Settings, kind: TableKind, *, is_retry: bool = False) -> TokenizerInfo:
    """What checking a job needs: a tokenizer only if the job uses one. Raises NoTokenizer."""
    needed = kind.needs_tokenizer(is_retry=is_retry)
    return TokenizerInfo(tokenizer_of(settings, kind.spec.model) if needed else None)


def to_count(settings: Settings, kind: TableKind, context: int | None = None) -> TokenizerInfo:
    """What counting a job's tokens needs. `context` is the context length that the model's workers report."""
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
