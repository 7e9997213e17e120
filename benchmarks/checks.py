"""Looks at a speed workload's answers."""

import base64
import json
import math
import statistics
from array import array
from collections import Counter

from jsonschema import Draft202012Validator

# A workload in which one answer has more than this share would agree with a broken engine too.
_COMMONEST = 0.8


def agreement(outputs, reference, rows):
    """The least cosine between vectors; or the share of scores, or of greedy texts, that are the same."""
    assert len(outputs) == len(rows)
    if "task" in rows[0]:
        assert statistics.stdev(output["score"] for output in outputs) > 0.01, "The scores hardly vary."
        pairs = zip(outputs, reference, strict=True)
        return statistics.fmean(
            a.get("text") == b.get("text") and abs(a["score"] - b["score"]) < 1e-3 for a, b in pairs
        )
    if "input" in rows[0]:
        vectors = list(map(_vector, outputs))
        assert statistics.median(map(_cosine, vectors, vectors[1:])) < 0.99, "The vectors hardly vary."
        return min(map(_cosine, vectors, map(_vector, reference)))
    assert commonest_share(outputs) <= _COMMONEST, f"The answers hardly vary: {_counts(outputs).most_common(3)}"
    for row, output in zip(rows, outputs, strict=True):
        assert output["written"] == row["max_tokens"] or not row.get("ignore_eos")
        assert output["text"] in row.get("structured_outputs", {}).get("choice", [output["text"]])
    if rows[0]["temperature"] != 0:
        return None
    read = _json_in if "table" in rows[0] and "json" in rows[0]["structured_outputs"] else str
    return same_share(outputs, reference, read)


def same_share(outputs, reference, read=str):
    return statistics.fmean(read(a["text"]) == read(b["text"]) for a, b in zip(outputs, reference, strict=True))


def valid_share(outputs, rows):
    """The share of the answers that fit their schema, if they have one."""
    schema = rows[0].get("structured_outputs", {}).get("json")
    return schema and statistics.fmean(
        Draft202012Validator(schema).is_valid(_json_in(each["text"])) for each in outputs
    )


def _json_in(text):
    """Text that is not JSON stays text."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def commonest_share(outputs):
    return max(_counts(outputs).values()) / len(outputs)


def _counts(outputs):
    return Counter(output.get("text") or output.get("vector") or output.get("score") for output in outputs)


def _vector(output):
    return array("f", base64.b64decode(output["vector"]))


def _cosine(a, b):
    return math.fsum(map(float.__mul__, a, b)) / math.hypot(*a) / math.hypot(*b)
