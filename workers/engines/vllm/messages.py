"""Where vLLM's `/v1/messages` would silently differ from Anthropic's.

Its handler makes a chat request of each row and answers that, so the mends lie around that one call.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from headrace.base.errors import BadRow
from headrace.jobs.endpoints import Body, media
from headrace.jobs.endpoints.endpoint import OddReply

_READ_IN_A_TOOL_RESULT = ("text", "image", "tool_reference")


def mend(handler: Any, check: Callable[[Any], None]) -> None:
    """`check` is given each chat request, and raises BadRow."""
    complete = handler.create_chat_completion

    async def complete_as_anthropic(request: Any, raw_request: None) -> Any:
        check(request)
        if request.messages and request.messages[-1]["role"] == "assistant":
            # A prefill, which the answer continues. vLLM would close it and start another turn.
            request.continue_final_message = True
            request.add_generation_prompt = False
        result = await complete(request, raw_request)
        for choice in getattr(result, "choices", ()):
            for call in choice.message.tool_calls or ():
                _check_call(call.function, is_cut_off=choice.finish_reason == "length")
        return result

    handler.create_chat_completion = complete_as_anthropic


def _check_call(function: Any, is_cut_off: bool) -> None:
    """vLLM would blame the request for an input that is no JSON object."""
    with suppress(ValueError):
        if isinstance(json.loads(function.arguments), dict):
            return
    if not is_cut_off:
        advice = "A tool with strict: true is held to its schema."
        raise OddReply(f"The model called {function.name!r:.100} with an input that is no JSON object. {advice}")
    function.arguments = "{}"


def check_blocks(body: Body) -> None:
    """For a valid request. vLLM refuses most blocks that it cannot read, but drops or misreads these."""
    system = body.get("system")
    if isinstance(system, list) and any(block["type"] != "text" for block in system):
        raise BadRow("system: It can hold only text.", param="system")
    for number, message in enumerate(body["messages"]):
        for fault in _unreadable(message["content"]):
            place = f"messages.{number}.content"
            raise BadRow(f"{place}: The engine cannot read {fault}.", param=place)


def _unreadable(content: Any, is_result: bool = False) -> Iterator[str]:
    for block in content if isinstance(content, list) else ():
        kind = block.get("type")
        if is_result and kind not in _READ_IN_A_TOOL_RESULT:
            yield f"a {kind!r:.100} block in a tool's result"
        elif kind == "image" and not media.has_source(block):
            yield "an image whose source is neither base64 nor a url"
        elif kind == "tool_result":
            yield from _unreadable(block.get("content"), is_result=True)
