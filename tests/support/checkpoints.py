"""Checkpoints of any size that hold no weights: only a config, and the headers of safetensors files."""

import json
import math

_BYTES = {"F32": 4, "I32": 4, "BF16": 2, "F8_E4M3": 1}


def header(tensors):
    """`tensors` gives each name its type and its count of numbers."""
    described, end = {}, 0
    for name, (dtype, count) in tensors.items():
        start, end = end, end + math.ceil(count) * _BYTES[dtype]
        described[name] = {"dtype": dtype, "shape": [math.ceil(count)], "data_offsets": [start, end]}
    text = json.dumps(described).encode()
    return len(text).to_bytes(8, "little") + text


def checkpoint(folder, config, parameters, dtype="BF16"):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes(header({"weight": (dtype, parameters)}))
    return str(folder)


def dense(layers, heads, kv_heads, context=131_072):
    return {
        "num_hidden_layers": layers,
        "hidden_size": 128 * heads,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": context,
        "sliding_window": None,
    }
