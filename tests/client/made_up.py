"""Jobs and results that no service made."""

import msgspec
import pyarrow as pa

from headrace.client import Counts, Job

TEXTS = ["one two", "three", "four five six"]
PIECES = pa.table(
    {
        "text": ["one", "two", "three", "four", "five", "six"],
        "n": [1, 1, 2, 3, 3, 3],
        "output": list("abcdef"),
        "chunk": [1, 2, 1, 1, 2, 3],
    }
)


def job(**values):
    blank = dict.fromkeys(field.name for field in msgspec.structs.fields(Job))
    return Job(**blank | {"id": "job_1", "request_counts": Counts(0, 0, 0), "rows_not_run": 0, "raw": {}} | values)


def adding(columns, **settings):
    return job(raw={"output_columns": columns, "settings": settings})


CHUNKING = adding({"output": "output", "chunk": "chunk"}, chunk={"column": "Text", "max_tokens": 1})
