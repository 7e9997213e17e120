"""The speed benchmark's workloads. A row is the body of one request, less its model."""

import csv
import itertools
import json
import random
from dataclasses import dataclass

from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.framing import Frame
from headrace.jobs.prompts.instructions import wording_for

# Each is four tokens. Rows get from none to all of them, so their shared prompt ends all over a cache block.
_ASIDES = (
    " Take your time.",
    " Read with care.",
    " Keep it short.",
    " Use plain words.",
    " Stay on topic.",
    " Do not guess.",
    " Check your work.",
)
_TICKET = {
    "topic": {"enum": ["card", "transfer", "cash", "account", "fees", "other"]},
    "sentiment": {"enum": ["angry", "worried", "neutral", "happy"]},
    "urgent": {"type": "boolean"},
    "needs_human": {"type": "boolean"},
    "keyword": {"type": "string", "maxLength": 16},
}


@dataclass
class Workload:
    rows: list
    contenders: tuple = ("headrace", "expert")
    # The engine that runs it, one of `speed.ENGINES`.
    engine: str = "chat"


def _chat(prompt, system=None, **settings):
    messages = [{"role": "system", "content": system}] if system else []
    return {"messages": [*messages, {"role": "user", "content": prompt}], "temperature": 0, **settings}


def _system(text, row):
    return text + "".join(_ASIDES[: row % (len(_ASIDES) + 1)])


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
    return Workload(_copies(rows, scale), engine="small-cache")


def xquad_shuffled(data, scale):
    rows = xquad_grouped(data, scale).rows
    random.Random(0).shuffle(rows)
    return Workload(rows, ("headrace", "expert", "file-order", "run-batch"), "small-cache")


def _customers(data, count):
    """Banking77's messages, and past their number, marked copies."""
    with (data / "banking77/train.csv").open(newline="") as file:
        texts = sorted({row["text"] for row in csv.DictReader(file)})
    random.Random(0).shuffle(texts)
    copies = (f"({copy}) {text}" for copy in itertools.count(1) for text in texts)
    return list(itertools.islice(itertools.chain(texts, copies), count))


def _asked(data, count, system, **settings):
    return [_chat(text, _system(system, n), **settings) for n, text in enumerate(_customers(data, count))]


def _labels(data):
    """In lower case, or a small model nearly always picks the one that has a capital."""
    return [label.lower() for label in json.loads((data / "banking77/categories.json").read_text())]


def _label_prompt(labels):
    return f"Label the customer's message with one of: {', '.join(labels)}."


def _labelled(data, count, labels):
    return _asked(data, count, _label_prompt(labels), max_tokens=32, structured_outputs={"choice": labels})


def _as_table(data, count, labels=None, schema=None):
    """Headrace gets each row's `table`: its cell, and a job with no options. The expert sends the same tokens."""
    job = {"prompt": "{{ text }}", **({"choices": labels} if labels else {"schema": schema})}
    wording = wording_for(JobOptions(input="", model="", **job))
    frame = Frame(wording, [])
    settings = {"temperature": 0, "max_tokens": 32, "structured_outputs": {"choice": labels}}
    if schema:
        settings |= {"max_tokens": 64, "structured_outputs": {"json": schema}}
    opening = wording.opening.before if wording.opening else ""
    rows = []
    for n, message in enumerate(_customers(data, count)):
        text = f"{_system('What is this customer asking about?', n)} {message}"
        messages = frame.around([{"role": "user", "content": text}])
        rows.append({"messages": messages, "opening": opening, "table": (text, job), **settings})
    return rows


def _ticket(fields=tuple(_TICKET)):
    properties = {name: _TICKET[name] for name in fields}
    return {"type": "object", "properties": properties, "required": list(fields), "additionalProperties": False}


def form(data, count, engine):
    """The ticket's enums and booleans. With only its few topics, small models give nearly every row one answer."""
    schema = _ticket(tuple(_TICKET)[:4])
    schema["properties"]["topic"] = {"enum": _labels(data)}
    return Workload(_as_table(data, count, schema=schema), engine=engine)


def _as_json(data, count):
    schema = _ticket()
    system = f"Describe the customer's message in JSON, with the fields {', '.join(_TICKET)}."
    return _asked(data, count, system, max_tokens=64, structured_outputs={"json": schema})


def banking77(data, scale):
    return Workload(_labelled(data, 256 * scale, _labels(data)))


def banking77_table(data, scale):
    """The labels are spelled as Headrace would show them, so that the expert's constraint has the same tokens too."""
    return Workload(_as_table(data, 256 * scale, [label.replace("_", " ") for label in _labels(data)]))


def five_fields(data, scale):
    return Workload(_as_json(data, 64 * scale))


def feather_short(data, scale):
    system = (
        "You sort the messages that a bank's customers send. Answer each with the one word that says most about it."
    )
    return Workload(_asked(data, 9000 * scale, system, max_tokens=1), engine="feather")


def feather_shared(data, scale):
    return Workload(_asked(data, 6000 * scale, _label_prompt(_labels(data)), max_tokens=1), engine="feather")


def feather_labels(data, scale):
    return Workload(_labelled(data, 6000 * scale, ["complaint", "question"]), engine="feather")


def feather_labels_table(data, scale):
    return Workload(_as_table(data, 6000 * scale, ["complaint", "question"]), engine="feather")


def feather_json(data, scale):
    return Workload(_as_json(data, 500 * scale), engine="feather")


def self_instruct(data, scale):
    """Each answer is as long as the task's own reference, so every contender does the same work."""
    rows = []
    for n, line in enumerate((data / "self-instruct/seed_tasks.jsonl").read_text().splitlines()):
        task = json.loads(line)
        example = task["instances"][0]
        prompt = f"{task['instruction']}\n\n{example['input'][:3000]}".strip()
        length = min(max(len(example["output"]) // 4, 1), 256)
        rows.append(_chat(prompt, _system("You are a helpful assistant.", n), max_tokens=length, ignore_eos=True))
    return Workload(_copies(rows, scale))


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
    rows = [
        _chat(" ".join(rng.choices(common, k=16)), _system("Go on.", n), **own, max_tokens=max_tokens, ignore_eos=True)
        for n, own in enumerate(settings * repeats)
    ]
    return Workload(rows)


def _passages(data, copies):
    sentences = {s for a in _articles(data) for p in a["paragraphs"] for s in p["context"].split(". ") if len(s) > 40}
    texts = [f"{copy}. {text[:300]}" for copy in range(copies) for text in sorted(sentences)]
    random.Random(0).shuffle(texts)
    return [{"input": text} for text in texts]


def embeddings(data, scale):
    return Workload(_passages(data, 2 * scale), engine="embed")


def feather_embeddings(data, scale):
    return Workload(_passages(data, 12 * scale), engine="feather-embed")


def classify(data, scale, engine="classify"):
    return Workload([row | {"task": "classify"} for row in _passages(data, scale)], engine=engine)


def rerank(data, scale, engine="rerank"):
    """Each question against twenty sentences."""
    questions = [qa["question"] for a in _articles(data) for p in a["paragraphs"] for qa in p["qas"]]
    passages = enumerate(_passages(data, 2 * scale))
    rows = [row | {"task": "rerank", "query": questions[n // 20 % len(questions)]} for n, row in passages]
    return Workload(rows, engine=engine)


def sentence_transformers(data, scale):
    return Workload(embeddings(data, scale).rows, ("headrace", "sentence-transformers"), "embed")


# Each of these sets Headrace against the expert alone.
CORE = {
    "feather-short": feather_short,
    "feather-shared": feather_shared,
    "feather-labels": feather_labels,
    "feather-json": feather_json,
    "feather-embeddings": feather_embeddings,
    "banking77": banking77,
    "own-settings-1": lambda data, scale: _own_settings(data, 3 * scale, 1),
    "self-instruct": self_instruct,
    "xquad-grouped": xquad_grouped,
    "json": five_fields,
    "embeddings": embeddings,
}
WORKLOADS = {
    **CORE,
    "feather-labels-table": feather_labels_table,
    "banking77-table": banking77_table,
    "feather-form": lambda data, scale: form(data, 500 * scale, "feather"),
    "form": lambda data, scale: form(data, 128 * scale, "chat"),
    "json-table": lambda data, scale: Workload(_as_table(data, 128 * scale, schema=_ticket())),
    "classify": classify,
    "rerank": rerank,
    "feather-classify": lambda data, scale: classify(data, 12 * scale, "feather-classify"),
    "feather-rerank": lambda data, scale: rerank(data, 6 * scale, "feather-rerank"),
    "own-settings-32": lambda data, scale: _own_settings(data, 2 * scale, 32),
    "xquad-shuffled": xquad_shuffled,
    "self-instruct-loop": self_instruct_loop,
    "sentence-transformers": sentence_transformers,
}
