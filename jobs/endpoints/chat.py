"""Chat completions."""

import msgspec

from headrace.jobs.endpoints.endpoint import Body, Endpoint, Route, Sample
from headrace.jobs.endpoints.extras import OF_CHAT
from headrace.jobs.endpoints.opening import opening_of


class ChoicesEndpoint(Endpoint):
    """An endpoint whose reply has `choices`, each with a message or a text."""

    answer_field = "choices"

    def samples(self, reply: Body) -> list[Sample]:
        return _samples_of(msgspec.convert(reply, _Reply))

    def _samples_in(self, reply: bytes) -> list[Sample]:
        return _samples_of(msgspec.json.decode(reply, type=_Reply))


class Chat(ChoicesEndpoint):
    path = "/v1/chat/completions"
    route = Route(
        "vllm.entrypoints.openai.chat_completion.protocol:ChatCompletionRequest",
        "openai_serving_chat",
        "create_chat_completion",
    )
    prompt_field = "messages"
    cap_fields = ("max_completion_tokens", "max_tokens")
    is_chat = True
    task = "generate"
    table_takes = ("system", "messages", "choices", "schema", "think", "images", "examples", "gold", "agreement")
    extras = OF_CHAT

    def table_request(self, messages: list[Body]) -> Body:
        return {"messages": messages}

    def as_messages(self, body: Body) -> list[Body]:
        words = opening_of(body)
        return [*body["messages"], *([{"role": "assistant", "content": words.before}] if words else [])]


class _Part(msgspec.Struct, gc=False):
    text: str = ""


class _Message(msgspec.Struct, gc=False):
    content: str | list[_Part] | None = None
    tool_calls: list[object] | None = None


class _Choice(msgspec.Struct, gc=False):
    text: str | None = None
    message: _Message | None = None
    finish_reason: str | None = None


class _Reply(msgspec.Struct, gc=False):
    choices: list[_Choice]


def _samples_of(reply: _Reply) -> list[Sample]:
    return [Sample(_text_of(choice), choice.finish_reason) for choice in reply.choices]


def _text_of(choice: _Choice) -> str | None:
    if choice.text is not None:
        return choice.text
    if choice.message is None:
        raise ValueError("a choice has no message")
    text = choice.message.content
    if isinstance(text, list):
        text = "".join(part.text for part in text)
    if not text and choice.message.tool_calls:
        return msgspec.json.encode(choice.message.tool_calls).decode()
    return text
