"""Warnings of what a table job allows, but its user is unlikely to want."""

from collections import Counter

from headrace.jobs.options import JobOptions

_LONG_SHARED_CHARS = 200
_LOPSIDED_SHARE = 0.9
_LOPSIDED_ROWS = 20
_FORCED_SHARE = 0.1


def before_running(spec: JobOptions) -> list[str]:
    return list(filter(None, [_cache_defeated(spec), _sampled_labels(spec), _mixed_capitals(spec)]))


def _cache_defeated(spec: JobOptions) -> str | None:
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


def _is_greedy(spec: JobOptions) -> bool:
    return spec.params.get("temperature") == 0 or spec.params.get("top_k") == 1


def _sampled_labels(spec: JobOptions) -> str | None:
    # Whoever asks for several answers means to sample.
    if not spec.choices or _is_greedy(spec) or spec.samples > 1:
        return None
    return (
        "The labels are sampled, so a row may not get its likeliest, and another run may give it another. "
        "Set temperature to 0."
    )


def _mixed_capitals(spec: JobOptions) -> str | None:
    capital = [label for label in spec.choices or () if label[0].isupper()]
    small = [label for label in spec.choices or () if label[0].islower()]
    if not (capital and small):
        return None
    return (
        f"Some labels begin with a capital ({capital[0]!r:.80}), and some do not ({small[0]!r:.80}). A model likes "
        "to open its answer with a capital, and so favours those. Write them all one way."
    )


class LabelCounts:
    """What a job's labels show of it, once they are all in."""

    def __init__(self, spec: JobOptions) -> None:
        self._spec = spec
        self._given: Counter[str] = Counter()
        self._even_share = 1 / len(spec.choices or [None])
        self._unweighed = 0
        self._unlikely = 0

    def add(self, output: str | list[str], confidence: float | list[float | None] | None) -> None:
        """Several samples make lists."""
        for label in output if isinstance(output, list) else [output]:
            self._given[label] += 1
        for each in confidence if isinstance(confidence, list) else [confidence]:
            if each is None:
                self._unweighed += 1
            elif each < self._even_share:
                self._unlikely += 1

    def warnings(self) -> list[str]:
        return list(filter(None, [self._lopsided(), self._forced(), self._lacking()]))

    def _lopsided(self) -> str | None:
        answers = self._given.total()
        if answers < _LOPSIDED_ROWS or self._even_share == 1:
            return None
        ((label, rows),) = self._given.most_common(1)
        if rows < answers * _LOPSIDED_SHARE:
            return None
        return (
            f"Nearly every answer is {label!r:.80} ({rows:,} of {answers:,}). If the rows are not so alike, name the "
            "labels in the prompt and ask for one alone, or try a larger model."
        )

    def _forced(self) -> str | None:
        if not _is_greedy(self._spec) or self._unlikely <= self._given.total() * _FORCED_SHARE:
            return None
        return (
            f"Some answers ({self._unlikely:,}) have less confidence than a guess, so another label is likelier. A "
            "model that would rather open with other words gets a label that only starts like them. Word the prompt "
            "so that it answers with the label alone, or retry with min_confidence and a larger model."
        )

    def _lacking(self) -> str | None:
        if not (self._spec.scored_labels and self._unweighed):
            return None
        return f"Some answers ({self._unweighed:,}) have no confidence, since their engine gives none."
