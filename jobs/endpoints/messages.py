"""Anthropic's Messages."""

import re

import msgspec

from headrace.jobs.endpoints.endpoint import Body, Endpoint, Route, Sample
from headrace.jobs.endpoints.usage import Details, Summary, Tokens, Usage
from headrace.jobs.records import Reply

# Anthropic's stop reasons, as OpenAI's finish reasons. Any other becomes `stop`.
_FINISH_REASONS = {"max_tokens": "length", "tool_use": "tool_calls", "refusal": "content_filter"}
# Inside a string, the quotes would be escaped.
_ASKS_TO_CACHE = re.compile(rb'"cache_control"\s*:\s*\{')


class _Usage(Usage):
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None

    def __post_init__(self) -> None:
        # Anthropic's `input_tokens` leaves out the tokens that were read from the cache or written to it.
        cached = self.cache_read_input_tokens or 0
        self.prompt_tokens = self.input_tokens + cached + (self.cache_creation_input_tokens or 0)
        self.prompt_tokens_details = self.prompt_tokens_details or Details(cached_tokens=cached)
        self.completion_tokens = self.output_tokens


class _Summary(Summary):
    usage: _Usage | None = None
    stop_reason: str | None = None

    @property
    def cut_off(self) -> bool:
        return self.stop_reason == "max_tokens"


class Messages(Endpoint):
    path = "/v1/messages"
    route = Route(
        "vllm.entrypoints.anthropic.protocol:AnthropicMessagesRequest", "anthropic_serving_messages", "create_messages"
    )
    prompt_field = "messages"
    answer_field = "content"
    cap_fields = ("max_tokens",)
    summary = _Summary
    is_chat = True
    media_fields = ("system", "messages")
    lead_fields = ("chat_template_kwargs", "tools", "system")

    def samples(self, reply: Body) -> list[Sample]:
        blocks = msgspec.convert(reply["content"], list[Body])
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [block for block in blocks if block["type"] == "tool_use"]
        if calls and not text:
            text = msgspec.json.encode(calls).decode()
        return [Sample(text, _FINISH_REASONS.get(reply.get("stop_reason", ""), "stop"))]

    def as_expected(self, request: bytes, reply: Reply) -> Reply:
        """Anthropic caches only where a request asks. vLLM caches every prompt, and so leaves `input_tokens` at 0."""
        usage = self.summarise(reply).usage if reply.ok and not _ASKS_TO_CACHE.search(request) else None
        if not isinstance(usage, _Usage) or usage.input_tokens == usage.prompt_tokens:
            return reply
        body = msgspec.json.decode(reply.body)
        body["usage"] |= {"input_tokens": usage.prompt_tokens, "cache_read_input_tokens": 0}
        # The job's own count of cached tokens comes from this field, which the SDK ignores.
        body["usage"] |= {
            "cache_creation_input_tokens": 0,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read_input_tokens or 0},
        }
        reply.body = msgspec.json.encode(body)
        return reply

    def shown_prompt(self, body: Body) -> object:
        system, messages = body.get("system"), body.get("messages")
        if system and isinstance(messages, list):
            return [{"role": "system", "content": system}, *messages]
        return messages
