"""Tool calls as other parsers give them than the engine tests' own."""

import asyncio
from types import SimpleNamespace as Object

import pytest

from headrace.jobs.endpoints.endpoint import OddReply
from headrace.workers.engines.vllm import messages


def inputs(finish_reason, *arguments):
    calls = [Object(function=Object(name="judge", arguments=text)) for text in arguments]

    async def complete(request, raw_request):
        return Object(choices=[Object(finish_reason=finish_reason, message=Object(tool_calls=calls))])

    handler = Object(create_chat_completion=complete)
    messages.mend(handler, lambda request: None)
    asyncio.run(handler.create_chat_completion(Object(messages=[{"role": "user"}]), None))
    return [call.function.arguments for call in calls]


def test_only_a_tool_call_that_was_cut_off_is_emptied():
    assert inputs("length", '{"odd": true}', '{"odd": t') == ['{"odd": true}', "{}"]


@pytest.mark.parametrize("arguments", ['"odd"', '{"odd": t'])
def test_a_whole_call_whose_input_is_no_object_is_the_models_fault(arguments):
    with pytest.raises(OddReply, match="The model called 'judge'"):
        inputs("stop", arguments)
