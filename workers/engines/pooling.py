"""The vLLM options that an embedder or a reranker needs, read from its files."""

import json
import logging
from typing import NamedTuple

from headrace.base.errors import Misconfigured, NoTokenizer, Unavailable
from headrace.base.settings import ModelSettings
from headrace.storage.hub import embedders, rerankers
from headrace.storage.hub.model_files import ModelFiles, source_files

log = logging.getLogger(__name__)


class Picked(NamedTuple):
    """`options` already has the operator's own `hf_overrides` merged in, so it goes over the operator's options.

    `phrases` says what was picked, by subject.
    """

    options: dict[str, object]
    phrases: dict[str, str]


def pick(model: ModelSettings) -> Picked:
    """Most models need nothing. Raises Misconfigured for a damaged file."""
    try:
        return _pick(model, source_files(model))
    except NoTokenizer as error:
        raise Misconfigured(f"The files of {model.source} cannot be read. {error.message}") from None
    except Unavailable as error:
        # vLLM may have another way to the model. A reranker then loads as a chat model, which refuses to rerank.
        log.warning(error.message)
        return Picked({}, {})


def _pick(model: ModelSettings, files: ModelFiles) -> Picked:
    dotted = {name.split(".")[1]: value for name, value in model.vllm.items() if name.startswith("hf_overrides.")}
    own = _own_overrides(model) | dotted
    # An operator who says what kind of model this is has set it up already.
    if "architectures" in own or model.vllm_option("runner") == "generate":
        return Picked({}, {})
    options: dict[str, object] = {}
    overrides: dict[str, object] = {}
    phrases = {}
    if _may_shorten_vectors(model, files, own):
        overrides["is_matryoshka"] = True
        phrases["dimensions"] = "any, since the model was trained for shorter vectors"
    if tokens := rerankers.score_tokens(model, files):
        overrides |= _as_classifier(str(rerankers.causal_architecture(files)), tokens)
        phrases["score"] = f"from the logit of {' against '.join(map(repr, reversed(tokens)))}"
    if not model.vllm_option("chat_template") and (template := rerankers.score_template(model, files)):
        options["chat_template"] = template
        phrases["score template"] = "the model's own"
    if dotted:  # vLLM's parser lets dotted options replace the whole of `hf_overrides`.
        options |= {f"hf_overrides.{name}": json.dumps(value) for name, value in overrides.items() if name not in own}
    elif overrides:
        options["hf_overrides"] = overrides | own
    return Picked(options, phrases)


def _own_overrides(model: ModelSettings) -> dict[str, object]:
    given = model.vllm_option("hf_overrides") or {}
    try:
        return dict(json.loads(given) if isinstance(given, str) else given)
    except (ValueError, TypeError):
        # Nothing is then picked, and vLLM says what is wrong with the option.
        return {"architectures": None}


def _may_shorten_vectors(model: ModelSettings, files: ModelFiles, own: dict[str, object]) -> bool:
    stated = own.keys() | files.json("config.json").keys()
    return not stated & {"is_matryoshka", "matryoshka_dimensions"} and embedders.is_matryoshka(model, files)


def _as_classifier(architecture: str, tokens: list[str]) -> dict[str, object]:
    """vLLM makes a classifier's head from the tokens' rows of the language model's head."""
    return {
        "architectures": [architecture.replace("ForCausalLM", "ForSequenceClassification")],
        "classifier_from_token": tokens,
        "method": "from_2_way_softmax" if len(tokens) == 2 else "no_post_processing",
    }
