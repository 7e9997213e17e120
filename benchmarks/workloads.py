"""The speed benchmark's workloads. A row is the body of one request, less its model."""

import csv
import json
import random
from dataclasses import dataclass


@dataclass
class Workload:
    rows: list
    contenders: tuple
    # The engine that runs it: `chat`, `small-cache` or `embed`.
    engine: str = "chat"
    # If set, the rows repeat a pattern of this many, and only enough repeats are run to last half a minute.
    period: int = 0


def _chat(prompt, system=None, **settings):
    messages = [{"role": "system", "content": system}] if system else []
    return {"messages": [*messages, {"role": "user", "content": prompt}], "temperature": 0, **settings}


def _articles(data):
    return json.loads((data / "xquad/xquad.en.json").read_text())["data"]


def _copies(rows, scale):
    """More rows for a larger machine. Each copy begins differently, so copies neither fold nor share a prefix."""
    if scale == 1:
        return rows

    def marked(row, copy):
        *before, last = row["messages"]
        return {**row, "messages": [*before, {**last, "content": f"({copy}) {last['content']}"}]}

    return [marked(row, copy) for copy in range(scale) for row in rows]


def xquad_grouped(data, scale):
    rows = []
    for article in _articles(data)[:12]:
        paragraphs = article["paragraphs"][:4]
        text = "\n".join(paragraph["context"] for paragraph in paragraphs)
        questions = list(dict.fromkeys(qa["question"] for paragraph in paragraphs for qa in paragraph["qas"]))
        rows += [_chat(f"{text}\n\nQuestion: {question}", max_tokens=8) for question in questions[:8]]
    return Workload(_copies(rows, scale), ("headrace", "expert"), "small-cache")


def xquad_shuffled(data, scale):
    rows = xquad_grouped(data, scale).rows
    random.Random(0).shuffle(rows)
    return Workload(rows, ("headrace", "expert", "file-order", "run-batch"), "small-cache")


def banking77(data, scale):
    labels = json.loads((data / "banking77/categories.json").read_text())
    with (data / "banking77/train.csv").open(newline="") as file:
        texts = sorted({row["text"] for row in csv.DictReader(file)})
    system = f"Label the customer's message with one of: {', '.join(labels)}."
    chosen = random.Random(0).sample(texts, min(384 * scale, len(texts)))
    rows = [_chat(text, system, max_tokens=32, structured_outputs={"choice": labels}) for text in chosen]
    return Workload(rows, ("headrace", "expert"))


def self_instruct(data, scale):
    """Each answer is as long as the task's own reference, so every contender does the same work."""
    rows = []
    for line in (data / "self-instruct/seed_tasks.jsonl").read_text().splitlines():
        task = json.loads(line)
        example = task["instances"][0]
        prompt = f"{task['instruction']}\n\n{example['input'][:3000]}".strip()
        rows.append(_chat(prompt, max_tokens=min(max(len(example["output"]) // 4, 1), 256), ignore_eos=True))
    return Workload(_copies(rows, scale), ("headrace", "expert"))


def self_instruct_loop(data, scale):
    """The list is never scaled, because a loop gains nothing from a longer one."""
    return Workload(self_instruct(data, 1).rows, ("headrace", "llm-loop"))


def _own_settings(data, repeats, max_tokens):
    rng = random.Random(0)
    words = sorted({w for a in _articles(data) for p in a["paragraphs"] for w in p["context"].split() if w.isalpha()})
    common = [word for word in words if word.islower() and len(word) <= 4]
    settings = [
        {
            "temperature": round(rng.uniform(0.3, 1.2), 2),
            "top_p": round(rng.uniform(0.7, 1), 2),
            "top_k": rng.choice([20, 50, 100]),
            "repetition_penalty": rng.choice([1.0, 1.0, 1.05, 1.1]),
        }
        for _ in range(128)
    ]
    # With the chat template's own tokens, each prompt has about 32.
    rows = [
        _chat(" ".join(rng.choices(common, k=16)), "Go on.", **own, max_tokens=max_tokens, ignore_eos=True)
        for _ in range(repeats)
        for own in settings
    ]
    return Workload(rows, ("headrace", "expert"), period=len(settings))


def passages(data, scale):
    sentences = {s for a in _articles(data) for p in a["paragraphs"] for s in p["context"].split(". ") if len(s) > 40}
    texts = [f"{copy}. {text[:300]}" for copy in range(4 * scale) for text in sorted(sentences)]
    random.Random(0).shuffle(texts)
    return Workload([{"input": text} for text in texts], ("headrace", "expert", "sentence-transformers"), "embed")


WORKLOADS = {
    "xquad-shuffled": xquad_shuffled,
    "xquad-grouped": xquad_grouped,
    "banking77": banking77,
    "self-instruct": self_instruct,
    "self-instruct-loop": self_instruct_loop,
    "own-settings-1": lambda data, scale: _own_settings(data, 40 * scale, 1),
    "own-settings-32": lambda data, scale: _own_settings(data, 10 * scale, 32),
    "embeddings": passages,
}
