"""Shows what a table job would do, and runs nothing."""

import time
from collections.abc import Sequence
from typing import Any

from headrace.base.errors import BadRow
from headrace.base.settings import MIB, Settings
from headrace.jobs.endpoints import media
from headrace.jobs.folder import Source
from headrace.jobs.tables import cells
from headrace.jobs.tables.planning import report
from headrace.jobs.tables.prompts import Prompter
from headrace.jobs.tables.reading import read_table
from headrace.jobs.tables.spec import TableSpec
from headrace.jobs.tables.table import Table, no_rows
from headrace.jobs.tables.xlsx_limits import batches_for

_SHOWN_ROWS = 5
_BYTES_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 5
# A few rows can make very long prompts. Past this much of them, no more are shown, and the clock may end a batch.
_ENOUGH_TOKENS = 4 * MIB // _BYTES_PER_TOKEN
# Only a very long row makes so large a batch, and reading the next beside it would double the api's memory.
_LONG_ROW_BYTES = 16 * MIB


def preview(sources: Sequence[Source], spec: TableSpec, settings: Settings, seconds: float) -> dict[str, Any]:
    """Read for about `seconds`: what was detected, the first prompts, and an estimate of the whole."""
    table = read_table(sources, spec.names(), spec.read, settings, until=time.monotonic() + seconds)
    prompter = Prompter(spec, table, settings.max_line_bytes)
    shown: list[dict[str, Any]] = []
    rows = rendered = tokens = 0
    exact, deadline = True, time.monotonic() + seconds
    for batch in batches_for(spec, table):
        rows += len(batch)
        if rendered and time.monotonic() > deadline:
            exact = False
            break
        for row in prompter.rows(batch):
            enough = tokens > _ENOUGH_TOKENS
            if enough and time.monotonic() > deadline:
                break
            rendered += 1
            entry: dict[str, Any] = {"row": rendered, "messages": None, "truncated": False, "error": None}
            try:
                if spec.names():
                    body, entry["truncated"] = prompter.body(row)
                    entry["messages"] = spec.endpoint.as_messages(body)
                    if spec.images:
                        media.abridge(entry["messages"])
                    tokens += _tokens(entry["messages"])
            except BadRow as error:
                entry["error"] = error.message
            if rendered <= _SHOWN_ROWS and not enough:
                shown.append(entry)
        if batch.nbytes > _LONG_ROW_BYTES:
            exact = False
            break
    if not rows:
        raise no_rows()
    exact = exact and (table.is_whole or rows == spec.limit)
    if exact and rendered == rows:
        prompter.check_all_seen()
    if exact:
        total = rows
    else:
        total = min(_guess_rows(table, rows), spec.limit or 2**63)
    estimate = {
        "rows": total,
        "rows_exact": exact,
        "input_tokens": tokens * total // rendered,
        "max_output_tokens": _most_written(spec, total),
    }
    return {**report(table, spec, prompter), "prompts": shown, "estimate": estimate}


def _most_written(spec: TableSpec, rows: int) -> int | None:
    if not spec.endpoint.cap_fields:
        return 0
    cap: int | None = spec.endpoint.token_cap(spec.params)
    return cap and cap * spec.samples * rows


def _tokens(messages: list[dict[str, Any]]) -> int:
    return sum(len(cells.as_json(m.get("content"))) // _BYTES_PER_TOKEN + _TOKENS_PER_MESSAGE for m in messages)


def _guess_rows(table: Table, rows: int) -> int:
    return table.stated_rows or max(rows, round(rows / (table.share_read() or 1)))
