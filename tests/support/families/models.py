"""Each family's config and tokenizer. There are no weights, so vLLM loads them with `load_format = "dummy"`."""

import json
from functools import partial

from tests.support.families import templates
from tests.support.families.vocabularies import HARMONY, write_hugging_face, write_tekken

CONTEXT = 1024
_TINY = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 288,
    "max_position_embeddings": CONTEXT,
    "bos_token_id": None,
    "pad_token_id": None,
}
_WINDOWS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 64}
_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}


def _chatml(template):
    plain = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    return partial(write_hugging_face, template=template, special=["<|im_end|>", "<|im_start|>"], plain=plain)


_LLAMA_TOKENS = ["<|im_end|>", "<|start_header_id|>", "<|python_tag|>"]
_GEMMA_TOKENS = ["<|im_end|>", "<|turn>", "<|think|>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"]

# For each family: its architecture, its model type, the rest of its config, and what writes its tokenizer.
FAMILIES = {
    "qwen3": ("Qwen3ForCausalLM", "qwen3", {}, _chatml(templates.QWEN3)),
    "r1": ("Qwen2ForCausalLM", "qwen2", {"hidden_size": 128}, _chatml(templates.ALWAYS_THINKING)),
    "qwen3.5": (
        "Qwen3_5ForCausalLM",
        "qwen3_5_text",
        {
            "layer_types": ["linear_attention", "full_attention"],
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
        },
        _chatml(templates.QWEN3_5),
    ),
    "granite4": (
        "GraniteMoeHybridForCausalLM",
        "granitemoehybrid",
        {
            "hidden_size": 128,
            "layer_types": ["mamba", "attention"],
            "mamba_n_heads": 4,
            "mamba_d_head": 64,
            "mamba_d_state": 16,
            "num_local_experts": 0,
            "shared_intermediate_size": 64,
            "position_embedding_type": "nope",
        },
        _chatml(templates.INSTRUCT),
    ),
    "llama": (
        "LlamaForCausalLM",
        "llama",
        {},
        partial(write_hugging_face, template=templates.LLAMA, special=_LLAMA_TOKENS),
    ),
    "gemma": (
        "Gemma4ForCausalLM",
        "gemma4_text",
        _WINDOWS | {"global_head_dim": 64, "hidden_size_per_layer_input": 0},
        partial(write_hugging_face, template=templates.GEMMA, special=_GEMMA_TOKENS),
    ),
    "gpt-oss": (
        "GptOssForCausalLM",
        "gpt_oss",
        _WINDOWS | _EXPERTS | {"vocab_size": 200064},
        partial(write_hugging_face, template=None, special=HARMONY),
    ),
    "mistral": ("MistralForCausalLM", "mistral", {"sliding_window": None}, write_tekken),
}


def write(family, folder):
    """Make a folder that has the family's files."""
    architecture, model_type, config, write_tokenizer = FAMILIES[family]
    folder.mkdir(exist_ok=True)
    end = write_tokenizer(folder)
    named = {"architectures": [architecture], "model_type": model_type, "eos_token_id": end}
    (folder / "config.json").write_text(json.dumps(_TINY | config | named))
    return folder
