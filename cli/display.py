"""What commands give back: notes on stderr, results on stdout, and an exit code."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from headrace.cli.agreement import describe_agreement
from headrace.cli.scores import describe_score

if TYPE_CHECKING:
    from headrace.client import Job

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SHOWN_ERRORS = 20


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    ROWS_FAILED = 3
    STOPPED_EARLY = 4
    UNAVAILABLE = 5


def printable(text: str) -> str:
    """Users' text, with nothing in it that a terminal would obey."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text).encode("utf-8", "backslashreplace").decode()


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    print(printable(text), flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def show_list(items: object, as_json: bool, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print `items` as JSON, or else their `rows` as a table."""
    if as_json:
        show_json(items)
        return
    cells = [[printable(" ".join(str(cell or "").split())) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def local_time(unix_time: int | None, precision: str = "minutes") -> str:
    return datetime.fromtimestamp(unix_time).isoformat(" ", precision) if unix_time else ""


def describe(job: "Job") -> str:
    from headrace.client.outcome import describe_error
    from headrace.client.progress import progress_of

    lines = [f"{job.id} {job.status}: {progress_of(job)}".removesuffix(": ")]
    usage, speed = job.raw["usage"], job.raw["speed"]
    if usage["total_tokens"]:
        lines.append(
            f"Tokens: {usage['input_tokens']:,} read ({speed['prompt_tokens_cached']:,} from the cache), "
            f"{usage['output_tokens']:,} written. Rows folded: {speed['rows_folded']:,}. "
            f"Cut off at max_tokens: {speed['rows_cut_off']:,}."
        )
    if reused := speed.get("rows_reused"):
        lines.append(f"Rows not run, since an earlier job answered them: {reused:,}.")
    if retries := job.raw.get("retries"):
        lines.append(f"Retried as: {', '.join(retries)}")
    if job.raw["detected"]:
        lines.append(describe_detected(job.raw["detected"]))
    if job.score:
        lines.append(describe_score(job.score))
    # A job whose proxy answers no row says why among its warnings.
    if job.agreement and not job.agreement["reason"]:
        lines.append(describe_agreement(job.agreement, by_label=False))
    lines += [f"Warning: {warning}" for warning in job.warnings]
    lines += [f"Error {describe_error(error)}" for error in job.errors[:_SHOWN_ERRORS]]
    if len(job.errors) > _SHOWN_ERRORS:
        lines.append(f"And {len(job.errors) - _SHOWN_ERRORS} more errors. `--json` has them all.")
    return "\n".join(lines)


def describe_summary(summary: dict[str, Any]) -> str:
    def listed(title: str, counts: Iterable[tuple[str, int]]) -> str:
        return "\n".join([title, *(f"{rows:>12,}  {' '.join(name.split())}" for name, rows in counts)])

    parts = [listed("Outcomes", summary["outcomes"].items())]
    if labels := summary["labels"]:
        parts.append(listed("Labels", ((each["label"], each["rows"]) for each in labels)))
    if bands := summary["confidence"]:
        parts.append(listed("Confidence", ((_band(band), band["rows"]) for band in bands)))
    if score := summary.get("score"):
        parts.append(describe_score(score))
    if agreement := summary.get("agreement"):
        parts.append(describe_agreement(agreement, by_label=agreement["proxy_rows"] > 0))
    return "\n".join(parts)


def _band(band: dict[str, float | None]) -> str:
    return f"{band['confidence_from'] or 0:.1f} to {band['confidence_below'] or 1:.1f}"


def describe_retry(preview: dict[str, Any]) -> str:
    most = "" if preview["rows_exact"] else "At most "
    lines = [f"{most}{preview['rows_to_run']:,} of {preview['rows']:,} rows would run."]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in preview["warnings"])])


def describe_detected(detected: dict[str, object]) -> str:
    return "Read as: " + ", ".join(f"{key.replace('_', ' ')} {value!r}" for key, value in detected.items() if value)
