"""The files that sentence-transformers saves beside an embedder or a reranker."""

import json

SCORE_TEMPLATE = """\
{%- macro text(role) %}{{ messages | selectattr("role", "eq", role) | map(attribute="content") | first }}{% endmacro -%}
<|im_start|>Task: {{ text("system") }}
Query: {{ text("query") }}
Document: {{ text("document") }}<|im_end|>
Relevant:
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return str(folder)


def _modules(package, *kinds):
    paths = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds, 1))]
    return [
        {"path": path, "type": f"sentence_transformers.{package}.{kind}"}
        for path, kind in zip(paths, ["Transformer", *kinds], strict=True)
    ]


def write_embedder(folder, card="An embedder.", **settings):
    files = {
        "modules.json": _modules("models", "Pooling", "Normalize"),
        "1_Pooling/config.json": {"pooling_mode_lasttoken": True},
        "config_sentence_transformers.json": {"prompts": {}, **settings},
        "README.md": card,
    }
    return write(folder, files)


def write_reranker(folder, false_token, true_token):
    settings = {"model_type": "CrossEncoder", "prompts": {"query": "Find it."}, "default_prompt_name": "query"}
    files = {
        "modules.json": _modules("cross_encoder.modules", "LogitScore"),
        "1_LogitScore/config.json": {"true_token_id": true_token, "false_token_id": false_token},
        "config_sentence_transformers.json": settings,
        "sentence_bert_config.json": {"transformer_task": "text-generation", "modality_config": {"message": {}}},
        "chat_template.jinja": SCORE_TEMPLATE,
    }
    return write(folder, files)
