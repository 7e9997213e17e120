"""A job's score, as a command prints it."""

from collections.abc import Iterator
from typing import Any

_SHOWN_LABELS = 20
_SHOWN_CONFUSIONS = 10


def describe_score(score: dict[str, Any]) -> str:
    return "\n".join(_lines(score))


def _lines(score: dict[str, Any]) -> Iterator[str]:
    if not score["rows"]:
        yield "No row was scored."
        return
    yield f"Accuracy: {describe_accuracy(score)}"
    if score["unanswered"]:
        yield f"Rows that count as wrong since they failed or were flagged: {score['unanswered']:,}."
    if score["calibration"] and score["calibration"]["applied"]:
        yield score["calibration"]["message"]
    if len(score["properties"]) > 1:
        for name, part in score["properties"].items():
            yield f"Accuracy of {_one_line(name)}: {describe_accuracy(part)}"
            yield from _labels(part)
    else:
        yield from _labels(score)
    yield from _thresholds(score["thresholds"])


def describe_accuracy(figures: dict[str, Any]) -> str:
    counts = f"{figures['correct']:,} of {figures['rows']:,} rows"
    macro_f1 = "" if figures.get("macro_f1") is None else f" Macro-F1: {figures['macro_f1']:.2f}."
    return f"{figures['accuracy']:.1%} ({counts}), with a 95% interval of {_interval(figures)}.{macro_f1}"


def _interval(figures: dict[str, Any]) -> str:
    low, high = figures["interval"]
    return f"{low:.1%} to {high:.1%}"


def _labels(part: dict[str, Any]) -> Iterator[str]:
    labels = part["labels"]
    if labels:
        yield f"{'Gold rows':>12}  Precision  Recall  Label"
    for each in labels[:_SHOWN_LABELS]:
        yield f"{each['rows']:>12,}  {each['precision']:>9.0%}  {each['recall']:>6.0%}  {_one_line(each['label'])}"
    if len(labels) > _SHOWN_LABELS:
        yield f"And {len(labels) - _SHOWN_LABELS:,} more labels. `--json` has them all."
    if part["confusions"]:
        yield "Commonest confusions"
    for each in part["confusions"][:_SHOWN_CONFUSIONS]:
        yield f"{each['rows']:>12,}  {_one_line(each['gold'])}, answered as {_one_line(each['label'])}"


def _thresholds(thresholds: list[dict[str, Any]]) -> Iterator[str]:
    if thresholds:
        yield "Confidence from  Rows kept  Accuracy  95% interval"
    shown_rows = None
    for each in thresholds:
        if each["rows"] != shown_rows:
            kept = f"{each['confidence_from']:>15.2f}  {each['share']:>9.0%}"
            yield f"{kept}  {each['accuracy']:>8.1%}  {_interval(each)}"
        shown_rows = each["rows"]


def _one_line(text: str) -> str:
    return " ".join(text.split())
