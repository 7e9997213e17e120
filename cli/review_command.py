"""`headrace review`: judging a job's rows in a terminal, one key to a row."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from headrace.cli import display, options
from headrace.cli.connecting import connect
from headrace.cli.scores import describe_accuracy

if TYPE_CHECKING:
    from headrace.client.review import Review

app = typer.Typer()

_KEYS = "y right, n wrong, a type the right answer, s skip, u undo, q quit"
_LABEL_KEYS = "123456789"
_SHOWN_CHARACTERS = 4000


@app.command()
def review(
    job_id: options.JobId,
    show: Annotated[bool, Option("--show", help="Only print the accuracy so far.")] = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Only save the judged rows, in a .jsonl, .csv, .parquet or .xlsx file."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Judge a random sample of an ended job's rows, one key to a row, and see its accuracy."""
    client = connect()
    judged = client.review(job_id)
    if output:
        judged.download(output, options.output_format(output))
        display.tell(f"The judged rows are in {output}")
    elif not (show or as_json):
        if not sys.stdin.isatty():
            raise typer.BadParameter("Judging needs a terminal. To print the accuracy so far, add --show.")
        Sitting(judged, client.job_request(job_id)).run()
    summary = judged.summary()
    display.show(json.dumps(summary) if as_json else "\n".join([_standing(summary), *_advice(summary)]))


class Sitting:
    """Goes on from the last judged row. Each verdict is stored at once, so quitting loses nothing."""

    def __init__(self, judged: "Review", request: dict[str, Any]) -> None:
        self._review = judged
        self._summary = judged.summary()
        self._labels = dict(zip(_LABEL_KEYS, request.get("choices", ()), strict=False))
        # Otherwise, the turns before a row's own are the same in every row.
        self._turns_differ = "messages" in request or "{" in request.get("system", "")

    def run(self) -> None:
        size = self._summary["size"]
        rows = self._review.rows(after=(self._summary["next"] or size + 1) - 1)
        while row := next(rows, None):
            self._show(row)
            key = self._decide(row)
            if key == "q":
                return
            if key == "u":
                self._summary = self._review.take_back(row["place"] - 1)
                rows = self._review.rows(after=row["place"] - 2)

    def _show(self, row: dict[str, Any]) -> None:
        display.tell(f"\n--- {row['place']:,} of {self._summary['size']:,}. {_standing(self._summary)}\n")
        display.tell(_question(row["prompt"], whole=self._turns_differ) if row["prompt"] else f"Row {row['row']:,}")
        if row["output"] is not None:
            display.tell(f"\nAnswer: {_text(row['output'])}")
        if row["error"]:
            display.tell(f"\nError: {row['error']}")
        if self._labels:
            display.tell("\nThe right label: " + ", ".join(f"{key} {label}" for key, label in self._labels.items()))
        display.tell(_KEYS)

    def _decide(self, row: dict[str, Any]) -> str:
        """Wait for a key that leaves the row, and return it."""
        from headrace.client import ApiError

        while True:
            key = _next_key()
            if key in ("q", "s") or (key == "u" and row["place"] > 1):
                return key
            if verdict := self._verdict(key):
                try:
                    self._summary = self._review.judge(row["place"], **verdict)
                except ApiError as error:
                    if error.status != 400:
                        raise
                    display.tell(error.message)
                else:
                    return key

    def _verdict(self, key: str) -> dict[str, Any] | None:
        if key in ("y", "n"):
            return {"correct": key == "y"}
        if key == "a":
            display.tell("Type the right answer, or nothing to go back:")
            answer = sys.stdin.readline().strip()
            return {"answer": answer} if answer else None
        return {"answer": self._labels[key]} if key in self._labels else None


def _next_key() -> str:
    try:
        return typer.getchar().lower() or "q"
    except EOFError:
        return "q"


def _question(prompt: object, *, whole: bool) -> str:
    """Unless `whole`, a chat shows only its last turn from the user."""
    if not (isinstance(prompt, list) and all(isinstance(turn, dict) and "role" in turn for turn in prompt)):
        return _text(prompt)
    asked = [turn for turn in prompt if turn["role"] == "user"]
    if asked and not whole:
        return _text(asked[-1].get("content"))
    return "\n".join(f"{turn['role']}: {_text(turn.get('content'))}" for turn in prompt)


def _text(content: object) -> str:
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        content = "\n".join(str(part.get("text") or f"({part['type']})") for part in content)
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    left_out = len(text) - _SHOWN_CHARACTERS
    return f"{text[:_SHOWN_CHARACTERS]}… (and {left_out:,} more characters)" if left_out > 0 else text


def _standing(summary: dict[str, Any]) -> str:
    return f"Accuracy: {describe_accuracy(summary)}" if summary["rows"] else "No row is judged yet."


def _advice(summary: dict[str, Any]) -> list[str]:
    lines = []
    if summary["skipped"]:
        lines.append(f"Rows skipped: {summary['skipped']:,}. If those were the hard ones, the accuracy is too high.")
    if summary["answers"]:
        uses = f"--gold {summary['id']}, or --examples {summary['id']}"
        lines.append(f"Rows with a right answer: {summary['answers']:,}. The next job can take them as {uses}")
    return lines
