"""How sure a model is of a label. A request asks in FIELD, and each of the reply's choices gains what it asked for."""

from collections.abc import Sequence

from headrace.jobs.endpoints.extras import Extra

FIELD = "headrace_weigh"
# Its values: `confidence` alone, or `scores` too.
THE_ANSWER = "answer"
EVERY_LABEL = "labels"

# An engine that cannot weigh labels leaves it out.
CONFIDENCE = Extra({"type": "number"}, lambda _: True, lambda _, choice: choice.get("confidence"))


def scores_of(labels: Sequence[str]) -> Extra:
    schema = {"type": "object", "properties": {label: {"type": "number"} for label in labels}}
    return Extra(schema, lambda _: True, lambda _, choice: choice.get("scores"))
