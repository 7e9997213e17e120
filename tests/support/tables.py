"""A table job with no service: its prompts, and its result in any format."""

import io
import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from headrace.base.errors import BadRow
from headrace.base.settings import Settings
from headrace.client.folders import files_of
from headrace.formats.source import Source
from headrace.formats.tables import writing
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.reading import read_table
from headrace.formats.tables.table import load, saving
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.answers import Answers
from headrace.jobs.outcomes.joining import of_table
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.prompts.prompter import Prompter
from headrace.jobs.records import Reply, Result

ANSWER = Reply(200, json.dumps({"choices": [{"message": {"content": "=1+1"}, "finish_reason": "stop"}]}).encode())


def sources(given):
    """Of a file's content, a folder as a dict of them, or a path."""
    if isinstance(given, Path):
        paths = files_of(given) if given.is_dir() else [(given.name, given)]
        given = {name: path.read_bytes() if path else b"" for name, path in paths}
    named = given if isinstance(given, dict) else {"": given}
    contents = {name: data.encode() if isinstance(data, str) else data for name, data in named.items()}
    return [Source(name, len(data), partial(io.BytesIO, data)) for name, data in contents.items()]


def tried(given, prompt="{{ text }}", images=None, **options):
    """A row that fails has its error's code in place of a prompt."""
    spec = JobOptions(input="", model="", prompt=prompt, images=images, read=ReadOptions(**options))
    table = read_table(sources(given), spec.names(), spec.read, Settings(), typed=True)
    prompter, prompts = Prompter(spec, table), []
    with saving(table, copy := io.BytesIO()) as writer:
        for batch in table.batches:
            writer.write_batch(batch)
            for row in prompter.rows(batch):
                try:
                    prompts.append(prompter.body(row)[0]["messages"][0]["content"])
                except BadRow as error:
                    prompts.append(error.code)
    prompter.check_all_seen()
    columns = prompter.columns()

    def result(format_name):
        answered = (Result(n + 1, b"", ANSWER) for n in range(len(prompts)))
        kept = load(io.BytesIO(copy.getvalue()), table.detected)
        return b"".join(
            writing.write(of_table(kept, columns, Answers(ReplyReader(spec), columns), answered), format_name)
        )

    found = {"detected": table.detected, "warnings": sorted(table.warnings)}
    return SimpleNamespace(prompts=prompts, columns=list(columns), result=result, **found)


def answered(texts, **options):
    """A function from a format to the result of a job whose model gave these answers."""
    spec = JobOptions(input="", model="", prompt="{{ text }}", **options)
    bodies = [json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}) for text in texts]

    def result(format_name):
        table = read_table(sources("text\n" + "row\n" * len(texts)), ["text"], spec.read, Settings())
        results = (Result(n, b"", Reply(200, body.encode())) for n, body in enumerate(bodies, 1))
        joined = of_table(table, {"text": "string"}, Answers(ReplyReader(spec), ["text"]), results)
        return b"".join(writing.write(joined, format_name))

    return result
