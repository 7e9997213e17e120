"""Classification, by a model that has its own labels."""

from headrace.jobs.endpoints.endpoint import Body, InputEndpoint, Route, Sample
from headrace.jobs.endpoints.extras import Extra


class Classify(InputEndpoint):
    path = "/classify"
    urls = (path, "/v1/classify")
    route = Route(
        "vllm.entrypoints.pooling.classify.protocol:ClassificationRequest", "serving_classification", "__call__"
    )
    task = "classify"
    table_takes = ("gold",)
    gives_labels = True
    extras = {"confidence": Extra({"type": "number"}, lambda _, item: max(item["probs"]))}

    def samples(self, reply: Body) -> list[Sample]:
        # A model that has no names for its labels gives the likeliest label's index.
        labels = (item.get("label") or item["probs"].index(max(item["probs"])) for item in reply["data"])
        return [Sample(str(label)) for label in labels]
