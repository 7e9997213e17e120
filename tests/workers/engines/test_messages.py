"""Tool calls as they come from other parsers than the one in the engine tests."""

from types import SimpleNamespace as Object

import pytest

from headrace.jobs.endpoints.endpoint import OddReply
from headrace.workers.engines.vllm import messages


def inputs(finish_reason, *arguments):
    calls = [Object(function=Object(name="judge", arguments=text)) for text in arguments]
    choice = Object(finish_reason=finish_reason, message=Object(tool_calls=calls))
    messages.check_tool_calls(Object(choices=[choice]))
    return [call.function.arguments for call in calls]


def test_only_a_tool_call_that_was_cut_off_is_emptied():
    assert inputs("length", '{"odd": true}', '{"odd": t') == ['{"odd": true}', "{}"]


@pytest.mark.parametrize("arguments", ['"odd"', '{"odd": t'])
def test_a_whole_call_whose_input_is_no_object_is_the_models_fault(arguments):
    with pytest.raises(OddReply, match="The model called 'judge'"):
        inputs("stop", arguments)
