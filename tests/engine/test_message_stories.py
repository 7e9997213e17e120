"""The longer Message Batches, on the CPU engine alone."""

import json
import re
import subprocess
import sys

from tests.engine.test_messages import row
from tests.support.cluster import API_KEY, outside_env
from tests.support.manual import code_blocks
from tests.support.messages import batches_of, run

SCHEMA = {
    "type": "object",
    "properties": {"odd": {"type": "boolean"}},
    "required": ["odd"],
    "additionalProperties": False,
}
JUDGING = {
    "tools": [{"name": "judge", "input_schema": SCHEMA, "strict": True}],
    "tool_choice": {"type": "tool", "name": "judge"},
}


def test_the_manuals_anthropic_script_reports_a_long_row_as_errored(cluster):
    (script,) = code_blocks("python", "anthropic.md")
    env = outside_env() | {"ANTHROPIC_BASE_URL": cluster.url, "ANTHROPIC_API_KEY": API_KEY}
    printed = subprocess.check_output([sys.executable, "-P", "-c", script], env=env, text=True)
    assert re.fullmatch(
        r"france succeeded: .+\ntoo-long errored: .*context length is 1024 tokens.*", printed, re.DOTALL
    )


def test_a_message_calls_a_tool_and_keeps_to_a_schema(cluster):
    typed = {"format": {"type": "json_schema", "schema": SCHEMA}}
    rows = [
        row("tool", "Is 7 odd?", **JUDGING, max_tokens=64),
        row("half", "Is 7 odd?", **JUDGING, max_tokens=2),
        row("schema", "Is 7 odd?", output_config=typed, max_tokens=24),
    ]
    tool, half, schema = (result.message for result in run(batches_of(cluster), rows)[1].values())
    assert (tool.stop_reason, tool.content[0].name, list(tool.content[0].input)) == ("tool_use", "judge", ["odd"])
    assert half.stop_reason == "max_tokens"
    assert list(json.loads(schema.content[0].text)) == ["odd"]
