"""Text completions."""

from headrace.jobs.endpoints.chat import samples_of_choices
from headrace.jobs.endpoints.endpoint import Body, Endpoint, Route, Sample


class Completions(Endpoint):
    path = "/v1/completions"
    route = Route(
        "vllm.entrypoints.openai.completion.protocol:CompletionRequest",
        "openai_serving_completion",
        "create_completion",
    )
    prompt_field = "prompt"
    answer_field = "choices"
    cap_fields = ("max_tokens",)

    def samples(self, reply: Body) -> list[Sample]:
        return samples_of_choices(reply)
