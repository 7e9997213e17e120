"""The parts of an answer, which are graded, compared and voted on one by one."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from headrace.base.errors import BadRequest
from headrace.jobs.closed_values import Allowed, allowed
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.schema_columns import Fields, unpacked
from headrace.jobs.quality.spellings import Spellings, folded, plain_text


class Part(NamedTuple):
    # A schema's property, or None for a whole answer.
    name: str | None
    # None if the part is not a label. The list is empty for a classifier whose labels are unknown.
    labels: list[str] | None
    kind: pa.DataType = pa.string()
    # The labels that a list may hold, if it holds only those.
    item_labels: list[str] | None = None
    takes_null: bool = False

    @property
    def is_number(self) -> bool:
        return any(is_a(self.kind) for is_a in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))


class Parts(list[Part]):
    """One part for each property of an object schema, and otherwise just one. Each part of an answer is plain text."""

    def __init__(self, options: JobOptions, model_labels: Sequence[str] = ()) -> None:
        """`model_labels` are a classifier's own."""
        self._is_typed = options.schema is not None
        self._text_of: Callable[[str], str] = str.strip
        if options.schema is not None:
            fields = Fields(options.schema)
            by_name = allowed(options.schema)
            for column, kind in fields.kinds.items():
                name = column if fields.is_object else None
                values, items, takes_null = by_name.get(name, Allowed(None, None, True))
                self.append(Part(name, _texts(values), kind, _texts(items), takes_null))
        elif options.choices:
            self.append(Part(None, options.labels))
            self._text_of = str
        elif options.endpoint.gives_labels:
            self.append(Part(None, list(model_labels)))
            # A retry may use another classifier, which spells the labels its own way.
            spellings = Spellings(model_labels)
            self._text_of = lru_cache(lambda label: spellings.label(label) or folded(label))
        else:
            self.append(Part(None, None))

    def of(self, output: str | None, typed: Sequence[object]) -> tuple[str, ...]:
        """An answer's parts, from its text, or from its value for each column of the schema."""
        if self._is_typed:
            return tuple(plain_text(unpacked(value, part.kind)) for value, part in zip(typed, self, strict=True))
        return (self._text_of(output or ""),)

    def shown(self, values: Sequence[str | None]) -> object:
        """The one value of a whole answer, or an object of the properties that have a value."""
        by_name = {part.name: value for part, value in zip(self, values, strict=True) if value is not None}
        return by_name.get(None, by_name)

    def scored(self, options: JobOptions) -> list[int]:
        """The positions of the parts that `gold` is for."""
        if isinstance(options.gold, dict):
            return [position for position, part in enumerate(self) if part.name in options.gold]
        return list(range(len(self))) if options.gold else []

    def scored_one(self, options: JobOptions, name: str | None, *, is_needed: bool) -> int | None:
        """The position of the scored property `name`. With no name, that of the only scored part. Raises BadRequest."""
        positions = {self[position].name: position for position in self.scored(options)}
        if name is None and len(positions) == 1:
            return next(iter(positions.values()))
        if name in positions or (name is None and not is_needed):
            return positions.get(name)
        if None in positions:
            raise BadRequest("The job's answers have no properties.", param="property")
        raise BadRequest(f"Name one of the scored properties in property: {list(positions)!s:.400}.", param="property")


def _texts(values: list[object] | None) -> list[str] | None:
    return None if values is None else list(map(plain_text, values))
