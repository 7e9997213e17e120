"""Classification, by a model that has its own labels."""

from headrace.jobs.endpoints.endpoint import Body, Endpoint, Route, Sample
from headrace.jobs.endpoints.extras import Extra


class Classify(Endpoint):
    path = "/classify"
    urls = (path, "/v1/classify")
    route = Route(
        "vllm.entrypoints.pooling.classify.protocol:ClassificationRequest", "serving_classification", "__call__"
    )
    prompt_field = "input"
    answer_field = "data"
    task = "classify"
    gives_labels = True
    extras = {"confidence": Extra({"type": "number"}, lambda _: True, lambda _, item: max(item["probs"]))}

    def has_prompt(self, body: Body) -> bool:
        return super().has_prompt(body) or bool(body.get("messages"))

    def prompt_name(self, body: Body) -> str:
        return "input" if body.get("input") else "messages"

    def samples(self, reply: Body) -> list[Sample]:
        return [Sample(_label(item)) for item in reply["data"]]


def _label(item: Body) -> str:
    """A model that names no labels has their numbers."""
    return str(item.get("label") or item["probs"].index(max(item["probs"])))
