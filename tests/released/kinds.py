"""Every kind of job and of row. Each makes a job from `(recorder, name, prompts)`, with a row for each prompt."""

import io
from functools import partial

import openpyxl

from tests.support.batches import CHAT, jsonl

IMAGE = "s3://headrace/lake/disc.png"
# A WAV file of one silent sample.
_SOUND = "data:audio/wav;base64,UklGRiYAAABXQVZFZm10IBAAAAABAAEAgD4AAAB9AAACABAAZGF0YQIAAAAAAA=="


def _chat(content):
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 16}


def _chat_with_image(text):
    return _chat([{"type": "image_url", "image_url": {"url": IMAGE}}, {"type": "text", "text": text}])


def _batch(endpoint, body_of, recorder, name, prompts):
    lines = (
        {"custom_id": f"id {n}", "method": "POST", "url": endpoint, "body": {"model": "echo", **body_of(prompt)}}
        for n, prompt in enumerate(prompts)
    )
    return recorder.batch_of(name, jsonl(lines), endpoint)


def _message_batch(recorder, name, prompts):
    requests = [{"custom_id": f"id-{n}", "params": {"model": "echo", **_chat(p)}} for n, p in enumerate(prompts)]
    return recorder.create(name, "/v1/messages/batches", {"requests": requests})


def _table(recorder, name, prompts, cells=None, **fields):
    rows = jsonl({"text": prompt, **(cells or {})} for prompt in prompts)
    return recorder.table_of(name, recorder.upload(rows.encode()), **fields)


def _workbook(recorder, name, prompts):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Tickets"
    sheet.append(["text", "share"])
    for prompt in prompts:
        sheet.append([prompt, 0.125])
        sheet.cell(sheet.max_row, 2).number_format = "0.0%"
    book.save(saved := io.BytesIO())
    return recorder.table_of(name, recorder.upload(saved.getvalue(), "tickets.xlsx"), output={"format": "xlsx"})


def _chunks(recorder, name, prompts):
    """One cell has every prompt, so each must be two words."""
    return _table(recorder, name, [" ".join(prompts)], chunk={"column": "text", "max_tokens": 2})


BATCHES = {
    "completions batch": partial(_batch, "/v1/completions", lambda text: {"prompt": text}),
    "responses batch": partial(_batch, "/v1/responses", lambda text: {"input": text}),
    "embeddings batch": partial(_batch, "/v1/embeddings", lambda text: {"input": text, "encoding_format": "base64"}),
    "rerank batch": partial(_batch, "/v1/rerank", lambda text: {"query": "Which?", "documents": [text]}),
    "score batch": partial(_batch, "/v1/score", lambda text: {"queries": "Which?", "documents": [text]}),
    "classify batch": partial(_batch, "/classify", lambda text: {"input": text}),
    "transcription batch": partial(_batch, "/v1/audio/transcriptions", lambda t: {"file_url": _SOUND, "prompt": t}),
    "images batch": partial(_batch, CHAT, _chat_with_image),
    "messages batch": partial(_batch, "/v1/messages", _chat),
    "Message Batch": _message_batch,
}
TABLES = {
    "embeddings table": partial(_table, task="embed"),
    "rerank table": partial(_table, task="rerank", query="Which?"),
    "classify table": partial(_table, task="classify"),
    "transcription table": partial(_table, cells={"sound": _SOUND}, task="transcribe", audio="sound"),
    "images table": partial(_table, cells={"photo": IMAGE}, images=["photo"]),
    "labels table": partial(_table, choices=["then", "now"], confidence=True, scores=True, params={"temperature": 0}),
    "workbook": _workbook,
    "chunks": _chunks,
}
KINDS = BATCHES | TABLES
