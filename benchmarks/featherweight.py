"""Writes a model that costs almost nothing: a real one's tokenizer and template, on one narrow layer.

What is left is the host's work for each row, which is what bounds a GPU on short rows. It runs on the engine's Python.
"""

import sys

import torch
import transformers

_SHAPE = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1}
_DECODER = {"num_key_value_heads": 1, "head_dim": 64, "tie_word_embeddings": False}


def main(source, folder):
    config = transformers.AutoConfig.from_pretrained(source)
    (architecture,) = config.architectures
    # vLLM's dummy weights are so small that every prompt gets the same answer.
    config.update({**_SHAPE, "initializer_range": 0.2})
    if architecture.endswith("CausalLM"):
        config.update(_DECODER)
    if hasattr(config, "hidden_dim"):
        config.hidden_dim = _SHAPE["intermediate_size"]
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:1]
    torch.manual_seed(0)
    getattr(transformers, architecture)(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
