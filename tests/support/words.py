"""A tokenizer for the fake engine's models. Each word is a token, and a chat has one more for each role."""

import json

from tokenizers import Tokenizer, models, pre_tokenizers

CONTEXT = 50
TEMPLATE = "{% for message in messages %}{{ message.role }} {{ message.content }} {% endfor %}assistant"


def word_tokenizer(folder):
    folder.mkdir(parents=True, exist_ok=True)
    words = ["?", "system", "user", "assistant", *(f"w{n}" for n in range(1000))]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": CONTEXT}))
    return str(folder)


def words(start, end):
    return " ".join(f"w{n}" for n in range(start, end))
