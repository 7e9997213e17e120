"""Reranking: how well each of some documents answers a query."""

from operator import itemgetter

import pyarrow as pa

from headrace.formats.tables.result_column import Column
from headrace.jobs.endpoints.endpoint import Body, Endpoint, Route, Sample


class _Scores(Column):
    def type(self, width: int | None) -> pa.DataType:
        return pa.float64()


class Rerank(Endpoint):
    path = "/v1/rerank"
    urls = (path, "/rerank", "/v2/rerank")
    route = Route("vllm.entrypoints.pooling.scoring.protocol:RerankRequest", "serving_scores", "__call__")
    prompt_field = "documents"
    answer_field = "results"
    task = "rerank"
    column = _Scores()
    table_needs = ("prompt", "query")
    # An embedder reranks too, by the cosine of its two vectors.
    table_takes = ("input_type",)
    reserved = frozenset({"query", "documents"})
    media_fields = ("query", "documents")
    lead_fields = ("query",)

    def asking(self, text: str) -> Body:
        return {"query": text, "documents": [text]}

    def samples(self, reply: Body) -> list[Sample]:
        # A reply lists the best document first, but samples are in the order of the request's documents.
        return [Sample(float(item["relevance_score"])) for item in sorted(reply["results"], key=itemgetter("index"))]

    def shown_prompt(self, body: Body) -> object:
        return self.as_messages(body) if body else None

    def table_request(self, messages: list[Body]) -> Body:
        query, document = (message["content"] for message in messages)
        return {"query": query, "documents": [document]}

    def as_messages(self, body: Body) -> list[Body]:
        documents = body["documents"] if isinstance(body["documents"], list) else [body["documents"]]
        query = {"role": "query", "content": body.get("query")}
        return [query, *({"role": "document", "content": document} for document in documents)]
