"""Warnings about what a table job allows, but its user is unlikely to want."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.instructions import MOST_CHARACTERS, wording_for
from headrace.jobs.prompts.template import Template
from headrace.jobs.tables.label_slips import slips_in

_LONG_SHARED_CHARS = 200
_LOPSIDED_SHARE = 0.9
_LOPSIDED_ROWS = 20
_FORCED_SHARE = 0.1


def before_running(options: JobOptions) -> Iterator[str]:
    templates = list(options.templates().values())
    if options.choices:
        yield from slips_in(options.labels, " ".join(text for template in templates for text in template.literals))
    first, shared = _shared_after_first_placeholder(templates)
    if shared >= _LONG_SHARED_CHARS:
        yield (
            f"{{{{ {first} }}}} comes before {shared} characters that every row shares, so they are computed for "
            "each row. Put the shared text first, and it is computed once."
        )
    if wording_for(options).is_abridged:
        what = "labels" if options.choices else "schema"
        yield (
            f"The model is not told the {what}, since that would take over {MOST_CHARACTERS:,} characters. "
            "Say in the prompt what it needs to know."
        )
    if options.descriptions and not options.instruct:
        yield "With instruct off, the model does not see the labels' descriptions."


def _shared_after_first_placeholder(templates: list[Template]) -> tuple[str | None, int]:
    """The first placeholder, and the characters of fixed text after it, which the prefix cache cannot serve."""
    first, shared = None, 0
    for template in templates:
        for literal, name in zip(template.literals, [*template.names, None], strict=True):
            shared += len(literal) if first else 0
            first = first or name
    return first, shared


class CountedLabels(NamedTuple):
    given: dict[str, int]
    unscored: int
    unlikely: int


class LabelCounts:
    """Counts every sample's label, for the warnings that a job gets when it ends."""

    def __init__(self, options: JobOptions) -> None:
        self._options = options
        self._given: Counter[str] = Counter()
        self._even_share = 1 / len(options.choices or [None])
        self._unscored = 0
        self._unlikely = 0

    def add(self, output: str | list[str], confidence: float | list[float | None] | None) -> None:
        """With several samples, both arguments are lists."""
        for label in output if isinstance(output, list) else [output]:
            self._given[label] += 1
        for each in confidence if isinstance(confidence, list) else [confidence]:
            if each is None:
                self._unscored += 1
            elif each < self._even_share:
                self._unlikely += 1

    def counted(self) -> CountedLabels:
        return CountedLabels(dict(self._given), self._unscored, self._unlikely)

    def add_counted(self, counted: CountedLabels) -> None:
        self._given.update(counted.given)
        self._unscored += counted.unscored
        self._unlikely += counted.unlikely

    def warnings(self) -> Iterator[str]:
        answers = self._given.total()
        if answers >= _LOPSIDED_ROWS and self._even_share < 1:
            ((label, rows),) = self._given.most_common(1)
            if rows >= answers * _LOPSIDED_SHARE:
                yield (
                    f"Nearly every answer is {label!r:.80} ({rows:,} of {answers:,}). If the rows are not so alike, "
                    "describe the labels, give examples, or try a larger model."
                )
        if self._options.row_params.get("temperature") == 0 and self._unlikely > answers * _FORCED_SHARE:
            yield (
                f"Some answers ({self._unlikely:,}) have less confidence than a guess, so another label is likelier. A "
                "model that would rather open with other words gets a label that only starts like them. With "
                "instruct on, Headrace opens the answer for it."
            )
        # A proxy's rows have none by design.
        if self._options.scored and self._unscored and not self._options.agreement:
            yield f"Some answers ({self._unscored:,}) have no confidence, since their engine gives none."
