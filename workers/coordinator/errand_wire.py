"""Errands and their outputs as bytes. Both ends run the same code, so the format needs no version."""

import logging
from typing import Any

import msgspec
import pyarrow as pa

from headrace.base.errors import HeadraceError
from headrace.jobs.batches.reading import CheckLines
from headrace.jobs.errands import Errand, Output, Workbench
from headrace.jobs.prompts.splitting import SplitTexts
from headrace.jobs.tables.encoding import EncodeRows
from headrace.jobs.tables.partitions import PromptRows

_ERRANDS = CheckLines | PromptRows | SplitTexts | EncodeRows

log = logging.getLogger(__name__)


class Abandoned(Exception):
    """Nobody waits for the errand's output any more."""


def pack(value: object) -> bytes | None:
    """None if the value has a lone surrogate or a vast number, which MessagePack cannot hold."""
    try:
        return msgspec.msgpack.encode(value, enc_hook=_arrow_bytes)
    except (UnicodeEncodeError, OverflowError):
        return None


def run(errand: bytes, bench: Workbench) -> bytes | None:
    """None if the errand fails. Its sender then runs it, and so meets any error itself."""
    try:
        return pack(msgspec.msgpack.decode(errand, type=_ERRANDS, dec_hook=_arrow_value).run(bench))
    except (HeadraceError, Abandoned):
        return None
    except Exception:
        log.exception("An errand met an unexpected error.")
        return None


def output_of(errand: Errand[Output], output: bytes) -> Output:
    decoded: Output = msgspec.msgpack.decode(output, type=errand.output, dec_hook=_arrow_value)
    return decoded


def _arrow_bytes(value: pa.Schema | pa.RecordBatch) -> memoryview:
    is_batch = isinstance(value, pa.RecordBatch)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, value.schema if is_batch else value) as writer:
        if is_batch:
            writer.write_batch(value)
    return memoryview(sink.getvalue())


def _arrow_value(kind: type, data: bytes | None) -> Any:
    if data is None:
        return None
    reader = pa.ipc.open_stream(data)
    return reader.schema if kind is pa.Schema else reader.read_next_batch()
