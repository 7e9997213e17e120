"""Whether filling in a schema's fixed text costs accuracy, beside the grammar on the same prompt."""

import json
import re
from dataclasses import dataclass

from benchmarks import quality_gains, quality_scores
from benchmarks.quality_scores import percent
from benchmarks.report import markdown

_FLAG = {"type": "boolean"}
_MONEY = ("banking", "credit_cards")


@dataclass
class Form:
    """Each row's `gold` has the right value of each property that is scored."""

    prompt: str
    properties: dict
    rows: list
    ways = ("default", "grammar")

    def job(self):
        schema = {"type": "object", "properties": self.properties, "required": list(self.properties)}
        return {"prompt": self.prompt, "schema": schema, "params": {"max_tokens": 96}}

    def scored(self, outputs):
        """A row's score is the share of its properties that are right. An answer that is not JSON has none."""
        answers = list(map(_object_in, outputs))
        by_name = {
            name: [_is_same(row["gold"][name], each.get(name)) for row, each in zip(self.rows, answers, strict=True)]
            for name in self.rows[0]["gold"]
        }
        right = [sum(row) / len(row) for row in zip(*by_name.values(), strict=True)]
        return {"right": right, "by_name": by_name, "valid": sum(map(bool, answers))}


def _object_in(text):
    try:
        return json.loads(text)
    except ValueError:
        return {}


def _is_same(gold, given):
    return quality_scores.words(gold) == quality_scores.words(given or "") if isinstance(gold, str) else gold is given


def forms(clinc, banking, xquad):
    """From the rows of three other tasks. A boolean's gold follows from the dataset's own label, or from the text."""

    def rows(task, gold_of):
        return [row | {"gold": gold_of(row)} for row in task.rows]

    return {
        "clinc-form": Form(
            clinc.prompt,
            {"domain": {"enum": list(clinc.descriptions)}, "is_about_money": _FLAG},
            rows(clinc, lambda row: {"domain": row["gold"], "is_about_money": row["gold"] in _MONEY}),
        ),
        "banking-form": Form(
            banking.prompt,
            {"keyword": {"type": "string", "maxLength": 24}, "intent": {"enum": list(banking.descriptions)}},
            rows(banking, lambda row: {"intent": row["gold"]}),
        ),
        "xquad-form": Form(
            xquad.job()["prompt"],
            {"answer": {"type": "string"}, "answer_has_digits": _FLAG},
            rows(xquad, lambda row: {"answer": row["gold"], "answer_has_digits": bool(re.search(r"\d", row["gold"]))}),
        ),
    }


def by_grammar(cluster, task, way):
    """A seed changes no greedy answer, and a row that has one is left to the grammar."""
    asked = task.job()
    asked["params"]["seed"] = 0
    return {way: quality_gains.run_job(cluster, task.rows, asked)[1]}


def describe(every_task, answers):
    lines, pooled = [], ([], [])
    for name, task in every_task.items():
        if isinstance(task, Form) and answers.get(name, {}).keys() >= set(task.ways):
            ours, theirs = (task.scored(answers[name][way]) for way in task.ways)
            valid = f"{ours['valid']} and {theirs['valid']} of {len(task.rows)}"
            for field in ours["by_name"]:
                lines.append([name, field, *_figures(ours["by_name"][field], theirs["by_name"][field]), valid])
            for rows, score in zip(pooled, (ours, theirs), strict=True):
                rows += score["right"]
    if lines:
        lines.append(["Together", "", *_figures(*pooled), ""])
    return markdown(["Task", "Property", "Filled in", "Grammar", "Filled in less grammar", "Whole JSON"], lines)


def _figures(ours, theirs):
    return [
        *(f"{100 * sum(right) / len(right):.0f}" for right in (ours, theirs)),
        percent(quality_scores.lead(ours, theirs)),
    ]
