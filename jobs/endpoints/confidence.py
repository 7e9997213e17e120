"""Label probabilities. A request asks for them in FIELD, and the engine adds them to each of the reply's choices."""

from collections.abc import Sequence

from headrace.jobs.endpoints.extras import Extra

FIELD = "headrace_weigh"
# The values of FIELD. THE_ANSWER asks for `confidence`, and EVERY_LABEL for `scores` too.
THE_ANSWER = "answer"
EVERY_LABEL = "labels"
# With a schema, FIELD is a list of these: a property's name, or None for the whole answer, and its possible values.
Closed = tuple[str | None, list[object]]
# The field of a choice that has each such property's confidence. Its `confidence` is the lowest of them.
BY_PROPERTY = "confidences"

# An engine that cannot score labels leaves `confidence` out.
CONFIDENCE = Extra({"type": "number"}, lambda _, choice: choice.get("confidence"))


def of_property(name: str) -> Extra:
    return Extra({"type": "number"}, lambda _, choice: choice.get(BY_PROPERTY, {}).get(name))


def scores_of(labels: Sequence[str]) -> Extra:
    schema = {"type": "object", "properties": {label: {"type": "number"} for label in labels}}
    return Extra(schema, lambda _, choice: choice.get("scores"))
