"""Tokenizers of single bytes and each family's markers."""

import base64
import json

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

_BYTES = {piece: number for number, piece in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
# vLLM renders gpt-oss's chats with OpenAI's own vocabulary, whose first 256 tokens are these bytes too.
HARMONY = {
    "<|endoftext|>": 199999,
    "<|return|>": 200002,
    "<|constrain|>": 200003,
    "<|channel|>": 200005,
    "<|start|>": 200006,
    "<|end|>": 200007,
    "<|message|>": 200008,
    "<|call|>": 200012,
}
_TEKKEN = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]
    [TOOL_CALLS] <pad> [PREFIX] [MIDDLE] [SUFFIX] [IMG] [IMG_BREAK] [IMG_END]
    [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT] [ARGS] [CALL_ID] [THINK] [/THINK]"""
_TEKKEN_SPECIALS = 32


def write_hugging_face(folder, template, special, plain=()):
    """`special` starts with the token that ends an answer, and may give each token's id. Returns that first id."""
    ids = special if isinstance(special, dict) else {token: len(_BYTES) + n for n, token in enumerate(special)}
    tokenizer = Tokenizer(models.BPE(_BYTES | ids, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(ids))
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in plain])
    tokenizer.save(str(folder / "tokenizer.json"))
    end = "<|return|>" if "<|return|>" in ids else next(iter(ids))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": end, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return ids[end]


def write_tekken(folder):
    """Mistral's own format, which vLLM prefers where there is a consolidated checkpoint."""
    config = {
        "pattern": r"\s+|\S+",
        "num_vocab_tokens": 256,
        "default_vocab_size": 256 + _TEKKEN_SPECIALS,
        "default_num_special_tokens": _TEKKEN_SPECIALS,
        "version": "v13",
    }
    vocabulary = [
        {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None} for n in range(256)
    ]
    names = _TEKKEN.split()
    special = [{"rank": n, "token_str": token, "is_control": True} for n, token in enumerate(names)]
    (folder / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocabulary, "special_tokens": special}))
    no_tensors = b"{}"
    (folder / "consolidated.safetensors").write_bytes(len(no_tensors).to_bytes(8, "little") + no_tensors)
    return names.index("</s>")
