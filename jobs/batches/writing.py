"""Writes a batch's results: as the lines of OpenAI's output and error files, or as a table."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from headrace.formats import jsontext
from headrace.formats.frames import grouped
from headrace.formats.tables import cells
from headrace.formats.tables.result_column import Column
from headrace.formats.tables.results import ResultChunk, ResultTable
from headrace.jobs.endpoints import Endpoint
from headrace.jobs.outcomes.provenance import Provenance
from headrace.jobs.records import NO_REPLY, Result

_ANSWERED = (
    b'{"id":"batch_req_%b","custom_id":%b,"response":{"status_code":%d,"request_id":"req_%b","body":%b},"error":null}\n'
)
_UNANSWERED = b'{"id":"batch_req_%b","custom_id":%b,"response":null,"error":%b}\n'


def result_lines(job_id: str, results: Iterable[Result]) -> bytes:
    # Ids derive from the row, so every reading of a result gives the same bytes.
    stem = job_id.rpartition("_")[2].encode()
    lines = []
    for result in results:
        tag, reply = b"%b%x" % (stem, result.row), result.reply
        if reply.status == NO_REPLY:
            lines.append(_UNANSWERED % (tag, result.id, reply.body))
        else:
            lines.append(_ANSWERED % (tag, result.id, reply.status, tag, jsontext.to_ascii(reply.body)))
    return b"".join(lines)


def as_table(endpoint: Endpoint, provenance: Provenance, results: Iterator[Result]) -> ResultTable:
    """Every column is text, so a vector or a list of samples is written as JSON."""
    ids = pa.schema({"custom_id": pa.string()})

    def text(value: object) -> str | None:
        return None if value is None else cells.encodable(cells.as_text(value))

    def cells_of(result: Result) -> list[str | None]:
        return [*map(text, endpoint.show(result.reply)), *provenance.cells(result)]

    def chunks() -> Iterator[ResultChunk]:
        for group in grouped(results, Result.size):
            batch = pa.record_batch([[text(jsontext.parse(result.id)) for result in group]], schema=ids)
            yield ResultChunk(batch, [cells_of(result) for result in group])

    added = pa.schema(dict.fromkeys(("output", "finish_reason", "error", *provenance.columns), pa.string()))
    return ResultTable(ids, None, added, Column(), chunks())
