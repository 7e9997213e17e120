"""OpenAI's Responses."""

from msgspec import field

from headrace.jobs.endpoints.endpoint import Body, Endpoint, Route, Sample
from headrace.jobs.endpoints.usage import Details, Summary, Tokens, Usage


class _Usage(Usage):
    prompt_tokens: Tokens | None = field(default=None, name="input_tokens")
    completion_tokens: Tokens | None = field(default=None, name="output_tokens")
    prompt_tokens_details: Details | None = field(default=None, name="input_tokens_details")
    completion_tokens_details: Details | None = field(default=None, name="output_tokens_details")


class _Summary(Summary):
    usage: _Usage | None = None
    status: str | None = None

    @property
    def cut_off(self) -> bool:
        return self.status == "incomplete"


class Responses(Endpoint):
    path = "/v1/responses"
    route = Route(
        "vllm.entrypoints.openai.responses.protocol:ResponsesRequest", "openai_serving_responses", "create_responses"
    )
    prompt_field = "input"
    answer_field = "output"
    cap_fields = ("max_output_tokens",)
    summary = _Summary

    def samples(self, reply: Body) -> list[Sample]:
        if reply.get("status") == "failed":
            raise ValueError("its status is failed")
        messages = [item for item in reply["output"] if item.get("type") == "message"]
        text = "".join(part.get("text", "") for message in messages for part in message["content"])
        return [Sample(text, "length" if reply.get("status") == "incomplete" else "stop")]
