"""Rerankers that read a pair through a template. Most are language models, and their score is the odds of `yes`."""

import json

import tokenizers

from headrace.base.errors import NoTokenizer
from headrace.base.settings import ModelSettings
from headrace.storage.hub.model_files import ModelFiles, is_named

# Qwen3-Reranker's first revisions have a chat model's files. Only its card gives the words that it was trained on.
_QWEN_NAME = r"qwen3-reranker-[^/]+"
_QWEN_TOKENS = ["no", "yes"]
_QWEN_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
_QWEN_TEMPLATE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: {{ messages[0].content }}\n<Query>: {{ messages[1].content }}\n"
    "<Document>: {{ messages[2].content }}<|im_end|>\n"
    # Jinja drops a template's last line end, unless an expression writes it.
    "<|im_start|>assistant\n<think>\n\n</think>{{ '\\n\\n' }}"
)
# vLLM gives a template a request's `instruction` as a variable. sentence-transformers gives it as a system message.
_WITH_INSTRUCTION = (
    "{%- set instruction = instruction | default(default_instruction, true) -%}"
    "{%- if instruction %}{% set messages = [{'role': 'system', 'content': instruction}] + messages %}{% endif %}"
)


def causal_architecture(files: ModelFiles) -> str | None:
    match files.json("config.json").get("architectures"):
        case [str(name), *_] if name.endswith("ForCausalLM"):
            return name
    return None


def score_tokens(model: ModelSettings, files: ModelFiles) -> list[str]:
    """The tokens whose logits make a language model's score: the one for false, if any, and the one for true."""
    if not causal_architecture(files):
        return []
    module = files.module("LogitScore")
    if module is None:
        return _QWEN_TOKENS if is_named(model, _QWEN_NAME) else []
    head, path = files.json(f"{module}/config.json"), files.path("tokenizer.json")
    ids = [each for each in (head.get("false_token_id"), head.get("true_token_id")) if isinstance(each, int)]
    tokens = list(map(tokenizers.Tokenizer.from_file(str(path)).id_to_token, ids)) if path else []
    if not (tokens and all(tokens) and "true_token_id" in head):
        raise NoTokenizer(f"Its {module}/config.json must give a true_token_id that its tokenizer.json has.")
    return list(map(str, tokens))


def score_template(model: ModelSettings, files: ModelFiles) -> str | None:
    """The Jinja template for messages with the roles `query` and `document`, or None for a plain pair."""
    settings = files.json("config_sentence_transformers.json")
    layout = files.json("sentence_bert_config.json") if settings.get("model_type") == "CrossEncoder" else {}
    if "message" in _object_at(layout, "modality_config"):
        variables = _object_at(layout, "processing_kwargs", "chat_template")
        if source := files.chat_template(str(variables.pop("chat_template", "default"))):
            instruction = _object_at(settings, "prompts").get(str(settings.get("default_prompt_name")))
            return _with_variables(source, variables | {"default_instruction": instruction or ""})
    if is_named(model, _QWEN_NAME) and causal_architecture(files):
        return _with_variables(_QWEN_TEMPLATE, {"default_instruction": _QWEN_INSTRUCTION})
    return None


def _with_variables(source: str, variables: dict[str, object]) -> str:
    """vLLM takes one template, and no variables for it, so the template sets its own."""
    settings = (f"{{%- set {name} = {json.dumps(value, ensure_ascii=False)} -%}}" for name, value in variables.items())
    return "".join(settings) + _WITH_INSTRUCTION + source


def _object_at(config: dict[str, object], *path: str) -> dict[str, object]:
    for key in path:
        found = config.get(key)
        config = dict(found) if isinstance(found, dict) else {}
    return config
