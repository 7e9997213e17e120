"""Scores of pairs of texts."""

from headrace.jobs.endpoints.endpoint import Body, Endpoint, Route, Sample

# vLLM takes several names for each side of the pairs.
_FIRSTS = ("queries", "text_1", "data_1")
_SECONDS = ("documents", "items", "text_2", "data_2")


class Score(Endpoint):
    path = "/v1/score"
    route = Route("vllm.entrypoints.pooling.scoring.protocol:ScoreRequest", "serving_scores", "__call__")
    prompt_field = "documents"
    answer_field = "data"
    media_fields = (*_FIRSTS, *_SECONDS)
    lead_fields = _FIRSTS
    reserved = frozenset(media_fields)

    def has_prompt(self, body: Body) -> bool:
        return body.get(self.prompt_name(body)) is not None

    def prompt_name(self, body: Body) -> str:
        return next((name for name in _SECONDS if name in body), self.prompt_field)

    def asking(self, text: str) -> Body:
        return {"queries": text, "documents": text}

    def samples(self, reply: Body) -> list[Sample]:
        return [Sample(float(item["score"])) for item in reply["data"]]

    def shown_prompt(self, body: Body) -> Body | None:
        return {name: body[name] for name in self.media_fields if name in body} or None
