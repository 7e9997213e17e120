import io
import json
import tracemalloc

import pyarrow as pa
import pytest

from headrace.base.errors import BadRow
from headrace.base.settings import Settings
from headrace.jobs.options import JobOptions, Truncation
from headrace.jobs.planning.planner import Planner
from headrace.jobs.preview.reading import preview
from headrace.jobs.prompts.prompter import Prompter
from headrace.jobs.records import PLAN, SEGMENT
from headrace.jobs.tables.planning import plan_table
from tests.formats.tables.test_reading import as_parquet, open_table
from tests.support.planning import alone
from tests.support.tables import sources


def jsonl(*rows):
    return "\n".join(map(json.dumps, rows))


def planned(content, max_line_bytes=1000, **asked):
    """Each row's last message, or its error."""
    options, sink = JobOptions(input="", model="", **asked), io.BytesIO()
    table, settings = open_table(content, options.names()), Settings(max_line_bytes=max_line_bytes)
    rows = {}
    for shard in plan_table(
        table, options, Planner(options.endpoint, sink, None), io.BytesIO(), alone(settings)
    ).shards:
        sink.seek(shard.start)
        tasks = list(PLAN.unpack(sink.read(shard.length)))
        if shard.known:
            rows |= {each.rows[0]: each.reply.error for each in SEGMENT.unpack(sink.read(shard.outcomes_length))}
        else:
            rows |= {task.rows[0]: json.loads(task.body)["messages"][-1]["content"] for task in tasks}
    return [rows[number] for number in sorted(rows)]


AMBIGUOUS = "ambiguous_column: {{ %s }} could mean any of ['Text', 'TEXT']. Write the column's exact name."
TOO_LONG = "prompt_too_long: This row's prompt is longer than 1,000 bytes, the limit (max_line_bytes)."


def test_a_json_row_with_two_spellings_of_a_key_fails_alone():
    both, fault = {"Text": "a", "TEXT": "b"}, AMBIGUOUS % "text"
    rows = [both, {"Text": "c"}, both, {"text": "d", **both}]
    assert planned(jsonl(*rows), prompt="{{ text }}") == [fault, "c", fault, "d"]
    assert planned(jsonl(both), prompt="{{ text }}") == [fault]
    seen = preview(sources(jsonl(*rows)), JobOptions(input="", model="", prompt="{{ text }}"), Settings(), 0)
    assert [bool(entry["error"]) for entry in seen["prompts"]] == [True, False, True, False]


def test_two_spellings_inside_a_cell_fail_its_row_alone():
    cells = [[("Text", "a"), ("TEXT", "b")], [("Text", "c")]]
    content = as_parquet(pa.table({"m": pa.array(cells, pa.map_(pa.string(), pa.string()))}))
    assert planned(content, prompt="{{ m.text }}") == [AMBIGUOUS % "text", "c"]


def test_a_position_too_long_to_be_a_number_is_missing_from_a_list():
    digits = "1" * 5000
    in_list, in_object = planned(jsonl({"a": [1]}, {"a": {digits: "x"}}), prompt=f"{{{{ a.{digits} }}}}")
    assert (in_list.partition(":")[0], in_object) == ("missing_field", "x")


def test_a_prompt_past_the_limit_fails_its_own_row():
    content = jsonl({"a": "é" * 245}, {"a": "é" * 246}, {"a": "e" * 246})
    assert planned(content, system="s" * 19, prompt="{{ a }} {{ a }}") == [
        f"{'é' * 245} {'é' * 245}",
        TOO_LONG,
        f"{'e' * 246} {'e' * 246}",
    ]


def test_the_limit_counts_a_cut_cell_as_cut_and_a_conversation_with_its_system():
    assert planned(jsonl({"a": "x" * 900}), prompt="{{ a }}{{ a }}", truncate=Truncation("a", 2)) == ["xxxx"]
    chats = jsonl(*({"chat": [{"role": "user", "content": "x" * size}]} for size in (1, 600)))
    assert planned(chats, system="s" * 500, messages="chat") == ["x", TOO_LONG]


def test_a_prompt_past_the_limit_is_never_built():
    prompter = Prompter(JobOptions(input="", model="", prompt="{{ a }}" * 1000), open_table("{}"), 10**6)
    row = {"a": "x" * 100_000}
    tracemalloc.start()
    try:
        with pytest.raises(BadRow, match="max_line_bytes"):
            prompter.body(row)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100_000


def test_a_preview_shows_and_renders_few_prompts_when_they_are_long():
    content = jsonl(*[{"a": "x" * 3000}] * 100)
    seen = preview(sources(content), JobOptions(input="", model="", prompt="{{ a }}" * 1000), Settings(), 0)
    assert [entry["messages"][0]["content"] for entry in seen["prompts"]] == ["x" * 3_000_000] * 2
    assert (seen["estimate"]["rows"], seen["estimate"]["input_tokens"]) == (100, 100 * 750_005)
