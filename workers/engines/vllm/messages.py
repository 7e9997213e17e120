"""Corrects the places where vLLM's `/v1/messages` would silently differ from Anthropic's."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from headrace.base.errors import BadRow
from headrace.jobs.endpoints import Body, media
from headrace.jobs.endpoints.endpoint import OddReply

if TYPE_CHECKING:
    from headrace.workers.engines.vllm.compat import ChatCompletionRequest, ChatCompletionResponse

_READ_IN_A_TOOL_RESULT = ("text", "image", "tool_reference")


def continue_prefill(request: "ChatCompletionRequest") -> None:
    """The answer continues a last message from the assistant. vLLM would close that message and start another."""
    if request.messages and request.messages[-1]["role"] == "assistant":
        request.continue_final_message = True
        request.add_generation_prompt = False


def check_tool_calls(response: "ChatCompletionResponse") -> None:
    """vLLM would blame the request for a tool's input that is no JSON object."""
    for choice in response.choices:
        for call in choice.message.tool_calls or ():
            if _is_json_object(call.function.arguments):
                continue
            if choice.finish_reason != "length":
                fault = f"The model called {call.function.name!r:.100} with an input that is no JSON object."
                raise OddReply(f"{fault} A tool with strict: true is held to its schema.")
            call.function.arguments = "{}"


def _is_json_object(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(json.loads(text), dict)
    return False


def check_blocks(body: Body) -> None:
    """Refuse the blocks of a valid request that vLLM would drop or misread. It refuses other unreadable blocks."""
    system = body.get("system")
    if isinstance(system, list) and any(block["type"] != "text" for block in system):
        raise BadRow("system: It can hold only text.", param="system")
    for number, message in enumerate(body["messages"]):
        for fault in _unreadable(message["content"]):
            place = f"messages.{number}.content"
            raise BadRow(f"{place}: The engine cannot read {fault}.", param=place)


def _unreadable(content: object, is_result: bool = False) -> Iterator[str]:
    for block in content if isinstance(content, list) else ():
        kind = block.get("type")
        if is_result and kind not in _READ_IN_A_TOOL_RESULT:
            yield f"a {kind!r:.100} block in a tool's result"
        elif kind == "image" and not media.has_source(block):
            yield "an image whose source is neither base64 nor a url"
        elif kind == "tool_result":
            yield from _unreadable(block.get("content"), is_result=True)
