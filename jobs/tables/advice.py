"""Warnings of what a table job allows, but its user is unlikely to want."""

from collections import Counter

from headrace.jobs.tables.spec import TableSpec

_LONG_SHARED_CHARS = 200
_LOPSIDED_SHARE = 0.9
_LOPSIDED_ROWS = 20


def before_running(spec: TableSpec) -> list[str]:
    return list(filter(None, [_cache_defeated(spec), _sampled_labels(spec), _mixed_capitals(spec)]))


def _cache_defeated(spec: TableSpec) -> str | None:
    """Text after the first placeholder is computed again for every row."""
    first, shared = None, 0
    for template in spec.templates().values():
        for literal, name in zip(template.literals, [*template.names, None], strict=True):
            shared += len(literal) if first else 0
            first = first or name
    if shared < _LONG_SHARED_CHARS:
        return None
    return (
        f"{{{{ {first} }}}} comes before {shared} characters that every row shares, so they are computed for "
        "each row. Put the shared text first, and it is computed once."
    )


def _sampled_labels(spec: TableSpec) -> str | None:
    is_greedy = spec.params.get("temperature") == 0 or spec.params.get("top_k") == 1
    # Whoever asks for several answers means to sample.
    if not spec.choices or is_greedy or spec.samples > 1:
        return None
    return (
        "The labels are sampled, so a row may not get its likeliest, and another run may give it another. "
        "Set temperature to 0."
    )


def _mixed_capitals(spec: TableSpec) -> str | None:
    capital = [label for label in spec.choices or () if label[0].isupper()]
    small = [label for label in spec.choices or () if label[0].islower()]
    if not (capital and small):
        return None
    return (
        f"Some labels begin with a capital ({capital[0]!r:.80}), and some do not ({small[0]!r:.80}). A model likes "
        "to open its answer with a capital, and so favours those. Write them all one way."
    )


def of_labels(given: Counter[str]) -> list[str]:
    """`given` counts the answers that had each label."""
    if given.total() < _LOPSIDED_ROWS:
        return []
    ((label, rows),) = given.most_common(1)
    if rows < given.total() * _LOPSIDED_SHARE:
        return []
    return [
        f"Nearly every answer is {label!r:.80} ({rows:,} of {given.total():,}). If the rows are not so alike, name "
        "the labels in the prompt and ask for one alone, or try a larger model."
    ]
