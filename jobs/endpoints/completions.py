"""Text completions."""

from headrace.jobs.endpoints.chat import ChoicesEndpoint
from headrace.jobs.endpoints.endpoint import Route


class Completions(ChoicesEndpoint):
    path = "/v1/completions"
    route = Route(
        "vllm.entrypoints.openai.completion.protocol:CompletionRequest",
        "openai_serving_completion",
        "create_completion",
    )
    prompt_field = "prompt"
    cap_fields = ("max_tokens",)
