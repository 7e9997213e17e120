"""A job's agreement, as a command prints it."""

from collections.abc import Iterator
from typing import Any

_SHOWN_LABELS = 20


def describe_agreement(agreement: dict[str, Any], *, by_label: bool) -> str:
    return "\n".join([*_lines(agreement), *(_labels(agreement["audit"]["labels"]) if by_label else ())])


def _lines(agreement: dict[str, Any]) -> Iterator[str]:
    from headrace.client.progress import duration

    yield f"The model answered {agreement['model_rows']:,} rows, and the proxy {agreement['proxy_rows']:,}."
    yield agreement["message"]
    if agreement["proxy_rows"]:
        audit = agreement["audit"]
        yield f"The audit of {audit['rows']:,} rows found an agreement of {audit['agreement']:.1%}."
    if (saved := agreement["seconds_saved"]) is not None:
        yield f"Time {'lost' if saved < 0 else 'saved'}: about {duration(abs(saved))}."


def _labels(labels: list[dict[str, Any]]) -> Iterator[str]:
    """The labels that agree least come first."""
    yield f"{'Audited rows':>12}  Agreement  Label"
    for each in sorted(labels, key=lambda each: each["agreement"])[:_SHOWN_LABELS]:
        yield f"{each['rows']:>12,}  {each['agreement']:>9.0%}  {' '.join(each['label'].split())}"
    if len(labels) > _SHOWN_LABELS:
        yield f"And {len(labels) - _SHOWN_LABELS:,} more labels. `--json` has them all."
