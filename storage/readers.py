"""How a job's model reads, for a preview."""

from headrace.base.errors import NoTokenizer, Unavailable
from headrace.base.settings import Settings
from headrace.jobs.tables.kind import TableKind
from headrace.jobs.tables.preview import Reader
from headrace.jobs.tokens.tokenizer import Tokenizer


def tokenizer_of(settings: Settings, model: str) -> Tokenizer:
    from headrace.storage.hub import tokenizer

    if model not in settings.model_names():
        raise NoTokenizer(f"The model '{model}' is no longer in the settings, so its tokenizer is unknown.")
    return tokenizer.load(settings, settings.model_names()[model])


def to_check(settings: Settings, kind: TableKind, *, is_retry: bool = False) -> Reader:
    """With a tokenizer only if the job cannot do without. Raises NoTokenizer."""
    needed = kind.needs_tokenizer(is_retry=is_retry)
    return Reader(tokenizer_of(settings, kind.spec.model) if needed else None)


def to_count(settings: Settings, kind: TableKind, context: int | None = None) -> Reader:
    """`context` is what the model's workers report."""
    spec = kind.spec
    if spec.audio:
        return to_check(settings, kind)._replace(doubt="Those of the sounds are left out.")
    try:
        tokenizer = tokenizer_of(settings, spec.model)
    except (NoTokenizer, Unavailable) as error:
        if kind.needs_tokenizer(is_retry=False):
            raise
        return Reader(doubt=error.message)
    if spec.endpoint.is_chat and tokenizer.chat is None:
        return Reader(tokenizer, doubt=f"The model '{spec.model}' has no chat template that can be read here.")
    return Reader(tokenizer, context or tokenizer.context, None)
