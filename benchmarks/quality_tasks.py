"""The quality benchmark's tasks. None of them was used to choose the wording of `instruct`."""

import csv
import json
import random
import re
from dataclasses import dataclass

from benchmarks import label_descriptions, quality_forms, quality_scores

_ROWS = 96
_EXAMPLES = 12
_PROMPTINGS = ("default", "no-instruct", "descriptions", "examples", "careful")
# A careful prompt repeats so few labels after each row's text, where a small model heeds them most.
_FEW_LABELS = 8
# The labels of a task that chose the wording.
_SEEN = (
    *("Refund_not_showing_up", "request_refund", "top_up_failed", "top_up_limits"),
    *("card_arrival", "card_swallowed", "transfer_timing", "terminate_account"),
)
_BANK = ("What is this customer asking about? {{ text }}", "messages that customers send to a bank")
_ASSISTANT = ("What is this request about? {{ text }}", "requests that people make of a voice assistant")


@dataclass
class Labelling:
    """Each of `rows` and `spare` has `text` and `gold`. Examples come from `spare`."""

    prompt: str
    subject: str
    descriptions: dict
    rows: list
    spare: list
    ways = (*_PROMPTINGS, "calibrate", "vote")

    def job(self):
        return {"prompt": self.prompt, "choices": list(self.descriptions)}

    def described(self):
        return {"choices": self.descriptions}

    def examples(self):
        return self.spare, max(_EXAMPLES, len(self.descriptions))

    def careful(self, row):
        """The request of someone who knows the task, lists the labels, and opens the answer."""
        labels = list(self.descriptions)
        system = f"You classify {self.subject}. Choose the one label that describes each most exactly."
        listed = f'Labels: {json.dumps(labels)}\nReply in JSON, as {{"label": ...}}.'
        asked = f"Text: {json.dumps(row['text'])}"
        if len(labels) > _FEW_LABELS:
            system = f"{system}\n\n{listed}"
        else:
            asked = f"{asked}\n\n{listed}"
        return _request(system, asked, '{"label": "', {"choice": labels})

    def scored(self, outputs):
        return quality_scores.of_labels([row["gold"] for row in self.rows], outputs)


@dataclass
class Extraction:
    """Each row has a `passage`, a `question` and `gold`."""

    rows: list
    spare: list
    ways = (*_PROMPTINGS, "vote")

    def job(self):
        return {"prompt": "{{ passage }}\n\n{{ question }}", "schema": _schema(), "params": {"max_tokens": 48}}

    def described(self):
        return {"schema": _schema(description="The few words of the text that answer the question, copied exactly.")}

    def examples(self):
        return [row | {"gold": {"answer": row["gold"]}} for row in self.spare], _EXAMPLES

    def careful(self, row):
        system = (
            "You answer a question about a passage. Copy from the passage the shortest phrase that answers it, and "
            'never a whole sentence. Reply in JSON, as {"answer": ...}.'
        )
        asked = f"Passage: {row['passage']}\nQuestion: {row['question']}"
        return _request(system, asked, "", {"json": _schema()})

    def scored(self, outputs):
        return quality_scores.of_phrases([row["gold"] for row in self.rows], list(map(_answer_in, outputs)))


@dataclass
class Arithmetic:
    """Each row has a `question`, and a whole number as `gold`. The model works it out before it answers."""

    rows: list
    ways = ("default", "vote")

    def job(self):
        properties = {"steps": {"type": "string"}, "answer": {"type": "integer"}}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        prompt = "Solve this step by step, and then give the final number. {{ question }}"
        return {"prompt": prompt, "schema": schema, "params": {"max_tokens": 320}}

    def scored(self, outputs):
        return {"right": [row["gold"] == _answer_in(text) for row, text in zip(self.rows, outputs, strict=True)]}


def _answer_in(text):
    """None if the answer was cut off."""
    try:
        return json.loads(text)["answer"]
    except ValueError:
        return None


def _schema(**more):
    return {"type": "object", "properties": {"answer": {"type": "string", **more}}, "required": ["answer"]}


def _request(system, asked, opening, constraint):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": asked}]
    return {
        "messages": messages,
        "opening": opening,
        "structured_outputs": constraint,
        "temperature": 0,
        "max_tokens": 48,
    }


def _read(path, column):
    with path.open(newline="") as file:
        return [{"text": row["text"], "gold": row[column]} for row in csv.DictReader(file)]


def _labelling(asking, table, descriptions, scale):
    """As many rows of each label, drawn at random."""
    each = max(2, _ROWS // len(descriptions)) * scale
    draw = random.Random(0)
    rows, spare = [], []
    for label in descriptions:
        own = [row for row in table if row["gold"] == label]
        draw.shuffle(own)
        rows += own[:each]
        spare += own[each:]
    return Labelling(*asking, descriptions, rows, spare)


def _extraction(data, scale):
    """XQuAD's questions, each with the sentence that holds its answer."""
    rows = []
    for article in json.loads((data / "xquad/xquad.en.json").read_text())["data"]:
        for paragraph in article["paragraphs"]:
            sentences = re.split(r"(?<=[a-z)]\.) ", paragraph["context"])
            for asked in paragraph["qas"]:
                gold = asked["answers"][0]["text"]
                found = [sentence for sentence in sentences if gold in sentence]
                if len(found) == 1:
                    rows.append({"passage": found[0], "question": asked["question"], "gold": gold})
    random.Random(0).shuffle(rows)
    rows, spare = rows[: 64 * scale], rows[64 * scale :]
    passages = {row["passage"] for row in rows}
    return Extraction(rows, [row for row in spare if row["passage"] not in passages])


def _arithmetic(data, scale):
    rows = list(map(json.loads, (data / "gsm8k/test.jsonl").read_text().splitlines()))
    drawn = random.Random(0).sample(rows, 64 * scale)
    finals = (row["answer"].rpartition("####")[2].replace(",", "") for row in drawn)
    return Arithmetic([{"question": row["question"], "gold": int(n)} for row, n in zip(drawn, finals, strict=True)])


def tasks(data, scale):
    banking = _read(data / "banking77/train.csv", "category")
    domains, intents = (_read(data / "clinc150/queries.csv", column) for column in ("domain", "intent"))
    labels = {
        name: label_descriptions.BANKING[name] for name in json.loads((data / "banking77/categories.json").read_text())
    }
    drawn = [(name, labels[name]) for name in random.Random(0).sample([n for n in labels if n not in _SEEN], 12)]
    plain = {
        "banking-4": _labelling(_BANK, banking, dict(drawn[8:]), scale),
        "banking-8": _labelling(_BANK, banking, dict(drawn[:8]), scale),
        "clinc-domains-6": _labelling(_ASSISTANT, domains, label_descriptions.CLINC_DOMAINS, scale),
        "clinc-intents-8": _labelling(_ASSISTANT, intents, label_descriptions.CLINC_INTENTS, scale),
        "banking-77": _labelling(_BANK, banking, labels, scale),
        "xquad": _extraction(data, scale),
        "gsm8k": _arithmetic(data, scale),
    }
    return plain | quality_forms.forms(plain["clinc-domains-6"], plain["banking-8"], plain["xquad"])
