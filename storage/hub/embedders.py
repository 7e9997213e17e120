"""What an embedder's files say of how it was trained: its prompts, and whether its vectors may be shortened."""

import re

from headrace.base.errors import NoTokenizer
from headrace.base.settings import ModelSettings
from headrace.jobs.prompts.prefixes import EmbedderPrompts
from headrace.storage.hub.model_files import ModelFiles, is_named, source_files

# These families were trained with prompts that only their model cards state.
_FAMILIES = {
    r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?": EmbedderPrompts("query: ", "passage: "),
    r"nomic-embed-text-v1(\.5)?": EmbedderPrompts(
        "search_query: ", "search_document: ", ("classification: ", "clustering: ")
    ),
    r"bge-(small|base|large)-en(-v1\.5)?": EmbedderPrompts("Represent this sentence for searching relevant passages: "),
}
# sentence-transformers looks for a passage's prompt under these names, in this order.
_PASSAGE_NAMES = ("document", "passage", "corpus")
_SAYS_MATRYOSHKA = re.compile(rb"(?i:matryoshka)|\bMRL\b")
# For a copy that lacks its model card.
_MATRYOSHKA_FAMILIES = r"(qwen3-embedding|embeddinggemma)-[^/]+"


def prompts_of(model: ModelSettings) -> EmbedderPrompts:
    """Raises NoTokenizer if the model's files cannot be read here, or Unavailable."""
    for family, prompts in _FAMILIES.items():
        if is_named(model, family):
            return prompts
    files = source_files(model)
    config = files.json("config_sentence_transformers.json")
    if not config and not files.path("config.json"):
        raise NoTokenizer("No config.json is in a folder of that name, or on the hub, where it may need HF_TOKEN.")
    stated = config.get("prompts")
    # A cross-encoder's prompt goes into its template.
    if not isinstance(stated, dict) or config.get("model_type") == "CrossEncoder":
        return EmbedderPrompts()
    named = {name: text for name, text in stated.items() if text and isinstance(text, str)}
    query = named.get("query", "")
    passage = next((named[name] for name in _PASSAGE_NAMES if name in named), "")
    if not (query or passage):
        query = passage = named.get(str(config.get("default_prompt_name")), "")
    return EmbedderPrompts(query, passage, tuple(named.values()))


def is_matryoshka(model: ModelSettings, files: ModelFiles) -> bool:
    """Whether the start of a vector is a good vector too. Few models say so anywhere but in their card."""
    if files.module("Pooling") is None:
        return False
    if is_named(model, _MATRYOSHKA_FAMILIES):
        return True
    card = files.path("README.md")
    return bool(card and _SAYS_MATRYOSHKA.search(card.read_bytes()))
